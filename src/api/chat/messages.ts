import type { GivenImage, Message, ToolCall } from '../../turn/conversation.js';
import { writeJson } from '../../turn/json.js';
import type { JsonBody } from '../body.js';
import { customArguments } from '../openai/custom-tools.js';
import { type ContentPart, filePart, joinParts, otherPart, textOfParts, unreadablePart } from '../parts.js';
import type { WireMessage, WirePart } from './schema.js';

const TEXT_PARTS = new Set(['text', 'input_text', 'output_text', 'refusal']);
const REASONING_PARTS = new Set(['thinking', 'reasoning']);
const IMAGE_PARTS = new Set(['image_url', 'input_image', 'image']);
const FILE_PARTS = new Set(['file', 'input_file']);

function imageOf({ type, image_url: given, ...rest }: WirePart, param: string, isHistory: boolean): GivenImage {
  const { url, ...extras } = typeof given === 'string' ? { url: given } : (Object(given) as Record<string, unknown>);
  const image = { param, isHistory, url: typeof url === 'string' ? url : '' };
  if (type !== 'image_url' && given != null)
    return { ...image, flaw: `a part of the type "${type}" cannot have an image_url` };
  if (typeof url !== 'string') return { ...image, flaw: 'it has no image_url.url' };
  if (typeof given === 'string') return { ...image, liberty: 'its image_url is a bare string' };
  const [extra] = Object.keys({ ...rest, ...extras });
  return extra === undefined ? image : { ...image, liberty: `it has the key "${extra}"` };
}

function readPart(part: WirePart, param: string, isHistory: boolean): ContentPart[] {
  if (IMAGE_PARTS.has(part.type) || part.image_url != null) return [part.text ?? '', imageOf(part, param, isHistory)];
  if (FILE_PARTS.has(part.type)) return [filePart(part.file ?? part, { param, isHistory })];
  if (!TEXT_PARTS.has(part.type)) return [otherPart(part.type, param)];
  const flawed = { ...unreadablePart(`${part.type} part`, `${param}.text`), flaw: 'it has no text' };
  return [part.text ?? part.refusal ?? flawed];
}

function thoughtOf({ thinking, text }: WirePart): string {
  return Array.isArray(thinking) ? thinking.map((each) => each.text ?? '').join('') : (thinking ?? text ?? '');
}

/** `thoughts` is the reasoning of a client that keeps it among an assistant message's parts. */
function contentOf(
  message: WireMessage,
  index: number,
  isHistory: boolean,
): { parts: ContentPart[]; thoughts: string } {
  if (!Array.isArray(message.content)) return { parts: [message.content ?? message.refusal ?? ''], thoughts: '' };
  const parts: ContentPart[] = [];
  let thoughts = '';
  for (const [at, part] of message.content.entries()) {
    if (message.role === 'assistant' && REASONING_PARTS.has(part.type)) thoughts += thoughtOf(part);
    else parts.push(...readPart(part, `messages[${index}].content[${at}]`, isHistory));
  }
  return { parts, thoughts };
}

function callsOf(message: WireMessage, index: number, body: JsonBody): ToolCall[] {
  const argumentsOf = (given: unknown, ...path: (string | number)[]): string => {
    if (given == null || typeof given === 'string') return given ?? '';
    return writeJson(body.exact('messages', index, ...path, 'arguments') ?? null);
  };
  const legacy = message.function_call;
  if (legacy && !message.tool_calls?.length) {
    return [{ name: legacy.name ?? '', arguments: argumentsOf(legacy.arguments, 'function_call') }];
  }
  return (message.tool_calls ?? []).map((call, place) => ({
    id: call.id ?? undefined,
    name: call.custom?.name ?? call.function?.name ?? '',
    arguments: call.custom
      ? customArguments(call.custom.input ?? '')
      : argumentsOf(call.function?.arguments, 'tool_calls', place, 'function'),
  }));
}

export function messagesOf(wire: WireMessage[], body: JsonBody): Message[] {
  const newest = wire.findLastIndex(({ role }) => role === 'assistant' || role === 'user');
  return wire.map((message, index): Message => {
    const { parts, thoughts } = contentOf(message, index, index < newest);
    const name = message.name ?? undefined;
    switch (message.role) {
      case 'assistant': {
        const reasoning = message.reasoning_content || message.reasoning || thoughts;
        return {
          role: 'assistant',
          content: textOfParts(parts),
          name,
          reasoning,
          calls: callsOf(message, index, body),
        };
      }
      case 'tool':
      case 'function':
        return { role: 'tool', ...joinParts(parts), name, callId: message.tool_call_id ?? undefined };
      default:
        return { role: message.role === 'user' ? 'user' : 'system', ...joinParts(parts), name };
    }
  });
}
