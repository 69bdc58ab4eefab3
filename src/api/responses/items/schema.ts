import { z } from 'zod';
import type { ToolCall } from '../../../turn/conversation.js';
import type { ReplyDigest } from '../../../turn/sessions/reply-digest.js';

const text = z.string().nullish();
const anything = z.unknown().optional();

const knownPart = z.discriminatedUnion('type', [
  z.object({ type: z.literal('input_text'), text: z.string() }),
  z.object({
    type: z.literal('output_text'),
    text: z.string(),
    annotations: z.array(z.unknown()).catch([]),
    logprobs: z.array(z.unknown()).catch([]),
  }),
  z.object({ type: z.literal('refusal'), refusal: z.string() }),
  z.object({ type: z.literal('input_image'), image_url: text, file_id: text, detail: text }),
  z.object({ type: z.literal('input_file'), filename: text, file_data: text, file_id: text, file_url: text }),
]);
const isKnownPart = (type: string): boolean => knownPart.options.some(({ shape }) => shape.type.value === type);
/** Such as audio. Only its type is kept, which the compiler is told is "other" so that it can tell the parts apart. */
const otherPart = z.object({
  type: z.string().refine((type) => !isKnownPart(type)) as z.ZodType as z.ZodType<'other'>,
});
const part = z.union([knownPart, otherPart]);
const content = z.union([z.string(), z.array(part)], 'Expected a string or a list of parts');
const thoughts = z.array(z.object({ type: text, text: z.string() })).nullish();

const kind = <Type extends string, Shape extends z.ZodRawShape>(type: Type, shape: Shape) =>
  z.object({ type: z.literal(type), id: text, status: text, ...shape });

const clientCall = { call_id: z.string(), name: z.string(), namespace: text };
const mcpCall = { server_label: z.string(), name: z.string(), arguments: z.string() };

export const typedItem = z.discriminatedUnion('type', [
  kind('message', { role: z.enum(['system', 'developer', 'user', 'assistant']), phase: text, content }),
  kind('reasoning', { summary: thoughts, content: thoughts, encrypted_content: text }),
  kind('function_call', { ...clientCall, arguments: z.string() }),
  kind('custom_tool_call', { ...clientCall, input: z.string() }),
  kind('function_call_output', { call_id: z.string(), output: content }),
  kind('custom_tool_call_output', { call_id: z.string(), output: content }),
  kind('mcp_list_tools', { server_label: z.string(), tools: z.array(z.unknown()).nullish(), error: text }),
  kind('mcp_call', { ...mcpCall, output: text, error: anything, approval_request_id: text }),
  kind('mcp_approval_request', mcpCall),
  kind('mcp_approval_response', { approval_request_id: z.string(), approve: z.boolean(), reason: text }),
  kind('web_search_call', { action: z.record(z.string(), z.unknown()).nullish() }),
  kind('code_interpreter_call', { container_id: text, code: text, outputs: z.array(z.unknown()).nullish() }),
  kind('file_search_call', { queries: z.array(z.string()).nullish(), results: z.array(z.unknown()).nullish() }),
  kind('image_generation_call', {
    ...{ result: text, revised_prompt: text, size: text, quality: text },
    ...{ background: text, output_format: text, action: text },
  }),
  z.object({ type: z.literal('item_reference'), id: z.string() }),
]);

/** Messages and references may leave their type out. */
function withType(value: unknown): unknown {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) return value;
  const { type, role, id } = value as Record<string, unknown>;
  return type == null ? { ...value, type: role == null && id != null ? 'item_reference' : 'message' } : value;
}

export const itemSchema = z.preprocess(withType, typedItem);

export type Part = z.infer<typeof part>;
export type GivenItem = z.infer<typeof typedItem>;
export type Item = Exclude<GivenItem, { type: 'item_reference' }> & { id: string };
export type ItemOf<Type extends Item['type']> = Item & { type: Type };
export type OutputType = Exclude<Item['type'], `${string}_output` | 'mcp_approval_response'>;

export const ID_PREFIXES: Record<Item['type'], string> = {
  message: 'msg',
  reasoning: 'rs',
  function_call: 'fc',
  custom_tool_call: 'ctc',
  function_call_output: 'fco',
  custom_tool_call_output: 'ctco',
  mcp_list_tools: 'mcpl',
  mcp_call: 'mcp',
  mcp_approval_request: 'mcpr',
  mcp_approval_response: 'mcpa',
  web_search_call: 'ws',
  code_interpreter_call: 'ci',
  file_search_call: 'fs',
  image_generation_call: 'ig',
};

/** An item, and what the server keeps beside it to build later prompts. It is stored as JSON. */
export interface Entry {
  item: Item;
  /** The items of one generation share it. */
  pass?: string;
  /** Of a call that the server runs: what the model wrote, and the text that it got back. */
  call?: Pick<ToolCall, 'name' | 'arguments'>;
  result?: string;
  /** On the last item of a generation. */
  generated?: Generated;
}

export interface Generated {
  /** Token ids mean something only to the model that wrote them. */
  model: string;
  /** Of the forms in which the reply counts as unchanged. */
  digests: ReplyDigest[];
  preamble: string;
  ids: number[];
  writtenIds?: string[];
}
