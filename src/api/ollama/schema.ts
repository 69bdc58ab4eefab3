import { z } from 'zod';
import { samplingSchema, stopSchema } from '../openai/request.js';

const text = z.string().nullish();
const flag = z.boolean().nullish();
const jsonObject = z.record(z.string(), z.unknown());
const images = z.array(z.string()).nullish();

/** Older clients send `name`. */
export const namedSchema = z.object({ model: text, name: text });

export const nameOf = ({ model, name }: z.infer<typeof namedSchema>): string | undefined => model || name || undefined;

/** `num_ctx` and the other options for loading are ignored: a model has the context that its settings give it. */
const options = samplingSchema
  .pick({
    temperature: true,
    top_k: true,
    top_p: true,
    min_p: true,
    seed: true,
    presence_penalty: true,
    frequency_penalty: true,
    repeat_penalty: true,
    repeat_last_n: true,
  })
  .extend({ num_predict: z.int().nullish(), stop: stopSchema });

const turnSchema = namedSchema.extend({
  stream: flag,
  format: z.union([z.enum(['', 'json']), jsonObject], 'Expected "json" or a JSON schema').nullish(),
  think: z
    .union(
      [z.boolean(), z.enum(['low', 'medium', 'high', 'max'])],
      'Expected a boolean, "low", "medium", "high" or "max"',
    )
    .nullish(),
  options: options.nullish(),
  keep_alive: z.union([z.number(), z.string()], 'Expected seconds, or a text such as "5m"').nullish(),
  logprobs: flag,
  top_logprobs: z.int().min(0).max(20).nullish(),
});

const ROLES = ['system', 'developer', 'user', 'assistant', 'tool'] as const;

const message = z.object({
  role: z.preprocess((role) => (typeof role === 'string' ? role.toLowerCase() : role), z.enum(ROLES)),
  content: text,
  thinking: text,
  images,
  tool_calls: z
    .array(z.object({ id: text, function: z.object({ name: text, arguments: z.unknown().optional() }).nullish() }))
    .nullish(),
  tool_name: text,
  tool_call_id: text,
});

const tool = z.object({
  type: text,
  function: z.object({ name: z.string().min(1), description: text, parameters: jsonObject.nullish() }),
});

export const chatSchema = turnSchema.extend({ messages: z.array(message).nullish(), tools: z.array(tool).nullish() });

export const generateSchema = turnSchema.extend({ prompt: text, system: text, suffix: text, images, raw: flag });

export type TurnFields = z.infer<typeof turnSchema>;
export type ChatFields = z.infer<typeof chatSchema>;
export type GenerateFields = z.infer<typeof generateSchema>;
export type WireMessage = z.infer<typeof message>;
