/** What the routes answer. No reply is checked at run time: the tests hold real ones to these. */
import { z } from 'zod';
import type { Unenforced } from '../../dialects/contract.js';
import { APIS } from '../../turn/request.js';
import type { Timings } from '../../turn/stats.js';

export const count = z.int().min(0);
const measure = z.number().min(0);
const text = z.string();
const finishReason = z.enum(['stop', 'length', 'tool_calls']);

export const timings = z.object({
  queue_ms: measure,
  cached_tokens: count,
  restored_tokens: count.optional().describe('The part of cached_tokens that came from the disk'),
  prefill_tokens: count,
  prefill_ms: measure,
  prefill_tokens_per_second: measure,
  decode_tokens: count,
  decode_ms: measure,
  decode_tokens_per_second: measure,
  drafted_tokens: count,
  accepted_tokens: count,
  reuse_reason: text.describe('Why no more of the prompt was reused'),
  mismatch_position: count.optional(),
  mismatch_message: count.optional(),
}) satisfies z.ZodType<Timings>;

export const unenforced = z
  .array(z.object({ param: text, tool: text.optional(), path: text, keyword: text, reason: text }))
  .optional()
  .describe("The keywords of the request's schemas that the output was not held to") satisfies z.ZodType<
  Unenforced[] | undefined
>;

export const error = z.object({ error: z.object({ message: text, type: text, param: text.nullable(), code: text }) });

const candidate = z.object({ token: text, logprob: z.number(), bytes: z.array(count) });
export const scoredToken = candidate.extend({ top_logprobs: z.array(candidate) });
const chatLogprobs = z.object({ content: z.array(scoredToken), refusal: z.null() }).nullable();

export const usage = z.object({
  prompt_tokens: count,
  completion_tokens: count,
  total_tokens: count,
  prompt_tokens_details: z.object({ cached_tokens: count }),
  completion_tokens_details: z.object({ reasoning_tokens: count }),
});

export const promptProgress = z.object({ total: count, cache: count, processed: count, time_ms: count });

function wholeOf(object: string, choice: z.ZodRawShape): z.ZodObject {
  const choices = z.array(z.object({ index: count, ...choice }));
  return z.object({
    id: text,
    object: z.literal(object),
    created: count,
    model: text,
    choices,
    usage,
    timings,
    unenforced,
  });
}

const chunkOf = (object: string, choice: z.ZodRawShape): z.ZodObject =>
  wholeOf(object, { ...choice, finish_reason: finishReason.nullable() }).extend({
    usage: usage.nullish(),
    timings: timings.optional(),
    prompt_progress: promptProgress.optional(),
  });

const calledFunction = z.object({ name: text, arguments: text });
const calledCustom = z.object({ name: text, input: text });
const functionCall = z.object({ index: count, id: text, type: z.literal('function'), function: calledFunction });
const customCall = z.object({ index: count, id: text, type: z.literal('custom'), custom: calledCustom });
const call = z.union([functionCall, customCall]);
const callDelta = z.union([
  functionCall.partial({ id: true, type: true }).extend({ function: calledFunction.partial({ name: true }) }),
  customCall.partial({ id: true, type: true }).extend({ custom: calledCustom.partial({ name: true }) }),
]);
const role = z.literal('assistant');

export const chatCompletion = wholeOf('chat.completion', {
  message: z.object({
    role,
    content: text.nullable(),
    refusal: z.null(),
    reasoning_content: text.optional(),
    tool_calls: z.array(call).optional(),
  }),
  logprobs: chatLogprobs,
  finish_reason: finishReason,
});

export const chatChunk = chunkOf('chat.completion.chunk', {
  delta: z
    .object({ role, content: text.nullable(), reasoning_content: text, tool_calls: z.array(callDelta) })
    .partial(),
  logprobs: chatLogprobs,
});

const continuation = {
  text,
  logprobs: z
    .object({
      tokens: z.array(text),
      token_logprobs: z.array(z.number().nullable()),
      top_logprobs: z.array(z.record(text, z.number()).nullable()),
      text_offset: z.array(count),
    })
    .nullable(),
};

export const completion = wholeOf('text_completion', { ...continuation, finish_reason: finishReason });
export const completionChunk = chunkOf('text_completion', continuation);

export const embeddings = z.object({
  object: z.literal('list'),
  model: text,
  data: z.array(
    z.object({ object: z.literal('embedding'), index: count, embedding: z.union([z.array(z.number()), text]) }),
  ),
  usage: z.object({ prompt_tokens: count, total_tokens: count }),
});

export const model = z.object({
  id: text,
  object: z.literal('model'),
  created: count,
  owned_by: text,
  max_model_len: count,
  type: z.literal('model'),
  display_name: text,
  created_at: text,
  lifecycle: z.literal('active'),
  max_input_tokens: count.nullable(),
  max_tokens: count.nullable(),
  capabilities: z.null(),
  line: z.null(),
  deprecated_at: z.null(),
  retires_at: z.null(),
});
export const models = z.object({
  object: z.literal('list'),
  data: z.array(model),
  has_more: z.literal(false),
  first_id: text.nullable(),
  last_id: text.nullable(),
});

export const sessionReset = z.object({ reset: z.literal(true), session_id: text });
export const sessionClosed = z.object({ closed: z.literal(true), session_id: text });
const status = z.enum(['ok', 'unavailable']);
export const health = z.object({
  status,
  models: z
    .array(z.object({ name: text, status }))
    .optional()
    .describe("A library's loaded models, for a caller with the key"),
});

const turn = z.object({
  number: count,
  model: text,
  api: z.enum(APIS),
  session: text.nullable().describe('The same for all turns of one session or conversation, and not its id'),
  started_at: count.describe('In milliseconds since 1970'),
  prompt_tokens: count,
  completion_tokens: count,
});

const loadedModel = z.object({
  model: text,
  device: text,
  weights: text,
  weight_bytes: count,
  drafts: text,
  max_context: count,
  vision: z.boolean(),
  kv_bytes: count,
  placement: z
    .object({
      gpu_bytes: z.array(count).describe('All that is allocated on each card'),
      host_bytes: count.describe('Of the weights that are spilled to main memory'),
    })
    .nullable()
    .describe('Null on the CPU'),
  worker_restarts: count,
  engine: z
    .object({
      running: count,
      waiting: count,
      sessions: count,
      total_pages: count,
      free_pages: count,
      cached_pages: count,
      preemptions: count,
      disk: z.object({ bytes: count, budget_bytes: count }).nullable().describe('Null if KV is not saved'),
      traffic: z
        .object({
          hits: count.describe("Of the GPU's cache of experts"),
          misses: count,
          fetched_bytes: count.describe('Of spilled weights that crossed the bus'),
          cpu_bytes: count.describe('Of spilled weights that the CPU multiplied'),
        })
        .nullable()
        .describe('Null if no weights are spilled'),
    })
    .nullable()
    .describe('Null while the worker is down'),
});

/** Its first members are those of the model that was used last, and are empty while a library has none loaded. */
export const activity = loadedModel.extend({
  library: z.boolean(),
  models: z.array(
    loadedModel.extend({
      requests: count.describe('Those that keep it loaded'),
      expires_at: count.nullable().describe('In milliseconds since 1970. Null for a model that stays'),
    }),
  ),
  waiting_for_model: count,
  encoders: z.array(text).describe('The names of the embedding and rerank models'),
  mcp_servers: z.array(z.object({ label: text, hosted_type: text.nullable() })),
  totals: z.object({
    turns: count,
    prompt_tokens: count,
    cached_tokens: count,
    completion_tokens: count,
    drafted_tokens: count,
    accepted_tokens: count,
  }),
  running: z.array(turn.extend({ cached_tokens: count, processed_tokens: count, decode_tokens_per_second: measure })),
  turns: z.array(turn.extend({ finish_reason: text, first_token_ms: measure.nullable(), timings: timings.nullable() })),
});
