import { z } from 'zod';
import { REASONING_EFFORTS } from '../../../turn/conversation.js';
import { formatFields } from '../../formats.js';
import { samplingSchema, stopSchema, tokenLimit } from '../../openai/request.js';
import { templateKwargsSchema } from '../../template-variables.js';
import { inputSchema } from '../items/schema.js';

const text = z.string().nullish();
const flag = z.boolean().nullish();
const jsonObject = z.record(z.string(), z.unknown());

export const metadataSchema = z
  .record(z.string().max(64), z.string().max(512))
  .refine((pairs) => Object.keys(pairs).length <= 16, 'Expected at most 16 pairs');

/** The toolbox checks the rest, by the type. */
export const toolSchema = z.looseObject({ type: z.string() });
const chosenTool = z.object({ type: z.string(), name: text, namespace: text, server_label: text });

const toolChoice = z.union(
  [
    z.enum(['none', 'auto', 'required']),
    chosenTool.extend({ mode: z.enum(['auto', 'required']).nullish(), tools: z.array(chosenTool).nullish() }),
  ],
  'Expected "none", "auto", "required" or an object that names tools',
);

const format = z.discriminatedUnion('type', [
  z.object({ type: z.literal('text') }),
  z.object({ type: z.literal('json_object') }),
  z.object({
    type: z.literal('json_schema'),
    name: text,
    description: text,
    schema: z.union([jsonObject, z.boolean()], 'Expected a JSON schema'),
    strict: flag,
  }),
]);

export const responseSchema = samplingSchema.extend({
  model: text,
  input: z.union([z.string(), inputSchema], 'Expected a string or a list of items').nullish(),
  instructions: text,
  max_output_tokens: tokenLimit(1),
  max_tokens: tokenLimit(1),
  n_predict: tokenLimit(1),
  stop: stopSchema,
  chat_template_kwargs: templateKwargsSchema,
  top_logprobs: z.int().min(0).max(20).nullish(),
  ...formatFields,
  text: z.object({ format: format.nullish(), verbosity: text }).nullish(),
  reasoning: z
    .object({
      effort: z.enum(REASONING_EFFORTS).nullish(),
      summary: text,
      context: z.enum(['auto', 'current_turn', 'all_turns']).nullish(),
    })
    .nullish(),
  reasoning_effort: z.enum(REASONING_EFFORTS).nullish(),
  enable_thinking: flag,
  tools: z.array(toolSchema).nullish(),
  tool_choice: toolChoice.nullish(),
  parallel_tool_calls: flag,
  max_tool_calls: z.int().min(0).nullish(),
  stream: flag,
  return_progress: flag,
  store: flag,
  background: flag,
  generate: flag,
  previous_response_id: text,
  conversation: z.union([z.string(), z.object({ id: z.string() })], 'Expected an id').nullish(),
  truncation: z.enum(['auto', 'disabled']).nullish(),
  include: z.array(z.string()).nullish(),
  metadata: metadataSchema.nullish(),
  user: text,
  prompt_cache_key: text,
  safety_identifier: text,
  service_tier: text,
});

export const compactSchema = responseSchema.extend({ model: z.string().nullable() });

export type ResponseFields = z.infer<typeof responseSchema>;
export type GivenTool = z.infer<typeof toolSchema>;
export type ChosenTool = z.infer<typeof chosenTool>;
