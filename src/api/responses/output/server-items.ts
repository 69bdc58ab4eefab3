/** Runs the calls that are the server's, and writes their items. */
import type { CallToolResult } from '@modelcontextprotocol/sdk/types.js';
import { mapped, type Values } from '../../../tools/arguments.js';
import { type Answer, argumentsFor, CUT_OFF, callTool, complaintOf } from '../../../tools/call.js';
import type { HostedItem } from '../../../tools/hosted.js';
import { codeRunOf, fileSearchOf, imageOf, outputOf, textForModel, webSearchOf } from '../../../tools/results.js';
import type { Listing, ServerTool } from '../../../tools/server-tools.js';
import type { Entry, ItemOf } from '../items/schema.js';
import { errorText, imageNote } from '../items/server-calls.js';
import type { ResponseFields } from '../request/schema.js';
import { Arguments } from './call-items.js';
import type { OpenItem } from './text-items.js';
import type { ResponseWriter } from './writer.js';

export interface CallSetting {
  writer: ResponseWriter;
  fields: ResponseFields;
  signal: AbortSignal;
}

interface HostedKind {
  /** The event that goes out before the MCP request. */
  working: string;
  /** The members that a result gives the item. `includes` tells whether the caller has asked for a field. */
  payload(result: CallToolResult, sent: Values, includes: (field: string) => boolean): object;
}

const HOSTED: Record<HostedItem, HostedKind> = {
  web_search_call: {
    working: 'searching',
    payload(result, sent, includes) {
      const { sources, ...action } = webSearchOf(result, sent);
      return { action: { type: 'search', ...action, sources: includes('action.sources') ? sources : undefined } };
    },
  },
  code_interpreter_call: {
    working: 'interpreting',
    payload: (result, sent, includes) => ({
      ...codeRunOf(result, sent),
      ...(!includes('outputs') && { outputs: null }),
    }),
  },
  file_search_call: {
    working: 'searching',
    payload: (result, sent, includes) => ({
      ...fileSearchOf(result, sent),
      ...(!includes('results') && { results: null }),
    }),
  },
  image_generation_call: { working: 'generating', payload: imageOf },
};

const NOTHING: CallToolResult = { content: [] };
/** A background response holds them all in memory. */
const MOST_PARTIAL_IMAGES = 16;

export function writeListing(writer: ResponseWriter, { label, tools, error }: Listing): void {
  const { item } = writer.add('mcp_list_tools', { server_label: label, tools: [], error: null });
  writer.event('mcp_list_tools.in_progress');
  item.error = error;
  item.tools = tools.map(({ name, description = null, inputSchema, annotations = null }) => ({
    name,
    description,
    input_schema: inputSchema,
    annotations,
  }));
  writer.event(error === null ? 'mcp_list_tools.completed' : 'mcp_list_tools.failed');
  writer.done();
}

/** An answer in place of the `tool` is that of a call that is not run. */
export function openMcpCall(
  { writer, fields, signal }: CallSetting,
  tool: ServerTool | Answer,
  head: Pick<ItemOf<'mcp_call'>, 'server_label' | 'name' | 'approval_request_id'>,
  modelsName: string,
): OpenItem {
  const entry = writer.add('mcp_call', { status: 'in_progress', ...head, arguments: '', output: null, error: null });
  const { item } = entry;
  const written = new Arguments(writer, item);
  writer.event('mcp_call.in_progress');
  const answerOf = async (isCut: boolean): Promise<Answer> => {
    if (isCut) return CUT_OFF;
    if (!('server' in tool)) return tool;
    const values = argumentsFor(tool, written.text, fields.user);
    if (!values) return { error: 'The arguments are not a JSON object.', status: 'failed' };
    writer.hasRunCalls = true;
    const answer = await callTool(tool, values, { signal });
    return 'result' in answer && answer.result.isError
      ? { error: complaintOf(tool, answer.result), status: 'failed' }
      : answer;
  };
  return {
    append: (text) => written.append(text),
    async close({ isCut }) {
      written.end();
      entry.call = { name: modelsName, arguments: written.text };
      const answer = await answerOf(isCut);
      Object.assign(item, 'result' in answer ? { status: 'completed', output: outputOf(answer.result) } : answer);
      entry.result = 'result' in answer ? textForModel(answer.result) : errorText(answer.error);
      writer.event(item.status === 'completed' ? 'mcp_call.completed' : 'mcp_call.failed');
      writer.done();
    },
  };
}

/** The item appears once its arguments are whole: nobody could approve half of them. */
export function openApprovalRequest(
  writer: ResponseWriter,
  tool: ServerTool,
  modelsName: string,
  onDropped: () => void,
): OpenItem {
  let text = '';
  return {
    append(more) {
      text += more;
    },
    close({ isCut }) {
      if (isCut) return onDropped();
      const entry = writer.add('mcp_approval_request', {
        server_label: tool.label,
        name: tool.listed.name,
        arguments: '',
      });
      entry.item.arguments = text;
      entry.call = { name: modelsName, arguments: text };
      writer.done();
    },
  };
}

function hostedOutcome({ item }: Entry, tool: ServerTool, answer: Answer): { status: string; result: string } {
  if ('error' in answer) return { status: answer.status, result: errorText(answer.error) };
  if (answer.result.isError) return { status: 'completed', result: errorText(complaintOf(tool, answer.result)) };
  if (item.type !== 'image_generation_call') return { status: 'completed', result: textForModel(answer.result) };
  if (item.result) return { status: 'completed', result: imageNote(item.revised_prompt) };
  return { status: 'failed', result: errorText(`The tool returned no image. ${complaintOf(tool, answer.result)}`) };
}

export function openHostedCall(
  { writer, fields, signal }: CallSetting,
  tool: ServerTool,
  type: HostedItem,
  modelsName: string,
): OpenItem {
  const { working, payload } = HOSTED[type];
  const includes = (field: string): boolean => fields.include?.includes(`${type}.${field}`) ?? false;
  const entry = writer.add(type, { status: 'in_progress', ...payload(NOTHING, {}, () => false) });
  const written = new Arguments(writer, entry.item);
  writer.event(`${type}.in_progress`);
  let partials = 0;
  const sendPartial = (base64: string): void => {
    if (entry.result !== undefined || partials === MOST_PARTIAL_IMAGES) return;
    writer.event(`${type}.partial_image`, { partial_image_index: partials++, partial_image_b64: base64 });
  };
  const onPartialImage = type === 'image_generation_call' && writer.isStreamed ? sendPartial : undefined;
  return {
    append: (text) => written.append(text),
    async close({ isCut }) {
      entry.call = { name: modelsName, arguments: written.text };
      const values = argumentsFor(tool, written.text, fields.user) ?? {};
      if (!isCut) writer.event(`${type}.${working}`);
      writer.hasRunCalls ||= !isCut;
      const answer: Answer = isCut ? CUT_OFF : await callTool(tool, values, { signal, onPartialImage });
      const found = 'result' in answer && !answer.result.isError ? answer.result : NOTHING;
      Object.assign(entry.item, payload(found, { ...values, ...mapped(values, tool.settings.arg_mapping) }, includes));
      const { status, result } = hostedOutcome(entry, tool, answer);
      entry.item.status = status;
      entry.result = result;
      if (status === 'completed') writer.event(`${type}.completed`);
      writer.done();
    },
  };
}
