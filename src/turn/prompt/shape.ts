import type { Dialect, PastCall, ToolPrompt } from '../../dialects/contract.js';
import type { AssistantMessage, ToolCall, ToolResult } from '../conversation.js';
import { type JsonObject, jsonObject, readValidJson, tryReadJson, writeJson } from '../json.js';
import { alternate } from './alternation.js';
import { type Entry, joinTexts, resultsFrom } from './entries.js';
import { shortenIds } from './shorten-ids.js';
import type { SplicePoint } from './splice.js';
import { callStandIn } from './stand-ins.js';
import type { TemplateTraits } from './traits.js';

export interface Shaping {
  traits: TemplateTraits;
  dialect: Dialect;
  /** Writes calls and results as text, for the places where the template cannot. */
  toolText: ToolPrompt;
  instructions: string | undefined;
}

/** Templates want a mapping, so broken arguments become one member's text. */
function argumentsOf(call: ToolCall): JsonObject {
  if (call.arguments.trim() === '') return new Map();
  const value = tryReadJson(call.arguments);
  return value instanceof Map ? value : jsonObject({ raw_arguments: call.arguments });
}

function pastCalls(message: AssistantMessage): PastCall[] {
  return message.calls.map((call) => ({ id: call.id ?? '', name: call.name, arguments: writeJson(argumentsOf(call)) }));
}

/** The generated ids hold a spliced turn's arguments, so they are not read again. */
function standInCalls(message: AssistantMessage): PastCall[] {
  return message.calls.map((call) => ({ id: call.id ?? '', name: call.name, arguments: '{}' }));
}

/** A result is named after the call with its id. Where either lacks an id, the call in its position counts. */
function nameResults(entries: Entry[]): Entry[] {
  const names = new Map<string | undefined, string>();
  let calls: ToolCall[] = [];
  let position = 0;
  return entries.map((entry) => {
    if (entry.role === 'assistant') {
      [calls, position] = [entry.calls, 0];
      for (const call of calls) if (call.id !== undefined) names.set(call.id, call.name);
    }
    if (entry.role !== 'tool') return entry;
    const call = calls[position++];
    const inPosition = entry.callId && call?.id ? undefined : call?.name;
    return { ...entry, name: entry.name || (names.get(entry.callId) ?? inPosition ?? entry.callId ?? 'tool') };
  });
}

function placeSystemText(entries: Entry[], { traits, instructions }: Shaping): Entry[] {
  const firstOther = entries.findIndex((entry) => entry.role !== 'system');
  const leading = entries.slice(0, firstOther < 0 ? entries.length : firstOther);
  const rest = entries.slice(leading.length).map((entry): Entry => {
    // As user text it stays where it stands, which keeps the cached prefix.
    return entry.role === 'system' && !traits.takesLateSystem ? { ...entry, role: 'user' } : entry;
  });
  if (leading.length === 0 && !instructions) return rest;
  const content = joinTexts(...leading.map((entry) => entry.content), instructions ?? '');
  return [{ role: traits.takesSystem ? 'system' : 'user', content, name: leading[0]?.name, index: 0 }, ...rest];
}

function writeToolsAsText(entries: Entry[], { traits, dialect, toolText }: Shaping): Entry[] {
  const showsCalls = !traits.ignoresTools && !traits.dropsCalls;
  const writeCalls = traits.ignoresTools ? toolText.calls : dialect.withCallsAsText;
  const shaped: Entry[] = [];
  for (let at = 0; at < entries.length; at++) {
    const [previous, entry] = [entries[at - 1], entries[at] as Entry];
    if (entry.role === 'assistant' && entry.calls.length > 0 && !showsCalls) {
      const content = entry.marker ? '' : writeCalls(entry.content, pastCalls(entry));
      shaped.push({ ...entry, content, calls: [] });
    } else if (entry.role === 'tool') {
      const results = resultsFrom(entries, at);
      const followsCall = showsCalls && previous?.role === 'assistant' && previous.calls.length > 0;
      if (traits.ignoresTools || !(followsCall || traits.takesLoneResult)) {
        const content = toolText.results(results.map((result) => ({ name: result.name ?? '', text: result.content })));
        shaped.push({ role: 'user', content, index: entry.index });
      } else shaped.push(...results);
      at += results.length - 1;
    } else shaped.push(entry);
  }
  return shaped;
}

/** Turns parallel calls into a series: each call, then its result. */
function separateCalls(entries: Entry[]): Entry[] {
  const shaped: Entry[] = [];
  for (let at = 0; at < entries.length; at++) {
    const entry = entries[at] as Entry;
    if (entry.role !== 'assistant' || entry.calls.length < 2 || entry.marker) {
      shaped.push(entry);
      continue;
    }
    const results = resultsFrom(entries, at + 1);
    at += results.length;
    for (const [place, call] of entry.calls.entries()) {
      shaped.push({ ...entry, ...(place > 0 && { content: '', reasoning: '' }), calls: [call] });
      const answer = results.findIndex((result) => result.callId === undefined || result.callId === call.id);
      if (answer >= 0) shaped.push(...results.splice(answer, 1));
    }
    shaped.push(...results);
  }
  return shaped;
}

/** Sorts each run of results as their calls are sorted. A result of no known call goes last. */
function orderResults(entries: Entry[]): Entry[] {
  const shaped: Entry[] = [];
  for (let at = 0; at < entries.length; at++) {
    const entry = entries[at] as Entry;
    shaped.push(entry);
    if (entry.role !== 'assistant') continue;
    const results = resultsFrom(entries, at + 1);
    at += results.length;
    const places = new Map(entry.calls.map((call, place) => [call.id, place]));
    const placeOf = ({ callId }: ToolResult): number => places.get(callId) ?? entry.calls.length;
    // Without ids the client's order is all that pairs a result with its call.
    const isLabelled = results.every(({ callId }) => callId !== undefined);
    shaped.push(...(isLabelled ? results.sort((a, b) => placeOf(a) - placeOf(b)) : results));
  }
  return shaped;
}

function isEmptyReply(entry: Entry): boolean {
  return entry.role === 'assistant' && entry.content === '' && entry.calls.length === 0 && !entry.marker;
}

/** Puts messages as clients send them into a form that the template accepts, and drops no instruction. */
export function shapeMessages(entries: Entry[], shaping: Shaping): Entry[] {
  const { traits, dialect } = shaping;
  let shaped = writeToolsAsText(placeSystemText(nameResults(entries), shaping), shaping);
  if (dialect.oneCallPerMessage || traits.showsOneCall) shaped = separateCalls(shaped);
  if (dialect.resultsInCallOrder) shaped = orderResults(shaped);
  if (traits.needsShortIds) shaped = shortenIds(shaped);
  if (!traits.takesEmptyReply) shaped = shaped.filter((entry) => !isEmptyReply(entry));
  if (traits.needsUser && !shaped.some((entry) => entry.role === 'user')) {
    shaped.splice(shaped[0]?.role === 'system' ? 1 : 0, 0, { role: 'user', content: '', index: 0 });
  }
  return traits.alternates ? alternate(shaped, traits.standInFrames !== undefined) : shaped;
}

const asJson = (fields: Record<string, unknown>): JsonObject => readValidJson(JSON.stringify(fields)) as JsonObject;

/** What the template writes around the marker of a spliced message, although the generated ids cover it. */
export function coveredText(message: AssistantMessage, { traits, dialect }: Shaping): SplicePoint['covered'] {
  const frame = message.calls.length > 0 ? traits.standInFrames?.call : undefined;
  if (frame) return { before: frame.before, after: [frame.after] };
  return { before: '', after: dialect.spliceRemnants(standInCalls(message)) };
}

export function templateFields(entry: Entry, { traits, dialect }: Shaping): JsonObject {
  const { role, content, name } = entry;
  if (entry.role === 'tool') return jsonObject({ role, tool_call_id: entry.callId, name, content });
  if (entry.role !== 'assistant') return jsonObject({ role, content, name });
  const hasCalls = entry.calls.length > 0;
  if (entry.marker && hasCalls && traits.standInFrames) return callStandIn(entry.marker);
  if (entry.marker) return asJson(dialect.spliceStandIn(entry.marker, standInCalls(entry)));
  const calls = entry.calls.map((call) =>
    jsonObject({
      id: call.id,
      type: 'function',
      function: jsonObject({
        name: call.name,
        arguments: traits.needsTextArguments ? writeJson(argumentsOf(call)) : argumentsOf(call),
      }),
    }),
  );
  const reasoning = entry.reasoning ? dialect.reasoningFields({ reasoning: entry.reasoning, content, hasCalls }) : {};
  return jsonObject({
    role,
    content,
    name,
    ...Object.fromEntries(asJson(reasoning)),
    tool_calls: hasCalls ? calls : undefined,
  });
}
