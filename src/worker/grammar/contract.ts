/** What the gRPC service sees of constrained output. `createGrammars` in `index.ts` makes it. */

export interface GrammarVocabulary {
  /** Each token's bytes, by id. A control token's are its spelling. */
  tokens: readonly Uint8Array[];
  controlTokens: readonly number[];
  /** Allowed exactly where the grammar is complete. */
  stopTokens: readonly number[];
}

/** A grammar that is malformed or takes too long to compile. */
export class GrammarError extends Error {}
export class GrammarOverdue extends GrammarError {}

/** Follows one generation. Calls take effect in order. Masks are laid out as `Engine.provideMasks` takes them. */
export interface Matcher {
  /** Accepts these tokens and gives the mask of the next. Rejects if the grammar forbids one of them. */
  nextMask(accepted: readonly number[]): Promise<Int32Array>;
  /**
   * As `nextMask`, and then the mask behind each draft token for as long as the grammar allows them and can go on.
   * The draft is taken back again.
   */
  masksAlong(accepted: readonly number[], draft: readonly number[]): Promise<Int32Array[]>;
  /** Takes back the last accepted tokens. */
  rollBack(count: number): void;
  /** Must be called when the generation ends, however it ends. */
  release(): void;
}

export interface Grammars {
  /** Compiles a structural tag or finds it in the cache. Rejects with a `GrammarError`, or the signal's reason. */
  open(structuralTag: string, signal?: AbortSignal, compileMs?: number): Promise<Matcher>;
  close(): Promise<void>;
}

export interface GrammarLimits {
  /** Where `open` gives none. Default: 10 s. */
  compileMs?: number;
  /** How many grammars can be compiled while others are in use. Default: 8. */
  threads?: number;
}
