/** Output that is all visible, and output that may start with reasoning between two tags. */

import { token } from '../constraint/rules.js';
import { reasoningBody, visibleBody } from '../parse/bodies.js';
import type { Input, Reading } from '../parse/input.js';
import type { ReplyStyle } from '../parse/reply.js';
import { type Framing, type ReadContext, reasoningState, visibleRule } from '../parts.js';

const leadingNewlines = /^\n+/;
const paddedStyle: ReplyStyle = {
  reasoning: { lead: leadingNewlines, hold: /\n/ },
  content: { lead: leadingNewlines, keepsEnd: true },
  padding: leadingNewlines,
  strays: [],
};

function* readVisible(input: Input, { calls, reply }: ReadContext): Reading {
  const body = visibleBody(calls, reply);
  yield* input.copyUntil([], body);
  body.end();
}

export const plainFraming: Framing = {
  name: 'no reasoning',
  style: { reasoning: {}, content: { keepsEnd: true }, strays: [] },
  read: readVisible,
  grammar: (plan) => visibleRule(plan),
  reasoningEnd: () => '',
  effortVariables: () => ({}),
};

export const spacedFraming: Framing = {
  ...plainFraming,
  style: { ...plainFraming.style, content: { lead: /^ +/, keepsEnd: true } },
};

interface ReasoningTags {
  open: string;
  close: string;
  /** The template puts newlines around the reasoning, so they are no part of the reply. */
  padded: boolean;
}

export function taggedReasoning({ open, close, padded }: ReasoningTags): Omit<Framing, 'name' | 'effortVariables'> {
  return {
    preambleTag: open,
    style: padded ? paddedStyle : plainFraming.style,
    reasoningEnd: () => (padded ? `\n${close}\n\n` : close),

    *read(input, context) {
      const { markerOf, preamble, calls, reply } = context;
      const state = reasoningState(preamble, open, close);
      if (state !== 'closed') {
        const space = yield* input.takeSpace();
        const opened = yield* input.takes(markerOf(open));
        if (!opened) input.unread(space);
        if (opened || state === 'open') {
          const body = reasoningBody(calls, reply);
          const closed = yield* input.copyUntil([markerOf(close)], body);
          body.end(!closed);
        }
      }
      yield* readVisible(input, context);
    },

    grammar(plan) {
      const { rules, markerOf, preamble } = plan;
      const state = reasoningState(preamble, open, close);
      const visible = visibleRule(plan);
      if (state === 'closed') return visible;
      const rest = [rules.textThrough(markerOf(close)), ...(padded ? [rules.lineBreaks()] : []), visible];
      return state === 'open' ? rules.add([rest]) : rules.add([[token(markerOf(open)), ...rest], [visible]]);
    },
  };
}

export const thinkFraming: Framing = {
  name: 'think tags',
  ...taggedReasoning({ open: '<think>', close: '</think>', padded: true }),
  effortVariables: (effort) => ({
    enable_thinking: effort !== 'none',
    ...(effort !== 'none' && { reasoning_effort: effort }),
  }),
};

/**
 * For a model whose vocabulary has the tags, although its template knows nothing of thinking. Where a grammar rules out
 * the model's prose, it would take the opening tag as the way back to it, and never close it.
 */
export const unaskedThinkFraming: Framing = {
  ...thinkFraming,
  grammar: (plan) => (plan.free ? thinkFraming.grammar(plan) : visibleRule(plan)),
  effortVariables: () => ({}),
};
