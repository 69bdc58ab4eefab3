/** The line above the composer that says what went wrong. */
import { byId, setText } from './dom.js';

let endsWithOutage = false;

export function showProblem(text: string, { detail = '', isOutage = false } = {}): void {
  endsWithOutage = isOutage;
  setText(byId('problem'), text);
  byId('problem').title = detail;
}

export function endOutage(): void {
  if (endsWithOutage) showProblem('');
}
