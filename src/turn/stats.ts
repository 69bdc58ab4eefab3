import type { Closing } from '../../proto/generated/worker.js';
import type { Unenforced } from '../dialects/contract.js';

/** The `timings` object of a reply, which the log repeats. */
export interface Timings {
  queue_ms: number;
  cached_tokens: number;
  /** Those of them that came from disk, if any did. */
  restored_tokens?: number;
  prefill_tokens: number;
  prefill_ms: number;
  prefill_tokens_per_second: number;
  decode_tokens: number;
  decode_ms: number;
  decode_tokens_per_second: number;
  drafted_tokens: number;
  accepted_tokens: number;
  reuse_reason: string;
  mismatch_position?: number;
  mismatch_message?: number;
}

export interface TokenCounts {
  promptTokens: number;
  cachedTokens: number;
  completionTokens: number;
  /** The part of `completionTokens` that was reasoning, if the request asked for it. */
  reasoningTokens: number;
}

export interface TurnStats extends TokenCounts {
  timings: Timings;
  /** What the grammar left out of the request's schemas, if anything. A reply has it beside `timings`. */
  unenforced?: Unenforced[];
}

const rounded = (value: number): number => Math.round(value * 100) / 100;
const perSecond = (tokens: number, ms: number): number => (ms > 0 ? rounded((1000 * tokens) / ms) : 0);

/** `lockMs` is the wait for the session. `usedTokens` leaves out what was generated behind a stop string. */
export function statsOf(closing: Closing, lockMs: number, usedTokens = closing.completionTokens): TurnStats {
  const { promptTokens, cachedTokens, reuse } = closing;
  const prefilled = (closing.processedTokens ?? promptTokens) - cachedTokens;
  // The first token comes out of the prefill.
  const decoded = Math.max(0, closing.completionTokens - 1);
  const timings: Timings = {
    queue_ms: rounded(lockMs + closing.queueMs),
    cached_tokens: cachedTokens,
    restored_tokens: closing.restoredTokens || undefined,
    prefill_tokens: prefilled,
    prefill_ms: rounded(closing.prefillMs),
    prefill_tokens_per_second: perSecond(prefilled, closing.prefillMs),
    decode_tokens: decoded,
    decode_ms: rounded(closing.decodeMs),
    decode_tokens_per_second: perSecond(decoded, closing.decodeMs),
    drafted_tokens: closing.draftedTokens,
    accepted_tokens: closing.acceptedTokens,
    reuse_reason: reuse?.reason || 'new',
    mismatch_position: reuse?.position,
    mismatch_message: reuse?.messageIndex,
  };
  return { promptTokens, cachedTokens, completionTokens: usedTokens, reasoningTokens: 0, timings };
}
