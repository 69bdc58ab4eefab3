/** Ollama's part of the document. */
import { z } from 'zod';
import { embedSchema, oldEmbedSchema } from '../../api/ollama/embed.js';
import { pullSchema } from '../../api/ollama/pull.js';
import { chatSchema, generateSchema, namedSchema } from '../../api/ollama/schema.js';
import { count, scoredToken, timings, unenforced } from './replies.js';
import { withSessionId } from './requests.js';

const text = z.string();
const date = z.iso.datetime();
const nanoseconds = count.describe('In nanoseconds');
const anyObject = z.record(text, z.unknown());
const error = z.object({ error: text });

const end = z.object({
  done_reason: z.enum(['stop', 'length', 'load', 'unload']),
  total_duration: nanoseconds,
  load_duration: nanoseconds,
  prompt_eval_count: count.describe('With the cached tokens'),
  prompt_eval_duration: nanoseconds,
  eval_count: count,
  eval_duration: nanoseconds,
  timings,
  unenforced,
});
const line = end
  .partial()
  .extend({ model: text, created_at: date, done: z.boolean(), logprobs: z.array(scoredToken).optional() });
const call = z.object({ id: text, function: z.object({ index: count, name: text, arguments: anyObject }) });
const chat = line.extend({
  message: z.object({
    role: z.literal('assistant'),
    content: text,
    thinking: text.optional(),
    tool_calls: z.array(call).optional(),
  }),
});
const generation = line.extend({ response: text, thinking: text.optional() });

const details = z.object({
  parent_model: text,
  format: text,
  family: text,
  families: z.array(text),
  parameter_size: text,
  quantization_level: text,
});
const model = z.object({ name: text, model: text, size: count, digest: text, details });
const offered = { modified_at: date, capabilities: z.array(text) };
const pullStatus = z.object({
  status: text,
  digest: text.optional(),
  total: count.optional(),
  completed: count.optional(),
});

export const OLLAMA_SCHEMAS = {
  OllamaChatRequest: withSessionId(chatSchema),
  OllamaChat: chat,
  OllamaChatLine: z.union([chat, error]),
  OllamaGenerateRequest: generateSchema,
  OllamaGeneration: generation,
  OllamaGenerationLine: z.union([generation, error]),
  OllamaEmbedRequest: embedSchema,
  OllamaEmbeddings: z.object({
    model: text,
    embeddings: z.array(z.array(z.number())),
    ...end.pick({ total_duration: true, load_duration: true, prompt_eval_count: true }).shape,
  }),
  OllamaEmbeddingRequest: oldEmbedSchema,
  OllamaEmbedding: z.object({ embedding: z.array(z.number()) }),
  OllamaVersion: z.object({ version: text }),
  OllamaModels: z.object({ models: z.array(model.extend(offered)) }),
  OllamaLoadedModels: z.object({
    models: z.array(model.extend({ expires_at: date, size_vram: count, context_length: count })),
  }),
  OllamaShowRequest: namedSchema,
  OllamaModel: z.object({
    ...offered,
    details,
    model_info: anyObject,
    template: text,
    system: text.optional(),
    parameters: text,
  }),
  OllamaPullRequest: pullSchema,
  OllamaPullStatus: pullStatus,
  OllamaPullLine: z.union([pullStatus, error]),
  OllamaError: error,
} satisfies Record<string, z.ZodType>;

const REFUSED = { summary: 'Is always refused', isRefused: true } as const;

export const OLLAMA_OPERATIONS = [
  {
    route: 'POST /api/chat',
    id: 'ollamaChat',
    summary: "A chat reply in Ollama's format, streamed or whole",
    body: 'OllamaChatRequest',
    reply: 'OllamaChat',
    lines: 'OllamaChatLine',
    takesSession: true,
  },
  {
    route: 'POST /api/generate',
    id: 'ollamaGenerate',
    summary: 'A reply to one prompt, streamed or whole',
    body: 'OllamaGenerateRequest',
    reply: 'OllamaGeneration',
    lines: 'OllamaGenerationLine',
  },
  {
    route: 'POST /api/embed',
    id: 'ollamaEmbed',
    summary: 'A vector of unit length for each text',
    body: 'OllamaEmbedRequest',
    reply: 'OllamaEmbeddings',
  },
  {
    route: 'POST /api/embeddings',
    id: 'ollamaEmbedOne',
    summary: 'A vector for one text',
    body: 'OllamaEmbeddingRequest',
    reply: 'OllamaEmbedding',
  },
  { route: 'GET /api/version', id: 'ollamaVersion', summary: "The version of Ollama's API", reply: 'OllamaVersion' },
  { route: 'GET /api/tags', id: 'ollamaList', summary: 'The models that can be served', reply: 'OllamaModels' },
  { route: 'GET /api/ps', id: 'ollamaListLoaded', summary: 'The loaded models', reply: 'OllamaLoadedModels' },
  {
    route: 'POST /api/show',
    id: 'ollamaShow',
    summary: 'What is known of a model, without loading it',
    body: 'OllamaShowRequest',
    reply: 'OllamaModel',
  },
  {
    route: 'POST /api/pull',
    id: 'ollamaPull',
    summary: 'Downloads a model from the hub, with --allow-pull',
    body: 'OllamaPullRequest',
    reply: 'OllamaPullStatus',
    lines: 'OllamaPullLine',
  },
  { route: 'POST /api/create', id: 'ollamaCreate', ...REFUSED },
  { route: 'POST /api/copy', id: 'ollamaCopy', ...REFUSED },
  { route: 'POST /api/push', id: 'ollamaPush', ...REFUSED },
  { route: 'DELETE /api/delete', id: 'ollamaDelete', ...REFUSED },
] as const;
