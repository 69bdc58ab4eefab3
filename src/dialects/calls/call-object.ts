/** A call written as `{"name": …, "arguments": …}`, which several syntaxes share. */

import { asSchema } from '../constraint/facets.js';
import { jsonNotation } from '../constraint/notation.js';
import { literal, type Sequence } from '../constraint/rules.js';
import type { Input, Reading } from '../parse/input.js';
import { copyJson, parseOrUndefined, takeJson } from '../parse/json.js';
import type { CallOutput } from '../parse/reply.js';
import type { CallPlan, Tools } from '../parts.js';

/** Some models write the arguments as a string of JSON, or as null for none. */
function argumentsOf(json: string): string {
  const value = parseOrUndefined(json);
  if (typeof value === 'string' && asSchema(parseOrUndefined(value))) return value;
  return value === null ? '{}' : json;
}

/** Reads one object, which is a call once it has named a declared tool. */
class CallObject {
  called = false;
  private named = false;
  private id: unknown;
  private hasArguments = false;
  private argumentsComplete = false;
  /** What came before the name. */
  private earlyArguments = '';
  private readonly otherMembers: string[] = [];

  constructor(
    private readonly input: Input,
    private readonly tools: Tools,
    private readonly output: CallOutput,
  ) {}

  /** Reads on from the opening brace. False if the object breaks off. */
  *read(): Reading<boolean> {
    const { input, output } = this;
    do {
      yield* input.takeSpace();
      if ((yield* input.peek()) !== '"' || !(yield* this.readMember())) break;
      yield* input.takeSpace();
    } while (yield* input.takes(','));
    const closed = yield* input.takes('}');
    if (!this.called) return closed;
    if (!this.argumentsComplete && !closed && (yield* input.atEnd())) output.markCut();
    else if (!this.hasArguments) output.writeArguments('{}');
    if (typeof this.id === 'string') output.identifyCall(this.id);
    output.content.text(this.otherMembers.join(', '));
    return closed;
  }

  private *readMember(): Reading<boolean> {
    const { input } = this;
    const start = input.mark();
    const key = parseOrUndefined((yield* takeJson(input)) ?? '');
    yield* input.takeSpace();
    if (!(yield* input.takes(':'))) return false;
    yield* input.takeSpace();
    if ((key === 'arguments' || key === 'parameters') && !this.hasArguments) return yield* this.readArguments();
    const value = yield* takeJson(input);
    if (key === 'name' && !this.named) this.takeName(parseOrUndefined(value ?? ''));
    else if (key === 'id') this.id = parseOrUndefined(value ?? '');
    else if (key !== 'type') this.otherMembers.push(input.since(start));
    return value !== undefined;
  }

  private takeName(name: unknown): void {
    this.named = true;
    if (typeof name !== 'string' || !this.tools.has(name)) return;
    this.called = true;
    this.output.startCall(name);
    this.output.writeArguments(this.earlyArguments);
  }

  private *readArguments(): Reading<boolean> {
    const { input } = this;
    const write = (text: string): void => {
      if (this.called) this.output.writeArguments(text);
      else this.earlyArguments += text;
    };
    this.hasArguments = true;
    if ((yield* input.peek()) === '{') this.argumentsComplete = yield* copyJson(input, write);
    else {
      const start = input.mark();
      const json = yield* takeJson(input);
      write(json === undefined ? input.since(start) : argumentsOf(json));
      this.argumentsComplete = json !== undefined;
    }
    return this.argumentsComplete;
  }
}

/** Reads objects for as long as a separator follows. Those that are no calls become text, unless none is a call. */
export function* readObjects(input: Input, tools: Tools, output: CallOutput, separator: string): Reading<boolean> {
  const others: string[] = [];
  let called = false;
  do {
    yield* input.takeSpace();
    const start = input.mark();
    if (!(yield* input.takes('{'))) break;
    const object = new CallObject(input, tools, output);
    const closed = yield* object.read();
    if (object.called) called = true;
    else others.push(input.since(start));
    if (!closed) break;
    yield* input.takeSpace();
  } while (yield* input.takes(separator));
  if (called) output.content.text(others.join(`${separator} `));
  return called;
}

/** `lastMembers` go between the arguments and the closing brace. */
export function callRule({ rules, tools }: CallPlan, argumentsKey: string, lastMembers: Sequence = []): string {
  const space = rules.add([[], [literal(' ')]]);
  const named = tools(jsonNotation).map(({ name, arguments: rule }) => [
    literal(`${JSON.stringify(name)},`),
    space,
    literal(`"${argumentsKey}":`),
    space,
    rule,
  ]);
  return rules.add([[literal('{"name":'), space, rules.add(named), ...lastMembers, literal('}')]]);
}
