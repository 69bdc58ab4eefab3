/** One reply in the log, drawn from its record, whether that is still growing or was stored. */
import { copyButton, quietButton } from './controls.js';
import { element, meter, note } from './dom.js';
import { count, rate, tokens } from './format.js';
import { type ItemView, viewOf } from './items.js';
import { type Answer, type Notice, textOf } from './records.js';
import type { Run } from './run.js';
import { warmthOf } from './warmth.js';
import type { Progress, Timings } from './wire.js';

const INTERRUPTED: Notice = { text: 'The page was closed before this reply ended.', isProblem: false };

function footerOf(timings: Timings, model: string | undefined): HTMLElement {
  const { badge, reused, cause } = warmthOf(timings);
  const facts = [reused];
  if (timings.decode_tokens > 0) facts.push(`${rate(timings.decode_tokens_per_second)} tokens/s`);
  if (timings.drafted_tokens > 0)
    facts.push(`${count(timings.accepted_tokens)} of ${count(timings.drafted_tokens)} guesses right`);
  if (model) facts.push(model);
  return element('p', { className: 'note footer', title: cause }, badge, ` · ${facts.join(' · ')}`);
}

function progressOf({ total, cache, processed, time_ms: ms }: Progress): HTMLElement[] {
  const read = processed - cache;
  const seconds = read > 0 ? ((total - processed) * ms) / read / 1000 : 0;
  const facts = [`Reading the prompt: ${count(processed)} of ${tokens(total)}`];
  if (cache > 0) facts.push(`${count(cache)} reused`);
  if (seconds >= 1) facts.push(`about ${seconds < 100 ? `${count(seconds)} s` : `${count(seconds / 60)} min`} left`);
  return [note(facts.join(' · ')), meter(cache, read, total)];
}

export class ReplyView {
  private readonly body = element('div', { className: 'parts' });
  private readonly status = element('div', { className: 'progress' });
  readonly node = element('article', { className: 'reply', ariaLabel: 'Reply' }, this.body, this.status);
  private readonly views: ItemView[] = [];
  private closed = 0;

  constructor(
    private readonly answer: Answer,
    private readonly versions: HTMLElement[],
    private readonly retry: () => void,
    run: Run | undefined,
  ) {
    this.update(run);
  }

  update(run?: Run): void {
    if (this.node.ariaBusy === 'false') return;
    const isLive = run !== undefined && !this.answer.isEnded;
    for (const { item, text, isDone } of this.answer.parts.slice(this.closed)) {
      const view = this.views[this.closed] ?? viewOf(item);
      if (this.views.length === this.closed) {
        this.views.push(view);
        this.body.append(view.node);
      }
      view.write(text);
      if (!isDone && isLive) break;
      view.close(isDone ? item : undefined);
      this.closed++;
    }
    this.node.ariaBusy = String(isLive);
    if (!isLive) this.conclude();
    else if (run.progress) this.status.replaceChildren(...progressOf(run.progress));
    else this.status.replaceChildren(...(run.isLoading ? [note(`Loading ${this.answer.model ?? 'the model'}…`)] : []));
  }

  private conclude(): void {
    const { answer, node } = this;
    this.status.remove();
    const notice = answer.isEnded ? answer.notice : INTERRUPTED;
    if (notice) {
      const { text, isProblem, detail = '' } = notice;
      node.append(element('p', { className: isProblem ? 'problem' : 'note notice', title: detail }, text));
    }
    const copy = copyButton(() => ({ text: textOf(answer), node: this.body }));
    const retry = quietButton('Retry', this.retry);
    retry.classList.add('when-idle');
    if (answer.timings) node.append(footerOf(answer.timings, answer.model));
    node.append(element('div', { className: 'message-actions' }, copy, retry, ...this.versions));
  }
}
