import { z } from 'zod';
import { REASONING_EFFORTS } from '../../turn/conversation.js';
import { formatFields } from '../formats.js';
import { generationSchema, tokenLimit } from '../openai/request.js';
import { templateKwargsSchema } from '../template-variables.js';

const flag = z.boolean().nullish();
const jsonObject = z.record(z.string(), z.unknown());
const text = z.string().nullish();
const named = z.object({ name: z.string().min(1) });

const file = z.object({ filename: text, file_data: text });

const part = z.looseObject({
  ...file.shape,
  type: z.string(),
  text,
  refusal: text,
  thinking: z.union([z.string(), z.array(z.object({ text }))], 'Expected a string or a list of parts').nullish(),
  file: file.nullish(),
  image_url: z.unknown().optional(),
});

// A client that was interrupted in the middle of a call may send it back without its name.
const calledFunction = z.object({ name: text, arguments: z.unknown().optional() });
const toolCall = z.object({
  id: text,
  function: calledFunction.nullish(),
  custom: z.object({ name: text, input: text }).nullish(),
});

const message = z.object({
  role: z.enum(['system', 'developer', 'user', 'assistant', 'tool', 'function']),
  content: z.union([z.string(), z.array(part)], 'Expected a string or a list of parts').nullish(),
  name: text,
  refusal: text,
  reasoning_content: text,
  reasoning: text,
  tool_calls: z.array(toolCall).nullish(),
  function_call: calledFunction.nullish(),
  tool_call_id: text,
});

const tool = z.object({
  type: text,
  function: named
    .extend({ description: text, parameters: jsonObject.nullish(), strict: z.boolean().nullish() })
    .nullish(),
  custom: named
    .extend({
      description: text,
      format: z.object({ grammar: z.object({ syntax: text, definition: text }).nullish() }).nullish(),
    })
    .nullish(),
});

const chosenTool = z.discriminatedUnion('type', [
  z.object({ type: z.literal('function'), function: named }),
  z.object({ type: z.literal('custom'), custom: named }),
]);

const toolChoice = z.union(
  [
    z.enum(['none', 'auto', 'required']),
    z.discriminatedUnion('type', [
      ...chosenTool.options,
      z.object({
        type: z.literal('allowed_tools'),
        allowed_tools: z.object({ mode: z.enum(['auto', 'required']), tools: z.array(chosenTool) }),
      }),
    ]),
  ],
  'Expected "none", "auto", "required" or an object that names tools',
);

export const chatSchema = generationSchema.extend({
  messages: z.array(message).min(1),
  max_tokens: tokenLimit(1),
  max_completion_tokens: tokenLimit(1),
  logprobs: z.boolean().nullish(),
  top_logprobs: z.int().min(0).max(20).nullish(),
  tools: z.array(tool).nullish(),
  tool_choice: toolChoice.nullish(),
  parallel_tool_calls: z.boolean().nullish(),
  ...formatFields,
  reasoning_effort: z.enum(REASONING_EFFORTS).nullish(),
  chat_template_kwargs: templateKwargsSchema,
  thinking: z.union([z.boolean(), z.object({ type: text, budget_tokens: tokenLimit(0) })]).nullish(),
  reasoning: z
    .object({ effort: z.enum(REASONING_EFFORTS).nullish(), enabled: flag, exclude: flag, max_tokens: tokenLimit(0) })
    .nullish(),
  enable_thinking: flag,
  include_reasoning: flag,
  continue_final_message: z.union([z.boolean(), z.enum(['content', 'reasoning_content'])]).nullish(),
  add_generation_prompt: flag,
  modalities: z.array(z.string()).nullish(),
});

export type ChatFields = z.infer<typeof chatSchema>;
export type ChosenTool = z.infer<typeof chosenTool>;
export type WireMessage = z.infer<typeof message>;
export type WirePart = z.infer<typeof part>;
