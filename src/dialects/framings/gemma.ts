/** Gemma 4 thinks in `<|channel>thought … <channel|>` spans. */
import { token } from '../constraint/rules.js';
import { reasoningBody, visibleBody } from '../parse/bodies.js';
import { trimmed } from '../parse/prose.js';
import { type Framing, reasoningState, visibleRule } from '../parts.js';

const open = '<|channel>';
const close = '<channel|>';
const resultEnd = '<tool_response|>';

export const gemmaFraming: Framing = {
  name: 'Gemma thoughts',
  preambleTag: open,
  style: { reasoning: { ...trimmed, separator: '\n' }, content: trimmed, strays: [] },

  *read(input, { markerOf, preamble, calls, reply }) {
    const opening = markerOf(open);
    const closing = markerOf(close);
    const markers = [opening, closing, markerOf('<|think|>')];
    const visible = visibleBody(calls, reply);
    for (let thinking = reasoningState(preamble, open, close) === 'open'; ; ) {
      if (thinking) {
        const body = reasoningBody(calls, reply);
        const closed = yield* input.copyUntil([closing], body);
        if (!closed) visible.end();
        body.end(!closed);
        reply.reasoning.endMessage();
        if (!closed) return;
      }
      const marker = yield* input.copyUntil(markers, visible);
      if (!marker) return visible.end();
      thinking = marker === opening;
      if (thinking && (yield* input.takes('thought')) && /\w/.test(yield* input.peek())) input.unread('thought');
    }
  },

  grammar(plan) {
    const { rules, markerOf, preamble } = plan;
    const state = reasoningState(preamble, open, close);
    const visible = visibleRule(plan);
    if (state === 'closed') return visible;
    const rest = [rules.textThrough(markerOf(close)), visible];
    return state === 'open' ? rules.add([rest]) : rules.add([[token(markerOf(open)), ...rest], [visible]]);
  },

  reasoningEnd: () => close,

  effortVariables: (effort) => ({ enable_thinking: effort !== 'none' }),

  // The template renders a tool's result only as part of the message that called it.
  spliceStandIn: (marker, calls) =>
    calls.length === 0
      ? { role: 'assistant', content: marker }
      : {
          role: 'assistant',
          content: '',
          tool_calls: calls.map(({ id, name }, index) => ({
            id,
            type: 'function',
            function: { name, arguments: index === calls.length - 1 ? marker : '' },
          })),
        },
  spliceRemnants: (calls) => [calls.length === 0 ? '' : '}<tool_call|>'],

  textBehindResult(rendered) {
    const start = rendered.lastIndexOf(resultEnd);
    const text = rendered.slice(start + resultEnd.length);
    return start < 0 || /<\|turn>|<turn\|>/.test(text) ? undefined : text;
  },
};
