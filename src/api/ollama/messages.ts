import type { GivenImage, Message, ToolCall, ToolResult } from '../../turn/conversation.js';
import { writeJson } from '../../turn/json.js';
import type { JsonBody } from '../body.js';
import { type ContentPart, joinParts, textOfParts } from '../parts.js';
import type { WireMessage } from './schema.js';

const IMAGE_MARK = '[img]';

/** Each image takes the place of the next `[img]`. Those that find none go before the text. `param` names the list. */
export function partsOf(text: string, images: string[], param: string, isHistory: boolean): ContentPart[] {
  if (images.length === 0) return [text];
  const given = images.map((data, at): GivenImage => {
    const type = data.startsWith('/9j/') ? 'image/jpeg' : 'image/png';
    return {
      url: data.startsWith('data:') ? data : `data:${type};base64,${data}`,
      param: `${param}[${at}]`,
      isHistory,
    };
  });
  const [first = '', ...rest] = text.split(IMAGE_MARK);
  return [...given.slice(rest.length), first, ...rest.flatMap((after, at) => [given[at] ?? IMAGE_MARK, after])];
}

/** A call without an id gets one from its place, so that it is the same in every request. */
function callsOf({ tool_calls: calls }: WireMessage, index: number, body: JsonBody): ToolCall[] {
  return (calls ?? []).map(({ id, function: called }, place) => {
    const given = called?.arguments ?? '';
    const exact = (): string =>
      writeJson(body.exact('messages', index, 'tool_calls', place, 'function', 'arguments') ?? null);
    return {
      id: id || `call_${index}_${place}`,
      name: called?.name ?? '',
      arguments: typeof given === 'string' ? given : exact(),
    };
  });
}

/** Takes the result's call out of `open`. It is found by its id, else by its name, else by its order. */
function pairing(message: WireMessage, open: ToolCall[]): Pick<ToolResult, 'callId' | 'name'> {
  const [callId, name] = [message.tool_call_id || undefined, message.tool_name || undefined];
  const byId = open.findIndex(({ id }) => id === callId);
  const at = byId >= 0 ? byId : open.findIndex((call) => name === undefined || call.name === name);
  const [call] = at < 0 ? [] : open.splice(at, 1);
  return { callId: call?.id ?? callId, name: name ?? call?.name };
}

export function messagesOf(wire: WireMessage[], body: JsonBody): Message[] {
  const newest = wire.findLastIndex(({ role }) => role === 'assistant' || role === 'user');
  let open: ToolCall[] = [];
  return wire.map((message, index): Message => {
    const parts = partsOf(message.content ?? '', message.images ?? [], `messages[${index}].images`, index < newest);
    switch (message.role) {
      case 'assistant': {
        const calls = callsOf(message, index, body);
        open = [...calls];
        return { role: 'assistant', content: textOfParts(parts), reasoning: message.thinking ?? '', calls };
      }
      case 'tool':
        return { role: 'tool', ...joinParts(parts), ...pairing(message, open) };
      default:
        return { role: message.role === 'user' ? 'user' : 'system', ...joinParts(parts) };
    }
  });
}
