/** gpt-oss writes a series of messages on channels. A message addressed to a function is a call. */
import { jsonNotation } from '../constraint/notation.js';
import { literal, token } from '../constraint/rules.js';
import { noCalls, reasoningBody, visibleBody } from '../parse/bodies.js';
import { Input, type MarkerOf, type Reading, type Stage, spelled } from '../parse/input.js';
import { copyJson } from '../parse/json.js';
import { Prose } from '../parse/prose.js';
import type { Reply } from '../parse/reply.js';
import { type CallSyntax, type Framing, type ReadContext, visibleRule } from '../parts.js';
import { messageStyle } from './muse.js';

const functionPrefix = 'functions.';
/** The recipients that are no tools. */
const readers = ['user', 'assistant', 'all'];

interface Header {
  channel?: string;
  recipient?: string;
}

function tagsOf(markerOf: MarkerOf) {
  return {
    start: markerOf('<|start|>'),
    channel: markerOf('<|channel|>'),
    constrain: markerOf('<|constrain|>'),
    message: markerOf('<|message|>'),
    end: markerOf('<|end|>'),
    stops: [markerOf('<|call|>'), markerOf('<|return|>')],
  };
}

/**
 * Reads on from `<|start|>assistant`, or from `<|channel|>`. What turns out to be no header is put back, and is
 * visible text.
 */
function* readHeader(input: Input, markerOf: MarkerOf, atChannel: boolean): Reading<Header> {
  const tags = tagsOf(markerOf);
  const header: Header = {};
  let text = '';
  function* word(): Reading<string> {
    const taken = yield* input.takeWhile(/^[^\s<]*/);
    text += taken;
    return taken;
  }
  if (atChannel) header.channel = yield* word();
  for (let hasType = false; ; ) {
    text += yield* input.takeSpace();
    if (yield* input.takes(tags.message)) return header;
    if (yield* input.takes(tags.channel)) header.channel = yield* word();
    else if (yield* input.takes(tags.constrain)) yield* word();
    else if (yield* input.takes('to=')) {
      text += 'to=';
      header.recipient = yield* word();
    } else if (yield* input.atEnd()) return header;
    else if (header.channel !== undefined && !hasType && (yield* word()) !== '') hasType = true;
    else break;
  }
  input.unread(text);
  return {};
}

function callBody(name: string, reply: Reply): Stage {
  reply.startCall(name);
  return Input.open(function* (input) {
    yield* input.takeSpace();
    const complete = yield* copyJson(input, (text) => reply.writeArguments(text));
    if (!complete && (yield* input.atEnd())) reply.markCut();
    const rest = new Prose({ hold: /\s/ }, (text) => reply.writeArguments(text));
    yield* input.copyUntil(
      [],
      spelled((text) => rest.write(text)),
    );
  });
}

function openBody({ channel, recipient }: Header, { calls, reply, addressable }: ReadContext) {
  const names = recipient?.startsWith(functionPrefix)
    ? [recipient.slice(functionPrefix.length), recipient]
    : [recipient];
  const name = names.find((each) => each !== undefined && addressable?.has(each));
  if (name !== undefined) return callBody(name, reply);
  const isForTool = !!recipient && !readers.includes(recipient);
  if (isForTool && addressable) {
    // The client cannot run this tool, and its input is no answer.
    reply.reasoning.write(`to=${recipient} `);
    return reasoningBody(calls, reply);
  }
  if (channel === 'analysis' && !isForTool) return reasoningBody(calls, reply);
  reply.phase = channel === 'final' || channel === 'commentary' ? channel : undefined;
  return visibleBody(calls, reply);
}

/** The framing reads these calls, since the name is in the header. */
export const harmonyCalls: CallSyntax = {
  reader: () => noCalls,
  grammar: ({ rules, tools }) => ({
    all: rules.add([]),
    exits: [],
    each: tools(jsonNotation).map(({ name, arguments: rule }) => ({ name: functionPrefix + name, rule })),
  }),
};

export const harmonyFraming: Framing = {
  name: 'Harmony channels',
  style: messageStyle,

  *read(input, context) {
    const { markerOf, reply } = context;
    const tags = tagsOf(markerOf);
    const markers = [tags.start, tags.channel, tags.end, ...tags.stops];
    for (let atChannel = false; ; ) {
      const body: { end(lastOfTurn: boolean): void } & Omit<Stage, 'end'> = openBody(
        yield* readHeader(input, markerOf, atChannel),
        context,
      );
      const marker = yield* input.copyUntil(markers, body);
      body.end(!marker);
      reply.reasoning.endMessage();
      reply.visible.endMessage();
      if (!marker) return;
      atChannel = marker === tags.channel;
      if (marker === tags.start) yield* input.takes('assistant');
    }
  },

  grammar(plan) {
    const { rules, markerOf, calls, free } = plan;
    const tags = tagsOf(markerOf);
    const channel = (name: string) => [token(tags.channel), literal(name)];
    const message = token(tags.message);
    const next = [token(tags.start), literal('assistant')];
    const constrainJson = [token(tags.constrain), literal('json')];
    const contentType = rules.add([[], [literal(' json')], constrainJson, [literal(' '), ...constrainJson]]);
    const call = rules.add(
      (calls?.each ?? []).flatMap(({ name, rule }) => [
        [...channel('commentary'), literal(` to=${name}`), contentType, message, rule],
        [literal(` to=${name}`), ...channel('commentary'), contentType, message, rule],
      ]),
    );
    return rules.recursive((turn) => [
      [...channel('analysis'), message, rules.textThrough(tags.end), ...next, turn],
      [...channel('final'), contentType, message, visibleRule(plan)],
      [call],
      // A note to the user would become part of the content, which a response format leaves no room for.
      ...(free ? [[...channel('commentary'), message, rules.textThrough(tags.end), ...next, turn]] : []),
    ]);
  },

  reasoningEnd: (toAnswer) => `<|end|><|start|>assistant${toAnswer ? '<|channel|>final<|message|>' : ''}`,

  effortVariables: (effort) => ({
    reasoning_effort: { none: 'low', minimal: 'low', low: 'low', medium: 'medium', high: 'high', xhigh: 'high' }[
      effort
    ],
  }),

  // The templates show only the reasoning of a call, and throw if it has content too. Unsloth's moves an answer that
  // has reasoning to the analysis channel.
  reasoningFields: ({ reasoning, content, hasCalls }): Record<string, string> =>
    hasCalls && content === '' ? { thinking: reasoning } : {},

  // The template takes a result's name from the call before it, and closes only calls with <|call|>.
  spliceStandIn(marker, calls) {
    const call = calls.at(-1);
    if (!call) return { role: 'assistant', content: marker };
    const standIn = { id: call.id, type: 'function', function: { name: call.name, arguments: marker } };
    return { role: 'assistant', content: '', tool_calls: [standIn] };
  },
  // OpenAI's template writes a string of arguments as JSON, in quotes, and Unsloth's as it is.
  spliceRemnants: (calls) => (calls.length === 0 ? [''] : ['"', '']),
};
