/** Keeps track of where in the value a schema's compiler is, and of the keywords that it leaves out there. */
import type { Unenforced } from '../contract.js';
import type { Refuse } from './facets.js';

export type Omission = Pick<Unenforced, 'path' | 'keyword' | 'reason'>;

/** Under `strict`. The message names the keyword and its path. */
export class UnsupportedKeyword extends Error {}

/** For one schema. A definition that is used in many places could otherwise give a list of any length. */
const maxOmissions = 100;

export const memberStep = (key: string): string =>
  /^[A-Za-z_]\w*$/.test(key) ? `.${key}` : `[${JSON.stringify(key)}]`;

export class Omissions {
  path = '$';
  readonly list: Omission[] = [];
  private readonly known = new Set<string>();

  constructor(private readonly strict: boolean) {}

  readonly refuse: Refuse = (keyword, reason = 'cannot be enforced', isLabel = false) => {
    if (this.strict && !isLabel) throw new UnsupportedKeyword(`the keyword "${keyword}" at ${this.path} ${reason}`);
    this.add({ path: this.path, keyword, reason });
  };

  below<T>(step: string, compile: () => T): T {
    const { path } = this;
    this.path += step;
    const result = compile();
    this.path = path;
    return result;
  }

  /** Gives what `compile` leaves out, with paths that start from here. */
  during(compile: () => void): Omission[] {
    const start = this.list.length;
    compile();
    return this.list.slice(start).map((each) => ({ ...each, path: each.path.slice(this.path.length) }));
  }

  /** For a further use of a rule, with what `during` gave for the first. */
  repeat(omissions: readonly Omission[]): void {
    for (const each of omissions) this.add({ ...each, path: this.path + each.path });
  }

  private add(omission: Omission): void {
    const key = `${omission.keyword} ${omission.path}`;
    if (this.known.has(key) || this.list.length > maxOmissions) return;
    this.known.add(key);
    const more = { path: '$', keyword: '*', reason: `has more than the ${maxOmissions} omissions that are listed` };
    this.list.push(this.list.length < maxOmissions ? omission : more);
  }
}
