/** Streams JSON as the model wrote it. Nothing is validated or repaired; only the end of a value is found. */
import { Input, plain, type Reading } from './input.js';

type Write = (text: string) => void;

const quote = plain('"');
const stringStops = [quote, plain('\\')];

/** The inside of a JSON string. */
export function escaped(text: string): string {
  return JSON.stringify(text).slice(1, -1);
}

export function parseOrUndefined(json: string): unknown {
  try {
    return JSON.parse(json);
  } catch {
    return undefined;
  }
}

function* takeUnicodeEscape(input: Input): Reading<{ source: string; unit: number }> {
  const digits = yield* input.takeWhile(/^[0-9a-fA-F]*/, 4);
  return { source: `\\u${digits}`, unit: digits.length === 4 ? Number.parseInt(digits, 16) : 0 };
}

/** Reads on from a backslash. Escapes of non-ASCII characters become those characters. */
function* copyEscape(input: Input, write: Write): Reading {
  if (!(yield* input.takes('u'))) return write(`\\${yield* input.takeWhile(/^["\\]*/, 1)}`);
  const units = [yield* takeUnicodeEscape(input)];
  if ((units[0]?.unit ?? 0) >> 10 === 0xd800 >> 10 && (yield* input.takes('\\u'))) {
    units.push(yield* takeUnicodeEscape(input));
  }
  const text = String.fromCharCode(...units.map(({ unit }) => unit));
  write(/^[^\p{ASCII}\p{Surrogate}]$/u.test(text) ? text : units.map(({ source }) => source).join(''));
}

/** Reads on from an opening quote. */
function* copyString(input: Input, write: Write): Reading<boolean> {
  write('"');
  const sink = { text: write, control: (spelling: string) => write(escaped(spelling)) };
  for (;;) {
    const stop = yield* input.copyUntil(stringStops, sink);
    if (!stop) return false;
    if (stop === quote) break;
    yield* copyEscape(input, write);
  }
  write('"');
  return true;
}

/** Copies one value. False if the input ends, or a tag or control token comes, before it is complete. */
export function* copyJson(input: Input, write: Write): Reading<boolean> {
  let depth = 0;
  do {
    const next = yield* input.peek();
    if (yield* input.takes(quote)) {
      if (!(yield* copyString(input, write))) return false;
    } else if (next === '{' || next === '[' || (depth > 0 && (next === '}' || next === ']'))) {
      yield* input.takes(next);
      write(next);
      depth += next === '{' || next === '[' ? 1 : -1;
    } else {
      const run = yield* input.takeWhile(depth > 0 ? /^[^"{}[\]<]*/ : /^[^\s,"{}[\]<]*/);
      if (run === '') return false;
      write(run);
    }
  } while (depth > 0);
  return true;
}

/** The text of one value, or undefined if it is incomplete. */
export function* takeJson(input: Input): Reading<string | undefined> {
  let json = '';
  const complete = yield* copyJson(input, (text) => {
    json += text;
  });
  return complete ? json : undefined;
}

/** Valid JSON with its non-ASCII text unescaped, and all else as it was. */
export function unescapedJson(json: string): string {
  let result = json;
  const stage = Input.open(function* (input) {
    result = (yield* takeJson(input)) ?? json;
  });
  stage.text(json);
  stage.end();
  return result;
}
