/** The conversation. It lives in this tab alone: each request sends all of it, and asks the server to store nothing. */
import { Composer, type Message } from './composer.js';
import { byId, element, showProblem } from './dom.js';
import { ModelPicker } from './model-picker.js';
import { Prose } from './prose.js';
import { Reply } from './reply.js';
import { streamResponse } from './server.js';
import { Tools } from './tools.js';
import type { Activity, Item } from './wire.js';

/** A reader who has scrolled up further than this is left there. */
const FOLLOW_PIXELS = 60;

function itemOf({ text, images }: Message): Item {
  const pictures = images.map((url) => ({ type: 'input_image', image_url: url }));
  return { type: 'message', role: 'user', content: [...pictures, ...(text ? [{ type: 'input_text', text }] : [])] };
}

function questionOf({ text, images }: Message): HTMLElement {
  const pictures = images.map((src) => element('img', { src, alt: 'Your image' }));
  const prose = text ? [new Prose(text).node] : [];
  return element('article', { className: 'question', ariaLabel: 'You' }, ...pictures, ...prose);
}

export class Chat {
  private history: Item[] = [];
  private running: AbortController | undefined;
  private readonly models = new ModelPicker();
  private readonly tools = new Tools();
  private readonly composer = new Composer({
    send: (message) => void this.send(message),
    stop: () => this.running?.abort(),
  });

  constructor(private readonly onTurnEnd: () => void) {
    // An image has no height until it has loaded, and then pushes the end out of view.
    const onLoad = ({ target }: Event): void => this.follow(() => {}, (target as HTMLImageElement).offsetHeight);
    byId('log').addEventListener('load', onLoad, { capture: true });
  }

  async adaptTo(activity: Activity): Promise<void> {
    this.composer.attachments.allow(activity.vision);
    this.tools.offer(activity.mcp_servers);
    await this.models.adaptTo(activity);
  }

  startOver(): void {
    this.running?.abort();
    this.history = [];
    byId('log').replaceChildren();
    showProblem('');
    this.composer.focus();
  }

  private async send(message: Message): Promise<void> {
    const { history } = this;
    const [question, reply] = [questionOf(message), new Reply()];
    const asked = itemOf(message);
    this.running = new AbortController();
    const { signal } = this.running;
    this.composer.setBusy(true);
    showProblem('');
    this.follow(() => byId('log').append(question, reply.node), Infinity);
    try {
      const fields = { input: [...history, asked], store: false, ...this.models.fields, ...this.tools.fields };
      for await (const events of streamResponse(fields, signal)) this.follow(() => reply.take(events));
      reply.end();
      history.push(asked, ...reply.items);
    } catch (error) {
      if (history !== this.history) return;
      const text = signal.aborted ? 'Stopped.' : (error as Error).message;
      if (reply.hasBegun) {
        this.follow(() => reply.end({ text, isProblem: !signal.aborted }));
        history.push(asked, ...reply.items);
      } else {
        // Kept in the history, a message that the server refuses would spoil every later turn.
        for (const node of [question, reply.node]) node.remove();
        this.composer.giveBack(message);
        if (!signal.aborted) showProblem(text);
      }
    } finally {
      this.composer.setBusy(false);
      this.onTurnEnd();
    }
  }

  /** Keeps the end in view across `change`, if it was at most `slack` pixels further off than a reader may be. */
  private follow(change: () => void, slack = 0): void {
    const scroller = byId('scroller');
    const wasAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < FOLLOW_PIXELS + slack;
    change();
    if (wasAtEnd) scroller.scrollTop = scroller.scrollHeight;
  }
}
