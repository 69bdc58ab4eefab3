import { createHash } from 'node:crypto';
import type { AssistantMessage, Tool, ToolCall } from '../conversation.js';
import { canonicalJson, type Json, jsonAt, tryReadJson } from '../json.js';

/** Of a reply as the client got it. Stored responses hold these, so a change here costs them their splices. */
export interface ReplyDigest {
  visible: string;
  reasoning: string;
  /** For each call. */
  argumentNames: string[][];
}

const digest = (text: string): string => createHash('sha256').update(text).digest('base64');

const argumentsOf = (call: ToolCall): Json | undefined => tryReadJson(call.arguments.trim() || '{}');

function visibleDigest({ content, calls }: AssistantMessage, values: (Json | undefined)[]): string {
  const written = calls.map((call, at) => {
    const value = values[at];
    return [call.name, value === undefined ? call.arguments : canonicalJson(value)];
  });
  return digest(JSON.stringify([content, written]));
}

export function digestReply(reply: AssistantMessage): ReplyDigest {
  const values = reply.calls.map(argumentsOf);
  const argumentNames = values.map((value) => (value instanceof Map ? [...value.keys()] : []));
  return { visible: visibleDigest(reply, values), reasoning: digest(reply.reasoning), argumentNames };
}

/** Some clients send a call back with the defaults of its schema filled in. */
function withoutAddedDefaults(call: ToolCall, writtenNames: string[], tools: Tool[]): Json | undefined {
  const value = argumentsOf(call);
  if (!(value instanceof Map) || value.size === writtenNames.length) return value;
  const properties = jsonAt(
    tools.find((tool) => tool.name === call.name)?.declaration,
    'function',
    'parameters',
    'properties',
  );
  const written = new Set(writtenNames);
  for (const [name, member] of value) {
    const standard = written.has(name) ? undefined : jsonAt(properties, name, 'default');
    if (standard !== undefined && canonicalJson(standard) === canonicalJson(member)) value.delete(name);
  }
  return value;
}

/** Reasoning may be left out. */
export function isSameReply(record: ReplyDigest, message: AssistantMessage, tools: Tool[]): boolean {
  if (message.reasoning !== '' && digest(message.reasoning) !== record.reasoning) return false;
  const values = message.calls.map((call, at) => withoutAddedDefaults(call, record.argumentNames[at] ?? [], tools));
  return visibleDigest(message, values) === record.visible;
}
