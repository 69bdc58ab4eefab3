import { randomBytes } from 'node:crypto';
import { z } from 'zod';
import type { JsonNumber } from '../../turn/json.js';
import type { TurnRequest } from '../../turn/request.js';
import type { SamplingChoices } from '../../turn/sampling.js';
import type { JsonBody } from '../body.js';

const UINT32_MAX = 2 ** 32 - 1;
const stopString = z.string().max(1024);

export const between = (low: number, high: number): z.ZodNumber => z.number().min(low).max(high);

/** The fields that Chat Completions and Completions share. */
export const generationSchema = z.object({
  model: z.string().nullish(),
  stream: z.boolean().nullish(),
  stream_options: z.object({ include_usage: z.boolean().nullish() }).nullish(),
  temperature: between(0, 2).nullish(),
  top_p: between(0, 1).nullish(),
  // Clients of other servers turn it off with -1.
  top_k: z.int().min(-1).nullish(),
  min_p: between(0, 1).nullish(),
  seed: z.number().refine(Number.isInteger, 'Invalid input: expected an integer').nullish(),
  frequency_penalty: between(-2, 2).nullish(),
  presence_penalty: between(-2, 2).nullish(),
  repetition_penalty: between(0.01, 100).nullish(),
  logit_bias: z.record(z.string().regex(/^\d{1,9}$/), between(-100, 100)).nullish(),
  n: z.int().min(1).max(128).nullish(),
  stop: z.union([stopString, z.array(stopString).max(64)], 'Expected a short string, or up to 64 of them').nullish(),
  ignore_eos: z.boolean().nullish(),
  speculate: z.boolean().nullish(),
});

export type GenerationFields = z.infer<typeof generationSchema>;

function exactSeed(seed: number, body: JsonBody): bigint {
  if (Number.isSafeInteger(seed)) return BigInt(seed);
  const { spelling } = body.exact('seed') as JsonNumber;
  return BigInt(/^-?\d+$/.test(spelling) ? spelling : seed);
}

export function samplingOf(fields: Omit<GenerationFields, 'stop'>): SamplingChoices {
  return {
    temperature: fields.temperature ?? undefined,
    // The smallest share keeps the most likely token alone, which is what 0 asks for.
    topP: fields.top_p == null ? undefined : Math.max(fields.top_p, 1e-9),
    topK: fields.top_k == null ? undefined : Math.min(Math.max(fields.top_k, 0), UINT32_MAX),
    minP: fields.min_p ?? undefined,
    frequencyPenalty: fields.frequency_penalty ?? undefined,
    presencePenalty: fields.presence_penalty ?? undefined,
    repetitionPenalty: fields.repetition_penalty ?? undefined,
    logitBias: fields.logit_bias ?? undefined,
  };
}

export function tokenLimitOf(maxTokens: number | null | undefined): number | undefined {
  return maxTokens == null ? undefined : Math.min(maxTokens, UINT32_MAX);
}

export function generationOf(
  fields: GenerationFields,
  body: JsonBody,
  idPrefix: string,
  maxTokens: number | null | undefined,
): Omit<TurnRequest, 'api' | 'input'> {
  return {
    id: `${idPrefix}-${randomBytes(12).toString('hex')}`,
    n: fields.n ?? 1,
    sampling: { ...samplingOf(fields), seed: fields.seed == null ? undefined : exactSeed(fields.seed, body) },
    maxTokens: tokenLimitOf(maxTokens),
    ignoreEos: fields.ignore_eos ?? false,
    noDrafts: fields.speculate === false,
    stop: [fields.stop ?? []].flat().filter(Boolean),
  };
}
