/** Mistral's calls, each of which starts at `[TOOL_CALLS]`. Nothing closes them but the end of the turn. */
import { jsonNotation } from '../constraint/notation.js';
import { literal, type Rules, token } from '../constraint/rules.js';
import type { Input, Marker, MarkerOf, Reading } from '../parse/input.js';
import { copyJson } from '../parse/json.js';
import type { CallOutput } from '../parse/reply.js';
import type { CallPlan, CallSyntax, Tools } from '../parts.js';
import { SHORT_ID_LENGTH } from '../short-ids.js';
import { callRule, readObjects } from './call-object.js';

interface Tags {
  calls: Marker;
  id: Marker;
  arguments: Marker;
}

function tagsOf(markerOf: MarkerOf): Tags {
  return { calls: markerOf('[TOOL_CALLS]'), id: markerOf('[CALL_ID]'), arguments: markerOf('[ARGS]') };
}

function* takeWord(input: Input): Reading<string> {
  const word = yield* input.takeWhile(/^[^\s[{]*/);
  yield* input.takeSpace();
  return word;
}

/** Reads `NAME[ARGS]{…}` or `NAME[CALL_ID]ID[ARGS]{…}`. False if it is no call. */
function* readNamedCall(input: Input, tags: Tags, tools: Tools, output: CallOutput): Reading<boolean> {
  const name = yield* takeWord(input);
  if (!tools.has(name)) return false;
  const id = (yield* input.takes(tags.id)) ? yield* takeWord(input) : undefined;
  const hasArguments = (yield* input.takes(tags.arguments)) || (yield* input.sees('{'));
  // Without a tag or a brace behind it, the name may be the start of a longer one, or a word of prose.
  if (!hasArguments && (id === undefined || !(yield* input.endsWithin([tags.arguments])))) return false;
  output.startCall(name, id);
  yield* input.takeSpace();
  if (yield* input.sees(tags.calls)) output.writeArguments('{}');
  else {
    const complete = yield* copyJson(input, (text) => output.writeArguments(text));
    if (!complete && (yield* input.atEnd())) output.markCut();
  }
  return true;
}

/** Reads on from the bracket of `[{"name": …, "arguments": …, "id": …}, …]`. False if it holds no call. */
function* readList(input: Input, tools: Tools, output: CallOutput): Reading<boolean> {
  const called = yield* readObjects(input, tools, output, ',');
  yield* input.takes(']');
  return called;
}

function idRule(rules: Rules): string {
  return rules.repeat(rules.add([['[A-Za-z0-9]']]), SHORT_ID_LENGTH, SHORT_ID_LENGTH);
}

function namedCallsRule({ rules, markerOf, parallel, tools }: CallPlan, hasIds: boolean): string {
  const tags = tagsOf(markerOf);
  const afterName = [...(hasIds ? [token(tags.id), idRule(rules)] : []), token(tags.arguments)];
  const call = rules.add(tools(jsonNotation).map((tool) => [literal(tool.name), ...afterName, tool.arguments]));
  return parallel ? rules.series(call, [token(tags.calls)]) : call;
}

function listRule(plan: CallPlan): string {
  const { rules, parallel } = plan;
  const space = rules.add([[], [literal(' ')]]);
  const id = rules.add([[], [literal(','), space, literal('"id":'), space, literal('"'), idRule(rules), literal('"')]]);
  const call = callRule(plan, 'arguments', [id]);
  return rules.add([[space, literal('['), parallel ? rules.series(call, [literal(','), space]) : call, literal(']')]]);
}

/** All three forms are read. A grammar asks for the one that `template` writes, which the model was trained on. */
export function mistralCalls(template: string): CallSyntax {
  const isListed = template.includes('[TOOL_CALLS]') && !template.includes('[ARGS]');
  return {
    reader(tools, markerOf) {
      const tags = tagsOf(markerOf);
      return {
        markers: [tags.calls],
        *readBlock(input, marker, output) {
          const start = input.mark();
          yield* input.takeSpace();
          const isList = !(yield* input.sees(tags.calls)) && (yield* input.takes('['));
          const called = yield* isList ? readList(input, tools, output) : readNamedCall(input, tags, tools, output);
          if (!called) output.content.text(marker.text + input.since(start));
        },
      };
    },

    grammar(plan) {
      const marker = tagsOf(plan.markerOf).calls;
      const rule = isListed ? listRule(plan) : namedCallsRule(plan, template.includes('[CALL_ID]'));
      return { all: plan.rules.add([[token(marker), rule]]), exits: [{ marker, rule }] };
    },
  };
}
