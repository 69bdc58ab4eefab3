import type { OutputEvent, Phase } from '../contract.js';
import { isShortId } from '../short-ids.js';
import type { Sink } from './input.js';
import { Prose, type Trimming } from './prose.js';

/** Where a call syntax reports what it reads. */
export interface CallOutput {
  /** Text around calls, and blocks that turn out to be none. */
  readonly content: Sink;
  /** Set while a value is being read in which the framing's own tags are data. */
  quoting: boolean;
  /** `id` is what the model called it, if that is known by now. */
  startCall(name: string, id?: string): void;
  /** The model has given the last call an id behind its arguments. */
  identifyCall(id: string): void;
  writeArguments(text: string): void;
  /** The input ended inside the last call. */
  markCut(): void;
  /** The model wrote an empty list of calls. */
  markDeclined(): void;
}

export interface ReplyStyle {
  reasoning: Trimming;
  content: Trimming;
  /** What the framing's own grammar may put before the content. */
  padding?: RegExp;
  /** Control tokens that are deleted from visible text. */
  strays: readonly string[];
}

/** Gathers the events of one reply. */
export class Reply implements CallOutput {
  quoting = false;
  phase: Phase | undefined;
  cutCall = false;
  readonly reasoning: Prose;
  readonly visible: Prose;
  readonly content: Sink;
  readonly writtenIds: string[] = [];
  private events: OutputEvent[] = [];
  private calls = 0;
  private sawEmptyList = false;

  constructor(style: ReplyStyle) {
    this.reasoning = new Prose(style.reasoning, (text) => this.events.push({ kind: 'reasoning', text }));
    this.visible = new Prose(style.content, (text, separator) =>
      this.events.push({
        kind: 'content',
        text,
        ...(this.phase && { phase: this.phase }),
        ...(separator && { separator }),
      }),
    );
    this.content = {
      text: (text) => this.visible.write(text),
      // A control token that the dialect does not know may open a call in another syntax, so the client must see it.
      control: (spelling) => {
        if (!style.strays.includes(spelling)) this.visible.write(spelling);
      },
    };
  }

  get declined(): boolean {
    return this.sawEmptyList && this.calls === 0 && this.visible.isEmpty;
  }

  startCall(name: string, id?: string): void {
    const writtenId = isShortId(id) ? id : '';
    this.visible.trim();
    this.writtenIds.push(writtenId);
    this.events.push({ kind: 'call', index: this.calls++, name, ...(writtenId && { writtenId }) });
  }

  identifyCall(id: string): void {
    if (isShortId(id)) this.writtenIds[this.calls - 1] = id;
  }

  writeArguments(text: string): void {
    if (text === '') return;
    const last = this.events.at(-1);
    if (last?.kind === 'arguments') last.text += text;
    else this.events.push({ kind: 'arguments', index: this.calls - 1, text });
  }

  markCut(): void {
    this.cutCall = true;
  }

  markDeclined(): void {
    this.visible.trim();
    this.sawEmptyList = true;
  }

  drain(): OutputEvent[] {
    const { events } = this;
    this.events = [];
    return events;
  }
}
