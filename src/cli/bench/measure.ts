/** The timings of `rekindle bench`. */
import type { Generated, LocalEngine } from './local-engine.js';

export interface Plan {
  depths: number[];
  widths: number[];
  prefill: number;
  decode: number;
  runs: number;
}

export interface Result {
  test: 'prefill' | 'decode';
  depth: number;
  requests: number;
  /** Of each request. */
  tokens: number;
  /** Of all requests together. */
  tokensPerSecond: number;
  firstTokenMs: number;
  /** Decoding only. */
  stepMs?: number;
  /** Over all runs and requests. */
  draftedTokens?: number;
  acceptedTokens?: number;
}

export function median(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return ((sorted[Math.floor(middle)] as number) + (sorted[Math.ceil(middle)] as number)) / 2;
}

/** The context that a plan needs. */
export function contextFor({ depths, prefill, decode }: Plan): number {
  return Math.max(...depths) + Math.max(prefill, decode) + 2;
}

/** Each call goes on where the last one stopped, so no prompt finds itself in the cache. */
export type TokenSource = (count: number) => number[];

export function textTokens(ids: ArrayLike<number>): TokenSource {
  let at = 0;
  return (count) => Array.from({ length: count }, () => ids[at++ % ids.length] as number);
}

export function randomTokens(tokenCount: number): TokenSource {
  let state = 1;
  const next = (): number => {
    state = (state * 48271) % 0x7fffffff;
    return state % tokenCount;
  };
  return (count) => Array.from({ length: count }, next);
}

export async function* measure(engine: LocalEngine, draw: TokenSource, plan: Plan): AsyncGenerator<Result> {
  const firstTokenMs = (runs: Generated[]): number => median(runs.map((run) => run.queueMs + run.prefillMs));
  for (const depth of plan.depths) {
    const context = draw(depth);
    const extend = (tokens: number, maxTokens: number): Promise<Generated> =>
      engine.generate({ prompt: Uint32Array.from([...context, ...draw(tokens)]), maxTokens });
    const repeat = async (requests: number, tokens: number, maxTokens: number): Promise<Generated[]> => {
      const runs: Generated[] = [];
      for (let run = 0; run < plan.runs; run++) {
        runs.push(...(await Promise.all(Array.from({ length: requests }, () => extend(tokens, maxTokens)))));
      }
      return runs;
    };
    await extend(1, 2);

    if (plan.prefill > 0) {
      const runs = await repeat(1, plan.prefill, 1);
      const tokensPerSecond = median(
        runs.map((run) => (1000 * (depth + plan.prefill - run.cachedTokens)) / run.prefillMs),
      );
      yield {
        test: 'prefill',
        depth,
        requests: 1,
        tokens: plan.prefill,
        tokensPerSecond,
        firstTokenMs: firstTokenMs(runs),
      };
    }
    for (const requests of plan.widths) {
      const runs = await repeat(requests, 1, plan.decode + 1);
      const stepMs = median(runs.map((run) => run.decodeMs / (run.tokens.length - 1 - run.acceptedTokens)));
      const tokensPerSecond = (1000 * requests) / median(runs.map((run) => run.decodeMs / (run.tokens.length - 1)));
      yield {
        test: 'decode',
        depth,
        requests,
        tokens: plan.decode,
        tokensPerSecond,
        firstTokenMs: firstTokenMs(runs),
        stepMs,
        draftedTokens: runs.reduce((sum, run) => sum + run.draftedTokens, 0),
        acceptedTokens: runs.reduce((sum, run) => sum + run.acceptedTokens, 0),
      };
    }
  }
}
