import { z } from 'zod';
import { REASONING_EFFORTS } from '../../turn/conversation.js';
import { formatFields } from '../formats.js';
import { samplingSchema, stopSchema, tokenLimit } from '../openai/request.js';
import { templateKwargsSchema } from '../template-variables.js';

const text = z.string().nullish();
const jsonObject = z.record(z.string(), z.unknown());

/** `blocks.ts` checks the rest of each block, by its type. */
export const contentSchema = z.union(
  [z.string(), z.array(z.object({ type: z.string() }))],
  'Expected a string or a list of blocks',
);

const tool = z.object({
  type: text,
  name: text,
  description: text,
  input_schema: jsonObject.nullish(),
  input_examples: z.array(z.unknown()).nullish(),
  strict: z.boolean().nullish(),
  defer_loading: z.boolean().nullish(),
});

const serial = { disable_parallel_tool_use: z.boolean().nullish() };
const toolChoice = z.discriminatedUnion('type', [
  z.object({ type: z.enum(['auto', 'none', 'any']), ...serial }),
  z.object({ type: z.literal('tool'), name: z.string(), ...serial }),
]);

const outputFormat = z
  .object({ type: z.literal('json_schema'), schema: jsonObject, strict: z.boolean().nullish() })
  .nullish();

const effort = z.enum(REASONING_EFFORTS).nullish();

const message = z.discriminatedUnion('role', [
  z.object({ role: z.enum(['user', 'assistant']), content: contentSchema }),
  z.object({
    role: z.literal('system'),
    content: contentSchema.nullish(),
    clear_at: text,
    output_config: z.object({ effort }).nullish(),
  }),
]);

export const promptSchema = z.object({
  system: contentSchema.nullish(),
  messages: z.array(message).min(1),
  tools: z.array(tool).nullish(),
  tool_choice: toolChoice.nullish(),
  thinking: z.object({ type: z.string(), budget_tokens: tokenLimit(0) }).nullish(),
  output_config: z
    .object({
      effort,
      format: outputFormat,
    })
    .nullish(),
  output_format: outputFormat,
  chat_template_kwargs: templateKwargsSchema,
  ...formatFields,
});

export const messageSchema = promptSchema.extend({
  ...samplingSchema.shape,
  stream: z.boolean().nullish(),
  max_tokens: z.int().min(-1),
  n_predict: tokenLimit(0),
  stop: stopSchema,
  stop_sequences: z.array(z.string().max(1024)).max(64).nullish(),
});

export type Content = z.infer<typeof contentSchema>;
export type PromptFields = z.infer<typeof promptSchema>;
