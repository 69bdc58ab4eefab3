import { z } from 'zod';
import { count, timings, unenforced } from './replies.js';

const text = z.string();
const none = z.null();
const typed = (type: string, shape: z.ZodRawShape = {}): z.ZodObject => z.object({ type: z.literal(type), ...shape });

const block = z.union([
  typed('text', { text, citations: none }),
  typed('thinking', { thinking: text, signature: text }),
  typed('tool_use', { id: text, name: text, caller: typed('direct'), input: z.record(text, z.unknown()) }),
]);

const usage = z.object({
  input_tokens: count.describe('Without the reused ones'),
  cache_read_input_tokens: count,
  cache_creation_input_tokens: count,
  output_tokens: count,
  output_tokens_details: z.object({ thinking_tokens: count }),
  cache_creation: none,
  server_tool_use: none,
  service_tier: none,
  inference_geo: none,
  speed: none,
  iterations: none,
  fallback_credit: none,
});

const stop = {
  stop_reason: z.enum(['end_turn', 'tool_use', 'max_tokens', 'model_context_window_exceeded', 'stop_sequence']),
  stop_sequence: text.nullable(),
  stop_details: none,
  container: none,
};

const head = {
  id: text,
  role: z.literal('assistant'),
  model: text,
  content: z.array(block),
  usage,
  diagnostics: none,
  context_management: none,
};

export const message = typed('message', { ...head, ...stop, timings, unenforced });
export const tokenCount = z.object({ input_tokens: count });
export const messageError = typed('error', { error: z.object({ type: text, message: text }), request_id: text });

const delta = z.union([
  typed('text_delta', { text }),
  typed('thinking_delta', { thinking: text, estimated_tokens: none }),
  typed('signature_delta', { signature: text }),
  typed('input_json_delta', { partial_json: text }),
]);

export const messageEvent = z.union([
  typed('message_start', { message: typed('message', { ...head, ...stop, stop_reason: none, stop_sequence: none }) }),
  typed('content_block_start', { index: count, content_block: block }),
  typed('content_block_delta', { index: count, delta }),
  typed('content_block_stop', { index: count }),
  typed('message_delta', { delta: z.object(stop), usage, context_management: none, timings, unenforced }),
  typed('message_stop'),
  typed('ping'),
  messageError,
]);
