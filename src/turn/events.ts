import type { Token } from '../../proto/generated/worker.js';
import type { Phase } from '../dialects/contract.js';
import type { AssistantMessage, Splice } from './conversation.js';
import type { TurnStats } from './stats.js';

export type FinishReason = 'stop' | 'length' | 'tool_calls';

/** How far a prompt has been read. `processed` counts the cached tokens too. */
export interface PrefillProgress {
  total: number;
  cached: number;
  processed: number;
  /** Since the prefill began. */
  ms: number;
}

export type ReplyEvent =
  /** Only if the request asks for it, and before any other event. */
  | ({ kind: 'progress' } & PrefillProgress)
  | { kind: 'reasoning'; text: string }
  | { kind: 'content'; text: string; phase?: Phase; separator?: true }
  | { kind: 'call'; index: number; id: string; name: string }
  | { kind: 'arguments'; index: number; text: string }
  /** The scored tokens behind the content so far. */
  | { kind: 'logprobs'; tokens: Token[] }
  /** The prompt's own tokens. */
  | { kind: 'echo'; tokens: Token[] }
  /** The last event of a choice. `reply` is the sum of the events before it. */
  | {
      kind: 'finish';
      reason: FinishReason;
      stopString?: string;
      reply: AssistantMessage;
      stats: TurnStats;
      splice?: Splice;
    };

/** The events that one message from the worker gave for one choice. They are written to the client together. */
export interface TurnEvents {
  choice: number;
  /** Empty only for a first token that shows nothing, so that a stream can still open with it. */
  events: ReplyEvent[];
}

/** Hands items from a producer that never waits to one reader. */
export class EventQueue<T> implements AsyncIterable<T> {
  private items: T[] = [];
  private outcome: { error?: unknown } | undefined;
  private wake: (() => void) | undefined;

  push(item: T): void {
    this.items.push(item);
    this.wake?.();
  }

  /** The reader gets the items so far, and then the error if there is one. */
  end(error?: unknown): void {
    this.outcome = { error };
    this.wake?.();
  }

  async *[Symbol.asyncIterator](): AsyncIterator<T> {
    while (this.items.length > 0 || !this.outcome) {
      if (this.items.length === 0) {
        await new Promise<void>((resolve) => {
          this.wake = resolve;
        });
      }
      const ready = this.items;
      this.items = [];
      for (const item of ready) yield item;
    }
    if (this.outcome.error) throw this.outcome.error;
  }
}
