import { randomBytes } from 'node:crypto';
import { z } from 'zod';
import type { ModelFacts } from '../../../proto/generated/worker.js';
import type { JsonNumber } from '../../turn/json.js';
import type { TurnRequest } from '../../turn/request.js';
import type { SamplingChoices } from '../../turn/sampling.js';
import type { BodyFields } from '../body.js';
import { refuseUnsupported } from '../unsupported.js';
import { foreignFields } from './foreign-fields.js';

export const UINT32_MAX = 2 ** 32 - 1;
const stopString = z.string().max(1024);
export const stopSchema = z
  .union([stopString, z.array(stopString).max(64)], 'Expected a short string, or up to 64 of them')
  .nullish();

export const between = (low: number, high: number): z.ZodNumber => z.number().min(low).max(high);

/** -1 is no limit. */
export const tokenLimit = (least: number): z.ZodOptional<z.ZodType<number | null>> =>
  z.union([z.int().min(least), z.literal(-1)], `Expected an integer from ${least}, or -1 for no limit`).nullish();

const bias = z.union([between(-100, 100), z.literal(false)], 'Expected a number from -100 to 100, or false');

/** The fields that every API takes, whether or not its own makers have them. */
export const samplingSchema = z.object({
  temperature: between(0, 2).nullish(),
  top_p: between(0, 1).nullish(),
  // Clients of other servers turn it off with -1.
  top_k: z.int().min(-1).nullish(),
  min_p: between(0, 1).nullish(),
  seed: z.number().refine(Number.isInteger, 'Invalid input: expected an integer').nullish(),
  frequency_penalty: between(-2, 2).nullish(),
  presence_penalty: between(-2, 2).nullish(),
  repetition_penalty: between(0.01, 100).nullish(),
  repeat_penalty: between(0.01, 100).nullish(),
  repeat_last_n: z.int().min(-1).nullish(),
  logit_bias: z
    .union(
      [z.record(z.string().regex(/^\d{1,9}$/), bias), z.array(z.tuple([z.uint32(), bias]))],
      'Expected token ids with their biases, as an object or as pairs',
    )
    .nullish(),
  ignore_eos: z.boolean().nullish(),
  speculate: z.boolean().nullish(),
  cache_prompt: z.boolean().nullish(),
  thinking_budget_tokens: tokenLimit(0),
  reasoning_budget_tokens: tokenLimit(0),
  thinking_token_budget: tokenLimit(0),
});

/** The fields that Chat Completions and Completions share. */
export const generationSchema = samplingSchema.extend({
  model: z.string().nullish(),
  stream: z.boolean().nullish(),
  stream_options: z.object({ include_usage: z.boolean().nullish() }).nullish(),
  return_progress: z.boolean().nullish(),
  n: z.int().min(1).max(128).nullish(),
  n_cmpl: z.int().min(1).max(128).nullish(),
  n_predict: tokenLimit(0),
  stop: stopSchema,
});

export type SamplingFields = z.infer<typeof samplingSchema>;
export type GenerationFields = z.infer<typeof generationSchema>;
export type Decoding = Pick<TurnRequest, 'sampling' | 'ignoreEos' | 'noDrafts' | 'noCache' | 'thinkingBudget'>;
type Limit = number | null | undefined;

/** -1 asks for a random one. */
function seedOf({ seed }: SamplingFields, body: BodyFields): bigint | undefined {
  if (seed == null || seed === -1) return undefined;
  if (Number.isSafeInteger(seed)) return BigInt(seed);
  const { spelling } = body.exact('seed') as JsonNumber;
  return BigInt(/^-?\d+$/.test(spelling) ? spelling : seed);
}

/** False bans a token. */
function logitBiasOf({ logit_bias: given }: SamplingFields): SamplingChoices['logitBias'] {
  if (given == null) return undefined;
  const pairs = Array.isArray(given) ? given : Object.entries(given);
  return Object.fromEntries(pairs.map(([id, value]) => [id, value === false ? -100 : value]));
}

export function samplingOf(fields: SamplingFields): SamplingChoices {
  return {
    temperature: fields.temperature ?? undefined,
    // The smallest share keeps the most likely token alone, which is what 0 asks for.
    topP: fields.top_p == null ? undefined : Math.max(fields.top_p, 1e-9),
    topK: fields.top_k == null ? undefined : Math.min(Math.max(fields.top_k, 0), UINT32_MAX),
    minP: fields.min_p ?? undefined,
    frequencyPenalty: fields.frequency_penalty ?? undefined,
    presencePenalty: fields.presence_penalty ?? undefined,
    repetitionPenalty:
      fields.repeat_last_n === 0 ? 1 : (fields.repetition_penalty ?? fields.repeat_penalty ?? undefined),
    repetitionWindow: tokenLimitOf(fields.repeat_last_n),
    logitBias: logitBiasOf(fields),
  };
}

/** The lowest of the limits that a request sets under several names, which obeys them all. */
export function tokenLimitOf(...limits: Limit[]): number | undefined {
  const set = limits.filter((limit): limit is number => limit != null && limit >= 0);
  return set.length > 0 ? Math.min(...set, UINT32_MAX) : undefined;
}

export const stopsOf = (...lists: GenerationFields['stop'][]): string[] =>
  lists.flatMap((list) => list ?? []).filter(Boolean);

/** Reads `samplingSchema`'s fields, and refuses those that cannot be obeyed. `budgets` are the API's own, for thinking. */
export function decodingOf(fields: SamplingFields, body: BodyFields, facts: ModelFacts, ...budgets: Limit[]): Decoding {
  refuseUnsupported(body, foreignFields(facts.stopTokenIds));
  const { thinking_budget_tokens, reasoning_budget_tokens, thinking_token_budget } = fields;
  return {
    sampling: { ...samplingOf(fields), seed: seedOf(fields, body) },
    ignoreEos: fields.ignore_eos ?? false,
    noDrafts: fields.speculate === false,
    noCache: fields.cache_prompt === false,
    thinkingBudget: tokenLimitOf(thinking_budget_tokens, reasoning_budget_tokens, thinking_token_budget, ...budgets),
  };
}

/** The rest of what `generationSchema` says. */
export function generationOf(
  fields: GenerationFields,
  idPrefix: string,
  maxTokens: Limit,
): Pick<TurnRequest, 'id' | 'n' | 'maxTokens' | 'stop' | 'reportsProgress'> {
  return {
    id: `${idPrefix}-${randomBytes(12).toString('hex')}`,
    n: fields.n ?? fields.n_cmpl ?? 1,
    maxTokens: tokenLimitOf(maxTokens, fields.n_predict),
    stop: stopsOf(fields.stop),
    reportsProgress: Boolean(fields.stream && fields.return_progress),
  };
}
