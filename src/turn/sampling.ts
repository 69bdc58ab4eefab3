import { randomBytes } from 'node:crypto';
import type { Sampling, SamplingDefaults } from '../../proto/generated/worker.js';

/** What a request asks for. The server's flags and then the checkpoint's defaults fill in the rest. */
export type SamplingChoices = Partial<Omit<Sampling, 'seed'>> & { seed?: bigint };

export function fillSampling(asked: SamplingChoices, defaults: SamplingChoices): SamplingChoices {
  return { ...defaults, ...Object.fromEntries(Object.entries(asked).filter(([, value]) => value !== undefined)) };
}

/** Each of a request's `n` replies gets a seed of its own, and the first gets the request's. */
export function resolveSampling(asked: SamplingChoices, defaults: SamplingDefaults | undefined, nth: number): Sampling {
  const seed = asked.seed === undefined ? randomBytes(8).readBigUInt64LE() : asked.seed + BigInt(nth);
  return {
    temperature: asked.temperature ?? defaults?.temperature ?? 0.8,
    topP: asked.topP ?? defaults?.topP ?? 0.95,
    topK: asked.topK ?? defaults?.topK ?? 0,
    minP: asked.minP ?? defaults?.minP ?? 0,
    seed: BigInt.asUintN(64, seed).toString(),
    frequencyPenalty: asked.frequencyPenalty ?? 0,
    presencePenalty: asked.presencePenalty ?? 0,
    repetitionPenalty: asked.repetitionPenalty ?? defaults?.repetitionPenalty ?? 1,
    repetitionWindow: asked.repetitionWindow,
    logitBias: asked.logitBias ?? {},
  };
}
