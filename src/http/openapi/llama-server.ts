/** The part of the document for llama-server's routes. */
import { z } from 'zod';
import { rerankSchema } from '../../api/embeddings/rerank.js';
import { infillSchema } from '../../api/llama-server/infill.js';
import { detokenizeSchema, tokenizeSchema } from '../../api/llama-server/tokens.js';
import { count, embeddings, error, timings, unenforced } from './replies.js';

const text = z.string();
const measure = z.number().min(0);
const flag = z.boolean();

const infill = z
  .object({
    index: count,
    content: text,
    stop: flag,
    model: text,
    stop_type: z.enum(['eos', 'word', 'limit']),
    stopping_word: text,
    has_new_line: flag,
    truncated: flag.describe('The context had no room for all of input_extra, or for the whole reply'),
    tokens_evaluated: count,
    tokens_predicted: count,
    tokens_cached: count.describe('In the cache afterwards. timings.cache_n is what was reused'),
    prompt_progress: z.record(text, count),
    unenforced,
    timings: timings.extend({
      cache_n: count,
      prompt_n: count,
      prompt_ms: measure,
      prompt_per_token_ms: measure,
      prompt_per_second: measure,
      predicted_n: count,
      predicted_ms: measure,
      predicted_per_token_ms: measure,
      predicted_per_second: measure,
    }),
  })
  .partial()
  .describe('With response_fields, it has those paths as flat keys instead');

export const LLAMA_SERVER_SCHEMAS = {
  Props: z.object({
    default_generation_settings: z.object({ n_ctx: count, params: z.record(text, z.number()) }),
    n_ctx_train: count.optional(),
    total_slots: count,
    model_alias: text,
    model_path: text,
    chat_template: text,
    bos_token: text.optional(),
    eos_token: text.optional(),
    modalities: z.object({ vision: flag, audio: flag, video: flag }),
    is_sleeping: flag,
    build_info: text,
  }),
  TokenizeRequest: tokenizeSchema,
  Tokens: z.object({
    tokens: z.array(z.union([count, z.object({ id: count, piece: z.union([text, z.array(count)]) })])),
  }),
  DetokenizeRequest: detokenizeSchema,
  Detokenized: z.object({ content: text }),
  AppliedTemplate: z.object({ prompt: text }),
  InfillRequest: infillSchema,
  Infill: infill,
  InfillEvent: z.union([infill, error]),
  RerankRequest: rerankSchema,
  Ranking: embeddings.omit({ data: true }).extend({
    results: z.array(
      z.object({ index: count, relevance_score: measure.max(1), document: z.object({ text }).optional() }),
    ),
  }),
} satisfies Record<string, z.ZodType>;

export const LLAMA_SERVER_OPERATIONS = [
  {
    route: 'GET /props',
    id: 'getProps',
    summary: "A model's context, template and default sampling",
    query: { model: text },
    reply: 'Props',
  },
  { route: 'POST /tokenize', id: 'tokenize', summary: "A text's tokens", body: 'TokenizeRequest', reply: 'Tokens' },
  {
    route: 'POST /detokenize',
    id: 'detokenize',
    summary: 'The text of tokens',
    body: 'DetokenizeRequest',
    reply: 'Detokenized',
  },
  {
    route: 'POST /apply-template',
    id: 'applyTemplate',
    summary: 'The prompt that a chat request would get',
    body: 'ChatRequest',
    reply: 'AppliedTemplate',
  },
  {
    route: 'POST /infill',
    id: 'infill',
    summary: 'The text between a prefix and a suffix, whole or streamed',
    body: 'InfillRequest',
    reply: 'Infill',
    events: 'InfillEvent',
  },
  {
    route: 'POST /v1/rerank',
    id: 'rerank',
    summary: 'Documents by their relevance to a query',
    body: 'RerankRequest',
    reply: 'Ranking',
  },
] as const;
