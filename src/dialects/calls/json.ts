/** Calls written as JSON objects: in `<tool_call>` tags (Hermes), or bare (Llama 3). */
import { literal, token } from '../constraint/rules.js';
import type { CallSyntax } from '../parts.js';
import { callRule, readObjects } from './call-object.js';
import { readUntagged } from './untagged.js';

const openTag = '<tool_call>';
const closeTag = '</tool_call>';
const pythonTag = '<|python_tag|>';

/** `listed`: the form of the server's own tool prompt, one list of calls, where an empty list means none. */
export function hermesCalls(listed: boolean): CallSyntax {
  return {
    reader: (tools, markerOf, { responseFormat, parallelToolCalls = true }) => ({
      markers: [markerOf(openTag)],
      *readStart(input, output) {
        // Under a response format, JSON without tags is the answer.
        if ((responseFormat?.type ?? 'text') === 'text') yield* readUntagged(input, tools, output, parallelToolCalls);
      },
      *readBlock(input, marker, output) {
        const start = input.mark();
        yield* input.takeSpace();
        const isList = yield* input.takes('[');
        yield* input.takeSpace();
        const declined = listed && isList && (yield* input.sees(']'));
        const called = yield* readObjects(input, tools, output, ',');
        if (isList) yield* input.takes(']');
        const space = yield* input.takeSpace();
        const closing = markerOf(closeTag);
        const closed = (yield* input.takes(closing)) || (yield* input.endsWithin([closing]));
        if (declined) output.markDeclined();
        if (!called && !declined) output.content.text(marker.text + input.since(start));
        else if (!closed) output.content.text(space || ' ');
      },
    }),

    grammar(plan) {
      const { rules, markerOf, parallel, forced } = plan;
      const opening = markerOf(openTag);
      const call = callRule(plan, 'arguments');
      const gap = rules.add([[], [literal('\n')]]);
      let value = call;
      if (listed) {
        const calls = parallel ? rules.series(call, [rules.oneOf([',', ', ', ',\n'].map(literal))]) : call;
        value = rules.add([[literal('['), gap, calls, gap, literal(']')], ...(forced ? [] : [[literal('[]')]])]);
      }
      const block = rules.add([[gap, value, gap, token(markerOf(closeTag))]]);
      const rule = parallel && !listed ? rules.series(block, [gap, token(opening)]) : block;
      return { all: rules.add([[token(opening), rule]]), exits: [{ marker: opening, rule }] };
    },
  };
}

export const llamaCalls: CallSyntax = {
  reader: (tools, markerOf) => ({
    markers: [],
    *readStart(input, output) {
      yield* input.takes(markerOf(pythonTag));
      const start = input.mark();
      if (!(yield* readObjects(input, tools, output, ';'))) output.content.text(input.since(start));
    },
  }),

  grammar(plan) {
    const { rules, markerOf } = plan;
    const call = callRule(plan, 'parameters');
    const all = rules.add([[call], [token(markerOf(pythonTag)), call]]);
    const text = rules.add([[], [String.raw`[^\x01{< \t\r\n]`, rules.freeText([])]]);
    return { all, exits: [], textOrCalls: rules.oneOf([all, text]) };
  },
};
