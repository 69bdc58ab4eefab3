import { z } from 'zod';
import type { ToolCall } from '../../../turn/conversation.js';
import type { ReplyDigest } from '../../../turn/sessions/reply-digest.js';

const text = z.string().nullish();
const anything = z.unknown().optional();

const knownPart = z.discriminatedUnion('type', [
  z.object({ type: z.literal('input_text'), text: z.string() }),
  // Chat's spelling, which would otherwise turn each earlier message into a note.
  z.object({ type: z.literal('text'), text: z.string() }),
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
const members = z.record(z.string(), z.unknown());
const declarations = z.array(z.looseObject({ type: z.string() }));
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
  kind('compaction', { encrypted_content: z.string() }),
  kind('compaction_trigger', {}),
  kind('additional_tools', { role: text, tools: declarations }),
  // OpenAI's own models call these tools. A history may hold their items, and this server makes none.
  kind('computer_call', { call_id: z.string(), action: members.nullish(), actions: z.array(members).nullish() }),
  kind('computer_call_output', {
    call_id: z.string(),
    output: z.object({ type: text, image_url: text, file_id: text }),
  }),
  kind('local_shell_call', { call_id: text, action: members }),
  kind('local_shell_call_output', { call_id: text, output: z.string() }),
  kind('shell_call', { call_id: z.string(), action: members }),
  kind('shell_call_output', { call_id: z.string(), output: z.array(members) }),
  kind('apply_patch_call', { call_id: z.string(), operation: members }),
  kind('apply_patch_call_output', { call_id: z.string(), output: text }),
  kind('tool_search_call', { call_id: text, execution: text, arguments: anything }),
  kind('tool_search_output', { call_id: text, execution: text, tools: declarations }),
  kind('program', { call_id: z.string(), code: z.string(), fingerprint: text }),
  kind('program_output', { call_id: z.string(), result: z.string() }),
  z.object({ type: z.literal('item_reference'), id: z.string() }),
]);

/** Messages and references may leave their type out. */
function withType(value: unknown): unknown {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) return value;
  const { type, role, id } = value as Record<string, unknown>;
  return type == null ? { ...value, type: role == null && id != null ? 'item_reference' : 'message' } : value;
}

export const itemSchema = z.preprocess(withType, typedItem);

/** What the model reads in place of an item. */
export function noteFor(subject: string): { type: 'message'; role: 'user'; content: string } {
  return { type: 'message', role: 'user', content: `[${subject} was left out here, because it could not be read.]` };
}

const KNOWN_TYPES = new Set<string>(typedItem.options.map(({ shape }) => shape.type.value));

/** Clients resend their history, so an unknown type is refused only in the last item. `acme:note` never is. */
function withNotesForUnknown(list: unknown): unknown {
  if (!Array.isArray(list)) return list;
  return list.map((item, at) => {
    const type = item?.type;
    const isLeftOut =
      typeof type === 'string' && !KNOWN_TYPES.has(type) && (at < list.length - 1 || type.includes(':'));
    return isLeftOut ? noteFor(`An item of the type "${type.slice(0, 64)}"`) : item;
  });
}

export const inputSchema = z.preprocess(withNotesForUnknown, z.array(itemSchema));

export type Part = z.infer<typeof part>;
export type GivenItem = z.infer<typeof typedItem>;
export type Item = Exclude<GivenItem, { type: 'item_reference' }> & { id: string };
export type ItemOf<Type extends Item['type']> = Item & { type: Type };
export type BuiltinCallType =
  `${'computer' | 'local_shell' | 'shell' | 'apply_patch' | 'tool_search'}_call` | 'program';
export type OutputType = Exclude<
  Item['type'],
  `${string}_output` | BuiltinCallType | 'mcp_approval_response' | 'additional_tools' | 'compaction_trigger'
>;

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
  compaction: 'cmp',
  compaction_trigger: 'cmpt',
  additional_tools: 'at',
  computer_call: 'cu',
  computer_call_output: 'cuo',
  local_shell_call: 'lsh',
  local_shell_call_output: 'lsho',
  shell_call: 'sh',
  shell_call_output: 'sho',
  apply_patch_call: 'apc',
  apply_patch_call_output: 'apco',
  tool_search_call: 'tsc',
  tool_search_output: 'tso',
  program: 'prog',
  program_output: 'progo',
};

export function isFromModel(item: GivenItem): boolean {
  if (item.type === 'message') return item.role === 'assistant';
  return (
    item.type.endsWith('_call') || ['reasoning', 'mcp_approval_request', 'program', 'compaction'].includes(item.type)
  );
}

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
