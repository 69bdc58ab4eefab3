/** Qwen2.5-Coder often leaves the tags out, and writes its calls as the whole reply, bare or in code fences. */

import { asSchema } from '../constraint/facets.js';
import { Input, type Reading } from '../parse/input.js';
import { parseOrUndefined, takeJson } from '../parse/json.js';
import type { CallOutput } from '../parse/reply.js';
import type { Tools } from '../parts.js';
import { readObjects } from './call-object.js';

const fence = '```';

function run(text: string, read: (input: Input) => Reading): void {
  const stage = Input.open(function* (input) {
    yield* read(input);
    yield* input.takeWhile(/^.*/s);
  });
  stage.text(text);
  stage.end();
}

function isCall(json: string, tools: Tools): boolean {
  const { name, arguments: args, ...others } = asSchema(parseOrUndefined(json)) ?? {};
  const given = typeof args === 'string' ? parseOrUndefined(args) : args;
  return typeof name === 'string' && tools.has(name) && !!asSchema(given) && Object.keys(others).length === 0;
}

/** The objects of a reply that has only calls, and the fences, brackets and commas around them. */
function callsIn(reply: string, tools: Tools): string[] {
  let calls: string[] = [];
  run(reply, function* (input) {
    const found: string[] = [];
    for (;;) {
      yield* input.takeWhile(/^[\s[\],]*/);
      if (yield* input.atEnd()) break;
      if (yield* input.takes(fence)) {
        yield* input.takeWhile(/^\w*/);
        continue;
      }
      const json = yield* takeJson(input);
      if (json === undefined || !isCall(json, tools)) return;
      found.push(json);
    }
    calls = found;
  });
  return calls;
}

/** Takes text for as long as it may be a call, so that other code and other JSON stream from their first words. */
function* takeCandidate(input: Input, tools: Tools): Reading<{ text: string; isWhole: boolean }> {
  let text = '';
  function* takes(piece: string): Reading<boolean> {
    text += yield* input.takeSpace();
    const isThere = yield* input.takes(piece);
    if (isThere) text += piece;
    return isThere;
  }
  function* takesName(): Reading<boolean> {
    if (!(yield* takes('"name"')) || !(yield* takes(':'))) return false;
    for (const name of tools.keys()) if (yield* takes(JSON.stringify(name))) return true;
    return false;
  }
  if (yield* takes(fence)) text += yield* input.takeWhile(/^\w*/);
  yield* takes('[');
  if (!(yield* takes('{')) || !((yield* takes('"arguments"')) || (yield* takesName()))) return { text, isWhole: false };
  text += yield* input.takeWhile(/^.*/s);
  return { text, isWhole: yield* input.atEnd() };
}

/** Reads the whole reply if it is calls, and else nothing. No grammar covers these calls, so none is of a strict tool. */
export function* readUntagged(input: Input, declared: Tools, output: CallOutput, parallel: boolean): Reading {
  const tools = new Map([...declared].filter(([, tool]) => !tool.strict));
  const { text, isWhole } = yield* takeCandidate(input, tools);
  const calls = isWhole ? callsIn(text, tools) : [];
  if (calls.length === 0 || (calls.length > 1 && !parallel)) return input.unread(text);
  run(calls.join(), function* (objects) {
    yield* readObjects(objects, tools, output, ',');
  });
}
