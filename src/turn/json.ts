/**
 * JSON as it was written. `JSON.parse` turns 1.0 into 1, rounds long integers and moves keys such as "2" to the
 * front, and a prompt made from its result would differ from what the model wrote.
 */
export type Json = null | boolean | string | JsonNumber | Json[] | JsonObject;
export type JsonObject = Map<string, Json>;
export interface JsonNumber {
  spelling: string;
}

const QUOTE = 0x22;
const BACKSLASH = 0x5c;
const SCALAR_END = /[\s,\]}]|$/g;

/** The index after the closing quote of the string that opens at `start`, or the text's end. */
function stringEnd(text: string, start: number): number {
  for (let quote = text.indexOf('"', start + 1); quote >= 0; quote = text.indexOf('"', quote + 1)) {
    let slashes = 0;
    while (text.charCodeAt(quote - 1 - slashes) === BACKSLASH) slashes++;
    if (slashes % 2 === 0) return quote + 1;
  }
  return text.length;
}

export interface JsonSize {
  depth: number;
  values: number;
}

/** Measures text that need not be valid, before anything is built from it. It stops as soon as it is past `most`. */
export function measureJson(text: string, most: JsonSize = { depth: Infinity, values: Infinity }): JsonSize {
  let [depth, deepest, values] = [0, 0, 1];
  for (let at = 0; at < text.length && deepest <= most.depth && values <= most.values; at++) {
    const character = text[at];
    if (character === '"') at = stringEnd(text, at) - 1;
    else if (character === ',') values++;
    else if (character === '}' || character === ']') depth--;
    else if (character === '{' || character === '[') {
      values++;
      deepest = Math.max(deepest, ++depth);
    }
  }
  return { depth: deepest, values };
}

/** Reads text that `JSON.parse` has accepted and whose depth is within the limit. */
export function readValidJson(text: string): Json {
  let at = 0;
  const skipSeparators = (): void => {
    while (at < text.length && ' \t\r\n,:'.includes(text.charAt(at))) at++;
  };
  const readString = (): string => {
    const start = at;
    at = stringEnd(text, start);
    const inner = text.slice(start + 1, at - 1);
    return inner.includes('\\') ? JSON.parse(text.slice(start, at)) : inner;
  };
  const readMembers = (closer: string, readMember: () => void): void => {
    for (at++, skipSeparators(); text[at] !== closer; skipSeparators()) readMember();
    at++;
  };
  const readValue = (): Json => {
    skipSeparators();
    if (text.charCodeAt(at) === QUOTE) return readString();
    if (text[at] === '[') {
      const items: Json[] = [];
      readMembers(']', () => items.push(readValue()));
      return items;
    }
    if (text[at] === '{') {
      const members: JsonObject = new Map();
      readMembers('}', () => members.set(readString(), readValue()));
      return members;
    }
    SCALAR_END.lastIndex = at;
    const spelling = text.slice(at, SCALAR_END.exec(text)?.index);
    at += spelling.length;
    return /^[tfn]/.test(spelling) ? JSON.parse(spelling) : { spelling };
  };
  return readValue();
}

/** Far more than a model writes in one call, and little enough for the recursive code that handles the result. */
const EMBEDDED_LIMITS = { depth: 128, values: 1_000_000 };

/** Reads JSON that a request carries inside a string. Undefined if it is broken. */
export function tryReadJson(text: string): Json | undefined {
  const { depth, values } = measureJson(text, EMBEDDED_LIMITS);
  if (depth > EMBEDDED_LIMITS.depth || values > EMBEDDED_LIMITS.values) return undefined;
  try {
    JSON.parse(text);
  } catch {
    return undefined;
  }
  return readValidJson(text);
}

/** Members that are undefined are left out. */
export function jsonObject(members: Record<string, Json | undefined>): JsonObject {
  const object: JsonObject = new Map();
  for (const [key, value] of Object.entries(members)) if (value !== undefined) object.set(key, value);
  return object;
}

export function jsonAt(root: Json | undefined, ...path: (string | number)[]): Json | undefined {
  let value = root;
  for (const step of path) {
    if (typeof step === 'string') value = value instanceof Map ? value.get(step) : undefined;
    else value = Array.isArray(value) ? value[step] : undefined;
  }
  return value;
}

/** Spaced as Python's `json.dumps` does it, which is the form that models were trained on. */
export function writeJson(value: Json): string {
  if (value === null || typeof value !== 'object') return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(writeJson).join(', ')}]`;
  if (!(value instanceof Map)) return value.spelling;
  return `{${[...value].map(([key, member]) => `${JSON.stringify(key)}: ${writeJson(member)}`).join(', ')}}`;
}

/** One text for all spacings, key orders and number spellings of the same value. */
export function canonicalJson(value: Json): string {
  if (value === null || typeof value !== 'object') return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(canonicalJson).join()}]`;
  if (!(value instanceof Map)) return /^-?\d+$/.test(value.spelling) ? value.spelling : String(Number(value.spelling));
  const members = [...value].map(([key, member]) => `${JSON.stringify(key)}:${canonicalJson(member)}`);
  return `{${members.sort().join()}}`;
}
