import type { Token } from '../../proto/generated/worker.js';
import type { OutputEvent, OutputParser } from '../dialects/contract.js';
import { newCallId } from './call-ids.js';
import type { AssistantMessage } from './conversation.js';
import type { FinishReason, ReplyEvent } from './events.js';
import { LineLimiter, type LineLimits } from './line-limits.js';
import { StopStrings } from './stop-strings.js';
import type { ThinkingBudget } from './thinking-budget.js';

export interface ReadOptions {
  /** Without one, all output is content, control tokens too. */
  parser: OutputParser | undefined;
  stop: readonly string[];
  lines?: LineLimits;
  returnReasoning: boolean;
  logprobs: boolean;
  countsReasoning?: boolean;
  budget?: ThinkingBudget;
}

/** Turns one generation's tokens into events, and adds the events up. */
export class ReplyReader {
  readonly reply: AssistantMessage = { role: 'assistant', content: '', reasoning: '', calls: [] };
  /** Up to and including the one that completed a stop string. */
  tokensRead = 0;
  /** From the first token that gave reasoning, up to the first that gave anything else. */
  reasoningTokens = 0;
  /** The model wrote an empty list of calls and nothing else. */
  declined = false;
  /** As in `Splice`. */
  writtenIds: string[] | undefined;
  /** The reasoning has used up its budget. Further tokens are dropped until `resume`. */
  isOverBudget = false;
  private cutCall = false;
  /** The reasoning that the last token gave. */
  private newReasoning = '';
  private readonly stops: StopStrings;
  private events: ReplyEvent[] = [];
  private lastContent: OutputEvent & { kind: 'content' } = { kind: 'content', text: '' };
  /** Scored tokens whose text has not come out of the parser yet. */
  private unplaced: Token[] = [];
  private inContent = true;
  private inReasoning = false;

  constructor(private readonly options: ReadOptions) {
    this.stops = new StopStrings(options.stop, options.lines && new LineLimiter(options.lines));
  }

  get stopString(): string | undefined {
    return this.stops.hit;
  }

  read(tokens: Token[]): ReplyEvent[] {
    const counts = this.options.countsReasoning || this.options.budget !== undefined;
    const tokenByToken = this.options.logprobs || counts || this.options.stop.length > 0 || this.options.lines;
    let run = '';
    for (const token of tokens) {
      if (this.stopString !== undefined || this.isOverBudget) break;
      this.tokensRead++;
      this.newReasoning = '';
      if (token.control && this.options.parser) {
        this.readText(run);
        run = '';
        this.readControl(token, this.options.parser);
      } else if (tokenByToken) {
        if (this.options.logprobs) this.unplaced.push(token);
        this.readText(token.text);
      } else run += token.text;
      if (this.inReasoning && counts) this.reasoningTokens++;
      this.isOverBudget = this.isPlainReasoning(token) && (this.options.budget?.isSpent(this.reasoningTokens) ?? false);
    }
    this.readText(run);
    return this.takeEvents();
  }

  resume(): void {
    this.isOverBudget = false;
  }

  end(trailingText: string): ReplyEvent[] {
    if (this.stopString !== undefined) return [];
    this.readText(trailingText);
    const end = this.options.parser?.end();
    this.accept(end?.events ?? []);
    this.show(this.stops.flush());
    if (this.inContent && this.reply.content !== '') this.placeTokens();
    this.cutCall = end?.cutCall ?? false;
    this.declined = end?.declined ?? false;
    if (end?.writtenIds.some(Boolean)) this.writtenIds = end.writtenIds;
    return this.takeEvents();
  }

  finishReason(ranOutOfTokens: boolean): FinishReason {
    if (this.stopString === undefined && (ranOutOfTokens || this.cutCall)) return 'length';
    return this.reply.calls.length > 0 ? 'tool_calls' : 'stop';
  }

  /** After any other token, the model may be closing its reasoning already, or be inside a character. */
  private isPlainReasoning({ text, control }: Token): boolean {
    const visible = text.trim();
    return this.inReasoning && !control && visible !== '' && this.newReasoning.trimEnd().endsWith(visible);
  }

  private takeEvents(): ReplyEvent[] {
    return this.events.splice(0);
  }

  private readText(text: string): void {
    if (text !== '') this.accept(this.options.parser?.text(text) ?? [{ kind: 'content', text }]);
  }

  /** A control token is scored only where the content shows it. */
  private readControl(token: Token, parser: OutputParser): void {
    const output = parser.control(token.text);
    const isShown = output.some((event) => event.kind === 'content' && event.text.includes(token.text));
    if (isShown && this.options.logprobs) this.unplaced.push(token);
    this.accept(output);
    this.unplaced = [];
  }

  private accept(output: OutputEvent[]): void {
    for (const event of output) {
      if (this.stopString !== undefined) return;
      this.inReasoning = event.kind === 'reasoning';
      if (event.kind === 'reasoning') this.newReasoning += event.text;
      if (event.kind === 'content') this.acceptContent(event);
      else this.acceptOther(event);
    }
  }

  private acceptContent(event: OutputEvent & { kind: 'content' }): void {
    // The tokens that closed the reasoning or the call are no part of the content.
    if (!this.inContent) this.unplaced = this.unplaced.slice(-1);
    this.inContent = true;
    this.lastContent = event;
    this.show(this.stops.push(event.text));
    if (this.stopString === undefined) this.placeTokens();
  }

  private acceptOther(event: Exclude<OutputEvent, { kind: 'content' }>): void {
    if (this.inContent) this.show(this.stops.flush());
    if (this.stopString !== undefined) return;
    this.inContent = false;
    this.unplaced = [];
    if (event.kind === 'call') {
      const id = newCallId(event.writtenId);
      this.reply.calls.push({ id, name: event.name, arguments: '' });
      this.events.push({ kind: 'call', index: event.index, name: event.name, id });
    } else if (event.kind === 'arguments') {
      const call = this.reply.calls[event.index];
      if (call) call.arguments += event.text;
      this.events.push(event);
    } else if (this.options.returnReasoning) {
      this.reply.reasoning += event.text;
      this.events.push(event);
    }
  }

  private show(text: string): void {
    if (text === '') return;
    this.reply.content += text;
    const { lastContent } = this;
    this.events.push(text === lastContent.text ? lastContent : { kind: 'content', text, phase: lastContent.phase });
  }

  private placeTokens(): void {
    if (this.unplaced.length > 0) this.events.push({ kind: 'logprobs', tokens: this.unplaced.splice(0) });
  }
}
