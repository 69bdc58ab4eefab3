/** One reply in the log, built from the events of its stream. */
import { element } from './dom.js';
import { count, rate } from './format.js';
import { type ItemView, viewOf } from './items.js';
import { ServerError } from './server.js';
import { warmthOf } from './warmth.js';
import type { Item, ResponseObject, StreamEvent, Timings } from './wire.js';

function footerOf(timings: Timings): HTMLElement {
  const { badge, reused, cause } = warmthOf(timings);
  const facts = [reused];
  if (timings.decode_tokens > 0) facts.push(`${rate(timings.decode_tokens_per_second)} tokens/s`);
  if (timings.drafted_tokens > 0)
    facts.push(`${count(timings.accepted_tokens)} of ${count(timings.drafted_tokens)} guesses right`);
  return element('p', { className: 'note footer', title: cause }, badge, ` · ${facts.join(' · ')}`);
}

/** The server has its own note in the place of a generated image, so the bytes need not travel again. */
const withoutImage = (item: Item): Item => (item.type === 'image_generation_call' ? { ...item, result: null } : item);

export class Reply {
  readonly node = element('article', { className: 'reply', ariaBusy: 'true', ariaLabel: 'Reply' });
  /** What later requests send back. */
  readonly items: Item[] = [];
  /** Whether the model has written anything. */
  hasBegun = false;
  private open: { type: string; view: ItemView; text: string } | undefined;

  /** Throws if the response has failed. */
  take(events: StreamEvent[]): void {
    for (const { type, item, delta, response } of events) {
      if (item && type === 'response.output_item.added') this.begin(item);
      else if (item && type === 'response.output_item.done') this.close(item);
      else if (delta && this.open) this.open.text += delta;
      else if (response && /^response\.(completed|incomplete|failed)$/.test(type)) this.conclude(response);
    }
    this.open?.view.write(this.open.text);
  }

  /** Text that was cut off stays in the conversation, since the reader has seen it. */
  end(note?: { text: string; isProblem: boolean }): void {
    const { type, text } = this.open ?? {};
    if (type === 'message' && text) this.items.push({ type, role: 'assistant', content: text });
    this.close();
    if (note) this.node.append(element('p', { className: note.isProblem ? 'problem' : 'note' }, note.text));
    this.node.ariaBusy = 'false';
  }

  private begin(item: Item): void {
    this.open = { type: item.type, view: viewOf(item), text: '' };
    this.node.append(this.open.view.node);
    if (item.type !== 'mcp_list_tools') this.hasBegun = true;
  }

  private close(item?: Item): void {
    this.open?.view.write(this.open.text);
    this.open?.view.close(item);
    this.open = undefined;
    if (item) this.items.push(withoutImage(item));
  }

  private conclude({ status, error, timings }: ResponseObject): void {
    if (error) throw new ServerError(error.message);
    if (status === 'incomplete') {
      this.node.append(
        element('p', { className: 'problem' }, 'The context is full, so the reply was cut off. Start a new chat.'),
      );
    } else if (!this.hasBegun) this.node.append(element('p', { className: 'note' }, 'The model wrote nothing.'));
    if (timings) this.node.append(footerOf(timings));
  }
}
