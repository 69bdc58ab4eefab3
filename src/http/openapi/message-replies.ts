import { z } from 'zod';
import { count, timings } from './replies.js';

const text = z.string();
const typed = (type: string, shape: z.ZodRawShape = {}): z.ZodObject => z.object({ type: z.literal(type), ...shape });

const block = z.union([
  typed('text', { text }),
  typed('thinking', { thinking: text, signature: text }),
  typed('tool_use', { id: text, name: text, input: z.record(text, z.unknown()) }),
]);

const usage = z.object({
  input_tokens: count.describe('Without the reused ones'),
  cache_read_input_tokens: count,
  cache_creation_input_tokens: count,
  output_tokens: count,
});

const stop = {
  stop_reason: z.enum(['end_turn', 'tool_use', 'max_tokens', 'model_context_window_exceeded', 'stop_sequence']),
  stop_sequence: text.nullable(),
};

const head = { id: text, role: z.literal('assistant'), model: text, content: z.array(block), usage };

export const message = typed('message', { ...head, ...stop, timings });
export const tokenCount = z.object({ input_tokens: count });
export const messageError = typed('error', { error: z.object({ type: text, message: text }), request_id: text });

const delta = z.union([
  typed('text_delta', { text }),
  typed('thinking_delta', { thinking: text }),
  typed('signature_delta', { signature: text }),
  typed('input_json_delta', { partial_json: text }),
]);

export const messageEvent = z.union([
  typed('message_start', { message: typed('message', { ...head, stop_reason: z.null(), stop_sequence: z.null() }) }),
  typed('content_block_start', { index: count, content_block: block }),
  typed('content_block_delta', { index: count, delta }),
  typed('content_block_stop', { index: count }),
  typed('message_delta', { delta: z.object(stop), usage, timings }),
  typed('message_stop'),
  typed('ping'),
  messageError,
]);
