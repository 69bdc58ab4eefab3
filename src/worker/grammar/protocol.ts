/** The messages between the pool and a grammar thread. */
import type { GrammarVocabulary } from './contract.js';

/** In shared memory, so that starting a thread copies nothing. Token `t` is `bytes[offsets[t]..offsets[t + 1]]`. */
export interface PackedVocabulary {
  bytes: Uint8Array;
  offsets: Uint32Array;
  controlTokens: readonly number[];
  stopTokens: readonly number[];
}

export type Command =
  | { kind: 'compile'; grammar: number; structuralTag: string }
  | { kind: 'forget'; grammar: number }
  | { kind: 'open'; grammar: number; matcher: number }
  | { kind: 'mask'; matcher: number; accepted: readonly number[]; draft: readonly number[] }
  | { kind: 'rollBack'; matcher: number; count: number }
  | { kind: 'release'; matcher: number };

/** A thread answers once when it is ready, and then once for each `compile` and `mask`, in order. */
export interface Answer {
  masks?: Int32Array[];
  error?: string;
}

export function pack({ tokens, controlTokens, stopTokens }: GrammarVocabulary): PackedVocabulary {
  const bytes = new Uint8Array(new SharedArrayBuffer(tokens.reduce((sum, { length }) => sum + length, 0)));
  const offsets = new Uint32Array(new SharedArrayBuffer(4 * (tokens.length + 1)));
  let end = 0;
  for (const [id, token] of tokens.entries()) {
    bytes.set(token, end);
    end += token.length;
    offsets[id + 1] = end;
  }
  return { bytes, offsets, controlTokens, stopTokens };
}
