import { z } from 'zod';
import { typedItem } from '../../api/responses/items/schema.js';
import { metadataSchema, responseSchema } from '../../api/responses/request/schema.js';
import { count, error, promptProgress, scoredToken, timings, unenforced } from './replies.js';

const text = z.string();
const asked = responseSchema.shape;

export const item = z.union(
  typedItem.options.flatMap(({ shape }) =>
    shape.type.value === 'item_reference' ? [] : [z.object({ ...shape, id: text })],
  ),
);

const usage = z.object({
  input_tokens: count,
  input_tokens_details: z.object({ cached_tokens: count, cache_write_tokens: count }),
  output_tokens: count,
  output_tokens_details: z.object({ reasoning_tokens: count }),
  total_tokens: count,
});

export const response = z.object({
  id: text,
  object: z.literal('response'),
  created_at: count,
  completed_at: count.nullable(),
  status: z.enum(['queued', 'in_progress', 'completed', 'incomplete', 'failed', 'cancelled']),
  error: z.object({ code: text, message: text }).nullable(),
  incomplete_details: z.object({ reason: z.literal('max_output_tokens') }).nullable(),
  output: z.array(item),
  usage: usage.nullable(),
  timings: timings.optional(),
  unenforced,
  previous_response_id: text.nullable(),
  conversation: z.object({ id: text }).optional(),
  store: z.boolean(),
  background: z.boolean(),
  model: text,
  instructions: text.nullable(),
  tools: z.array(z.looseObject({ type: text })).describe('As declared, without their credentials'),
  tool_choice: asked.tool_choice.unwrap().unwrap(),
  parallel_tool_calls: z.boolean(),
  max_tool_calls: count.nullable(),
  max_output_tokens: count.nullable(),
  truncation: asked.truncation.unwrap().unwrap(),
  text: asked.text.unwrap().unwrap(),
  reasoning: asked.reasoning.unwrap(),
  temperature: z.number(),
  top_p: z.number(),
  presence_penalty: z.number(),
  frequency_penalty: z.number(),
  top_logprobs: count,
  service_tier: text,
  metadata: metadataSchema,
  user: text.optional(),
  safety_identifier: text.nullable(),
  prompt_cache_key: text.nullable(),
});

const event = (type: RegExp, shape: z.ZodRawShape): z.ZodObject =>
  z.object({ type: text.regex(type), sequence_number: count, ...shape });

export const responseEvent = z.union([
  event(/^response\.(created|queued|in_progress|completed|incomplete|failed)$/, {
    response,
    error: z.object({ message: text, type: text }).optional(),
    prompt_progress: promptProgress.optional(),
  }),
  event(/^response\.output_item\.(added|done)$/, { output_index: count, item }),
  event(/^response\.\w+\.\w+$/, {
    item_id: text,
    output_index: count,
    delta: text.optional(),
    logprobs: z.array(scoredToken).optional(),
  })
    .loose()
    .describe('A change inside the open item. Its other members are those of its type at OpenAI'),
  event(/^error$/, { code: text, message: text, param: text.nullable(), ...error.shape }),
]);

export const inputTokens = z.object({ object: z.literal('response.input_tokens'), input_tokens: count });

export const compactedResponse = z.object({
  id: text,
  object: z.literal('response.compaction'),
  created_at: count,
  output: z.array(item),
  usage,
});

const deleted = (object: string): z.ZodObject =>
  z.object({ id: text, object: z.literal(object), deleted: z.literal(true) });

export const deletedResponse = deleted('response');
export const deletedConversation = deleted('conversation.deleted');

export const conversation = z.object({
  id: text,
  object: z.literal('conversation'),
  created_at: count,
  metadata: metadataSchema,
});

export const itemList = z.object({
  object: z.literal('list'),
  data: z.array(item),
  first_id: text.nullable(),
  last_id: text.nullable(),
  has_more: z.boolean(),
});

export const sessionEventsError = z.object({ error: z.literal('invalid_request'), detail: text });
