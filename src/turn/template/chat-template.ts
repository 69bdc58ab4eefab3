import { Environment } from '@huggingface/jinja';
import type { JsonObject } from '../json.js';
import { ChatInterpreter } from './interpreter.js';
import { controlEscaper, messageMark } from './marks.js';
import { parseTemplate } from './syntax.js';
import {
  ArrayValue,
  FloatValue,
  IntegerValue,
  itemsOf,
  mappingOf,
  ObjectValue,
  pythonFunction,
  toValue,
  type Value,
} from './values.js';

export interface TemplateTokens {
  bos: string;
  eos: string;
  /** Spellings that only the template may turn into tokens. */
  control: string[];
}

export interface RenderInput {
  /** `index` is the message's place in the request. With it, the output marks where the message starts. */
  messages: { fields: JsonObject; index?: number }[];
  tools?: JsonObject[];
  variables?: JsonObject;
  generationPrompt: boolean;
  /** In milliseconds since 1970, for `strftime_now`. */
  date?: number;
  maxSteps?: number;
}

/** The limit of Jinja's own sandbox, in which transformers renders. */
const MAX_RANGE = 100_000;
const MONTHS = 'January February March April May June July August September October November December'.split(' ');
const DAYS = 'Sunday Monday Tuesday Wednesday Thursday Friday Saturday'.split(' ');

const numberValue = (number: number): Value => new (Number.isInteger(number) ? IntegerValue : FloatValue)(number);

/** A loop over `range` may run for each message, so the numbers' values are made once and shared. */
function rangeFunction(spend: (steps: number) => void): Value {
  const shared: Value[] = [];
  return pythonFunction(({ args }) => {
    const [first = Number.NaN, second, step = 1] = args.map(({ value }) => value as number | undefined);
    const [start, stop] = second === undefined ? [0, first] : [first, second];
    const length = Math.max(0, Math.ceil((stop - start) / step));
    if (!(length <= MAX_RANGE)) throw new Error(`it asks for a range of more than ${MAX_RANGE} numbers`);
    spend(length);
    const lowest = step > 0 ? start : start - length + 1;
    if (Math.abs(step) !== 1 || !Number.isInteger(lowest) || lowest < 0 || lowest > MAX_RANGE) {
      return new ArrayValue(Array.from({ length }, (_, index) => numberValue(start + index * step)));
    }
    while (shared.length < lowest + length) shared.push(new IntegerValue(shared.length));
    const numbers = shared.slice(lowest, lowest + length);
    return new ArrayValue(step > 0 ? numbers : numbers.reverse());
  });
}

function strftime(date: Date, format: string): string {
  const [month, day] = [MONTHS[date.getMonth()], DAYS[date.getDay()]];
  const fields: Record<string, string | number | undefined> = {
    Y: date.getFullYear(),
    y: date.getFullYear() % 100,
    m: date.getMonth() + 1,
    d: date.getDate(),
    H: date.getHours(),
    M: date.getMinutes(),
    S: date.getSeconds(),
    B: month,
    b: month?.slice(0, 3),
    A: day,
    a: day?.slice(0, 3),
    '%': '%',
  };
  return format.replace(/%(-?)(.)/g, (directive, unpadded, letter) => {
    const field = fields[letter] ?? directive;
    return typeof field === 'number' && !unpadded ? String(field).padStart(2, '0') : String(field);
  });
}

const dict = pythonFunction(({ args: [source], named }) => {
  const pairs = (items: Value[]): [unknown, Value][] =>
    items.map(itemsOf).map(([key, member]) => [key?.value, member as Value]);
  return new ObjectValue(new Map([...(source ? (mappingOf(source) ?? pairs(itemsOf(source))) : []), ...named]));
});

/** Renders as transformers does, but for the marks of `marks.ts`. Only the thread around it bounds time and memory. */
export class ChatTemplate {
  private readonly interpreter: ChatInterpreter;
  private readonly escapeText: (text: string) => string;

  constructor(
    source: string,
    private readonly tokens: TemplateTokens,
    /** The value of `tools` in a request that has none. */
    private readonly noTools: null | [] = null,
  ) {
    this.interpreter = new ChatInterpreter(parseTemplate(source));
    this.escapeText = controlEscaper(tokens.control);
  }

  render(input: RenderInput): string {
    const globals = new Environment();
    const builtIns = {
      true: true,
      false: false,
      none: null,
      True: true,
      False: false,
      None: null,
      bos_token: this.tokens.bos,
      eos_token: this.tokens.eos,
      add_generation_prompt: input.generationPrompt,
      strftime_now: (format: string) => strftime(new Date(input.date ?? Date.now()), format),
      raise_exception: (message: string) => {
        throw new Error(message);
      },
    };
    for (const [name, value] of Object.entries(builtIns)) globals.set(name, value);

    const variables = globals.variables as Map<string, Value>;
    const messages = toValue(
      input.messages.map(({ fields }) => fields),
      this.escapeText,
    );
    variables.set(
      'range',
      rangeFunction((steps) => this.interpreter.spend(steps)),
    );
    variables.set('messages', messages);
    variables.set('tools', toValue(input.tools ?? this.noTools, this.escapeText));
    for (const [name, value] of input.variables ?? []) {
      if (!variables.has(name)) variables.set(name, toValue(value, this.escapeText));
    }
    if (!variables.has('dict')) variables.set('dict', dict);

    const marks = new Map<Value, string>();
    for (const [place, message] of (messages.value as Value[]).entries()) {
      const index = input.messages[place]?.index;
      if (index !== undefined) marks.set(message, messageMark(index));
    }
    return this.interpreter.render(globals, marks, input.maxSteps ?? Number.POSITIVE_INFINITY);
  }
}
