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
  /** Of one request: the tokens that it decodes in the time in which the memory can give a byte. */
  tokensPerByte?: number;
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

/** The mean of a rate that is read just before some work and just after it. A shared host's rates change quickly. */
export async function around<T>(readRate: () => number, work: () => Promise<T>): Promise<[result: T, rate: number]> {
  const before = readRate();
  const result = await work();
  return [result, (before + readRate()) / 2];
}

export async function* measure(
  engine: LocalEngine,
  draw: TokenSource,
  plan: Plan,
  readBandwidth?: () => number,
): AsyncGenerator<Result> {
  const firstTokenMs = (runs: Generated[]): number => median(runs.map((run) => run.queueMs + run.prefillMs));
  const msPerToken = (run: Generated): number => run.decodeMs / (run.tokens.length - 1);
  for (const depth of plan.depths) {
    const context = draw(depth);
    const extend = (tokens: number, maxTokens: number): Promise<Generated> =>
      engine.generate({ prompt: Uint32Array.from([...context, ...draw(tokens)]), maxTokens });
    await extend(1, 2);

    if (plan.prefill > 0) {
      const runs: Generated[] = [];
      for (let run = 0; run < plan.runs; run++) runs.push(await extend(plan.prefill, 1));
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

    // The widths take turns, so that a slow minute does not fall on one of them.
    const decode = (): Promise<Generated> => extend(1, plan.decode + 1);
    const trials = plan.widths.map((requests) => ({
      requests,
      runs: [] as Generated[],
      tokensPerByte: [] as number[],
    }));
    for (let run = 0; run < plan.runs; run++) {
      for (const { requests, runs, tokensPerByte } of trials) {
        if (requests === 1 && readBandwidth) {
          const [generated, bandwidth] = await around(readBandwidth, decode);
          runs.push(generated);
          tokensPerByte.push(1000 / msPerToken(generated) / bandwidth);
        } else {
          runs.push(...(await Promise.all(Array.from({ length: requests }, decode))));
        }
      }
    }
    for (const { requests, runs, tokensPerByte } of trials) {
      const stepMs = median(runs.map((run) => run.decodeMs / (run.tokens.length - 1 - run.acceptedTokens)));
      const tokensPerSecond = (1000 * requests) / median(runs.map(msPerToken));
      yield {
        test: 'decode',
        depth,
        requests,
        tokens: plan.decode,
        tokensPerSecond,
        firstTokenMs: firstTokenMs(runs),
        stepMs,
        tokensPerByte: tokensPerByte.length > 0 ? median(tokensPerByte) : undefined,
        draftedTokens: runs.reduce((sum, run) => sum + run.draftedTokens, 0),
        acceptedTokens: runs.reduce((sum, run) => sum + run.acceptedTokens, 0),
      };
    }
  }
}
