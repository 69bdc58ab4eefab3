import type { Token } from '../../../../proto/generated/worker.js';
import { EndedWithoutClosing } from '../../../supervisor/failures.js';
import type { Splice } from '../../../turn/conversation.js';
import type { ReplyEvent } from '../../../turn/events.js';
import { tryReadJson } from '../../../turn/json.js';
import type { Turn } from '../../../turn/run-turn.js';
import type { TokenCounts, TurnStats } from '../../../turn/stats.js';
import { type OpenItem, openMessage, openReasoning, type WirePhase } from './text-items.js';
import type { ResponseWriter } from './writer.js';

export interface PassSetting {
  writer: ResponseWriter;
  /** Without tools, all visible text is known to be the answer. */
  mayCall: boolean;
  seal(reasoning: string): string | undefined;
  openCall(name: string, id: string): OpenItem;
}

export interface PassEnd {
  isCut: boolean;
  stats: TokenCounts & Partial<TurnStats>;
  splice?: Splice;
}

const PHASES = { commentary: 'commentary', final: 'final_answer' } as const;

/** Writes one generation as items, one after the other. */
export class Pass {
  private open: { item: OpenItem; kind: 'reasoning' | 'content' | 'call'; phase?: WirePhase } | undefined;
  /** What one message from the worker gave for the open item becomes one delta. */
  private unsent = { text: '', scored: [] as Token[] };
  private lastArguments = '';
  private withCall = false;

  constructor(private readonly setting: PassSetting) {}

  /** No item is open when it returns or throws. */
  async write(turn: Turn): Promise<PassEnd> {
    try {
      for await (const { events } of turn.events) {
        for (const event of events) {
          if (event.kind !== 'finish') await this.accept(event);
          else return await this.end({ isCut: event.reason === 'length', stats: event.stats, splice: event.splice });
        }
        this.send();
      }
    } catch (error) {
      const isInsideCall = this.open?.kind === 'call' && tryReadJson(this.lastArguments) === undefined;
      if (isInsideCall || !((error as Error).cause instanceof EndedWithoutClosing)) {
        await this.close(true);
        throw error;
      }
    }
    // The worker ended in good order but gave no closing record, so only the prompt's count is known.
    const stats = { promptTokens: turn.promptTokens, cachedTokens: 0, completionTokens: 0, reasoningTokens: 0 };
    return this.end({ isCut: false, stats });
  }

  private async end(end: PassEnd): Promise<PassEnd> {
    await this.close(end.isCut);
    return end;
  }

  private async accept(event: ReplyEvent): Promise<void> {
    const { writer, seal, openCall } = this.setting;
    switch (event.kind) {
      case 'progress':
        return writer.progress(event);
      case 'reasoning':
        if (this.open?.kind !== 'reasoning') {
          await this.close(false);
          this.open = { kind: 'reasoning', item: openReasoning(writer, seal) };
        }
        this.unsent.text += event.text;
        break;
      case 'content':
        return this.acceptContent(event);
      case 'call':
        this.withCall = true;
        await this.close(false);
        this.open = { kind: 'call', item: openCall(event.name, event.id) };
        this.lastArguments = '';
        break;
      case 'arguments':
        this.unsent.text += event.text;
        this.lastArguments += event.text;
        break;
      case 'logprobs':
        if (this.open?.kind === 'content') this.unsent.scored.push(...event.tokens);
    }
  }

  private async acceptContent(event: ReplyEvent & { kind: 'content' }): Promise<void> {
    const phase = event.phase ? PHASES[event.phase] : this.setting.mayCall ? undefined : 'final_answer';
    const goesOn = this.open?.kind === 'content' && this.open.phase === phase;
    if (!goesOn) {
      await this.close(false);
      if (event.separator) return;
      this.open = { kind: 'content', phase, item: openMessage(this.setting.writer, phase) };
    }
    this.unsent.text += event.text;
  }

  private send(): void {
    const { text, scored } = this.unsent;
    if (text === '' && scored.length === 0) return;
    this.unsent = { text: '', scored: [] };
    this.open?.item.append(text, scored);
  }

  private async close(isCut: boolean): Promise<void> {
    this.send();
    const item = this.open?.item;
    this.open = undefined;
    await item?.close({ isCut, withCall: this.withCall });
  }
}
