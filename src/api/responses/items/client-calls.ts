/** How a prompt shows the calls that a client has run, and their outputs. */
import { customArguments } from '../../openai/custom-tools.js';
import type { Item, Part } from './schema.js';

/** The calls of OpenAI's built-in tools are shown as those of functions. Undefined for any other kind of item. */
export function clientCallOf(item: Item): { id: string; arguments: string } | undefined {
  const call = (text: string): { id: string; arguments: string } => ({
    id: ('call_id' in item && item.call_id) || item.id,
    arguments: text,
  });
  switch (item.type) {
    case 'function_call':
      return call(item.arguments);
    case 'custom_tool_call':
      return call(customArguments(item.input));
    case 'computer_call':
      return call(JSON.stringify(item.action ?? { actions: item.actions ?? [] }));
    case 'local_shell_call':
    case 'shell_call':
      return call(JSON.stringify(item.action));
    case 'apply_patch_call':
      return call(JSON.stringify(item.operation));
    case 'tool_search_call':
      return call(typeof item.arguments === 'string' ? item.arguments : JSON.stringify(item.arguments ?? {}));
    case 'program':
      return call(JSON.stringify({ code: item.code }));
    default:
      return undefined;
  }
}

export function clientOutputOf(item: Item): { callId?: string; output: string | Part[] } | undefined {
  switch (item.type) {
    case 'function_call_output':
    case 'custom_tool_call_output':
      return { callId: item.call_id, output: item.output };
    case 'computer_call_output':
      return { callId: item.call_id, output: [{ ...item.output, type: 'input_image' }] };
    case 'local_shell_call_output':
      // The SDK's type has the call's id in `id`.
      return { callId: item.call_id ?? item.id, output: item.output };
    case 'shell_call_output':
      return { callId: item.call_id, output: JSON.stringify(item.output) };
    case 'apply_patch_call_output':
      return {
        callId: item.call_id,
        output: JSON.stringify({ status: item.status, output: item.output ?? undefined }),
      };
    case 'tool_search_output': {
      // Their declarations are among the prompt's tools.
      const found = item.tools.map(({ type, name }) => name ?? type);
      return { callId: item.call_id ?? undefined, output: JSON.stringify({ found }) };
    }
    case 'program_output':
      return { callId: item.call_id, output: item.result };
    default:
      return undefined;
  }
}
