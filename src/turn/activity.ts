/** What the turns of every API are doing and have done, for the live view and the metrics. It holds no text. */
import { createHash } from 'node:crypto';
import type { PrefillProgress } from './events.js';
import type { TurnRequest } from './request.js';
import type { Timings, TurnStats } from './stats.js';

const RECENT_TURNS = 50;

interface TurnFacts {
  number: number;
  model: string;
  api: TurnRequest['api'];
  /** A tag and not the id, which can be the name of a stored conversation. */
  session: string | null;
  /** In milliseconds since 1970. */
  started_at: number;
  prompt_tokens: number;
  completion_tokens: number;
}

export interface RunningTurn extends TurnFacts {
  /** Those of the prompt that were cached, and those that are cached or computed by now. */
  cached_tokens: number;
  processed_tokens: number;
  decode_tokens_per_second: number;
}

export interface EndedTurn extends TurnFacts {
  /** Of a turn that failed, the error's code. */
  finish_reason: string;
  first_token_ms: number | null;
  /** Null if the turn ended before its prompt was read, or the worker did not close it. */
  timings: Timings | null;
}

const tagOf = (session: string | undefined): string | null =>
  session ? createHash('sha256').update(session).digest('hex').slice(0, 8) : null;

const rounded = (value: number): number => Math.round(value * 100) / 100;

/** One generation, from its admission on. Times are those of `performance.now()`. */
export class TurnWatch {
  private firstTokenAt: number | undefined;
  private lastTokenAt = 0;
  private progress = { cached: 0, processed: 0 };

  constructor(
    private readonly facts: TurnFacts,
    private readonly arrivedAt: number,
  ) {}

  setProgress({ cached, processed }: PrefillProgress): void {
    this.progress = { cached, processed };
  }

  addTokens(count: number): void {
    this.lastTokenAt = performance.now();
    this.firstTokenAt ??= this.lastTokenAt;
    this.facts.completion_tokens += count;
  }

  asRunning(): RunningTurn {
    const ms = this.lastTokenAt - (this.firstTokenAt ?? 0);
    const speed = ms > 0 ? (1000 * (this.facts.completion_tokens - 1)) / ms : 0;
    const { cached, processed } = this.progress;
    return {
      ...this.facts,
      cached_tokens: cached,
      processed_tokens: processed,
      decode_tokens_per_second: rounded(speed),
    };
  }

  asEnded(finishReason: string, stats: TurnStats | undefined): EndedTurn {
    return {
      ...this.facts,
      completion_tokens: stats?.completionTokens ?? this.facts.completion_tokens,
      finish_reason: finishReason,
      first_token_ms: this.firstTokenAt === undefined ? null : rounded(this.firstTokenAt - this.arrivedAt),
      timings: stats?.timings ?? null,
    };
  }
}

export class Activity {
  /** Newest first. */
  readonly recent: EndedTurn[] = [];
  readonly totals = {
    turns: 0,
    prompt_tokens: 0,
    cached_tokens: 0,
    completion_tokens: 0,
    drafted_tokens: 0,
    accepted_tokens: 0,
  };
  onEnd: ((turn: EndedTurn) => void) | undefined;
  private readonly watches = new Set<TurnWatch>();
  private begun = 0;

  get running(): RunningTurn[] {
    return [...this.watches].map((watch) => watch.asRunning());
  }

  begin(
    model: string,
    api: TurnRequest['api'],
    session: string | undefined,
    promptTokens: number,
    arrivedAt: number,
  ): TurnWatch {
    const facts: TurnFacts = {
      number: ++this.begun,
      model,
      api,
      session: tagOf(session),
      started_at: Math.round(Date.now() - (performance.now() - arrivedAt)),
      prompt_tokens: promptTokens,
      completion_tokens: 0,
    };
    const watch = new TurnWatch(facts, arrivedAt);
    this.watches.add(watch);
    return watch;
  }

  /** Only the first call for a watch counts. */
  end(watch: TurnWatch, finishReason: string, stats?: TurnStats): void {
    if (!this.watches.delete(watch)) return;
    const turn = watch.asEnded(finishReason, stats);
    if (this.recent.unshift(turn) > RECENT_TURNS) this.recent.pop();
    const { totals } = this;
    totals.turns++;
    totals.completion_tokens += turn.completion_tokens;
    if (turn.timings) {
      totals.prompt_tokens += turn.prompt_tokens;
      totals.cached_tokens += turn.timings.cached_tokens;
      totals.drafted_tokens += turn.timings.drafted_tokens;
      totals.accepted_tokens += turn.timings.accepted_tokens;
    }
    this.onEnd?.(turn);
  }
}
