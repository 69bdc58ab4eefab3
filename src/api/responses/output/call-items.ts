/** Writes the calls that the client runs, and the argument events of every call. */

import { CustomInput } from '../../openai/custom-tools.js';
import type { Item, OutputType } from '../items/schema.js';
import type { ClientTool } from '../request/toolbox.js';
import { type OpenItem, statusOf } from './text-items.js';
import type { ResponseWriter } from './writer.js';

/** Every kind of item is listed, so a new one cannot start or stop streaming its arguments by accident. */
const ARGUMENT_STREAMS: Record<OutputType, { events: string; field: 'arguments' | 'input' } | null> = {
  function_call: { events: 'function_call_arguments', field: 'arguments' },
  custom_tool_call: { events: 'custom_tool_call_input', field: 'input' },
  mcp_call: { events: 'mcp_call_arguments', field: 'arguments' },
  message: null,
  reasoning: null,
  compaction: null,
  mcp_list_tools: null,
  mcp_approval_request: null,
  web_search_call: null,
  code_interpreter_call: null,
  file_search_call: null,
  image_generation_call: null,
};

/** Gathers the arguments of the open item, and streams them if its kind does. */
export class Arguments {
  text = '';

  constructor(
    private readonly writer: ResponseWriter,
    private readonly item: Item & { type: OutputType },
    /** Members that both events carry, and those that only the last one does. */
    private readonly members: { each?: object; last?: object } = {},
  ) {}

  append(delta: string): void {
    if (delta !== '') this.send(delta);
  }

  end(): void {
    // Clients count on at least one delta.
    if (this.text === '') this.send('');
    const stream = ARGUMENT_STREAMS[this.item.type];
    const { each, last } = this.members;
    if (stream) this.writer.event(`${stream.events}.done`, { ...each, ...last, [stream.field]: this.text });
  }

  private send(delta: string): void {
    this.text += delta;
    const stream = ARGUMENT_STREAMS[this.item.type];
    if (!stream) return;
    Object.assign(this.item, { [stream.field]: this.text });
    this.writer.event(`${stream.events}.delta`, { ...this.members.each, delta });
  }
}

export function openClientCall(writer: ResponseWriter, tool: ClientTool, callId: string): OpenItem {
  const call = { status: 'in_progress', call_id: callId, name: tool.bareName, namespace: tool.namespace };
  const input = tool.kind === 'custom' ? new CustomInput() : undefined;
  const { item } = input
    ? writer.add('custom_tool_call', { ...call, input: '' })
    : writer.add('function_call', { ...call, arguments: '' });
  const written = new Arguments(writer, item, input ? {} : { each: { call_id: callId }, last: { name: call.name } });
  return {
    append: (text) => written.append(input ? input.push(text) : text),
    close(closing) {
      written.append(input?.end() ?? '');
      written.end();
      item.status = statusOf(closing);
      writer.done();
    },
  };
}
