import { Environment } from '@huggingface/jinja';
import type { Json } from '../json.js';

/** A value inside the Jinja interpreter. The library does not export its classes, so they come from samples. */
export interface Value {
  type: string;
  value: unknown;
  /** How a number was written in the request. */
  spelling?: string;
}

type ValueClass<T> = new (value: T) => Value;

function classOf<T>(sample: unknown): ValueClass<T> {
  return new Environment().set('sample', sample).constructor as ValueClass<T>;
}

export const StringValue = classOf<string>('');
export const BooleanValue = classOf<boolean>(true);
export const ArrayValue = classOf<Value[]>([]);
export const FunctionValue = classOf<(args: Value[]) => Value>(() => null);
const ObjectValue = classOf<Map<string, Value>>({});
const IntegerValue = classOf<number>(1);
const FloatValue = classOf<number>(0.5);
const NullValue = classOf<null>(null);

export function toValue(json: Json, escapeText: (text: string) => string): Value {
  if (json === null) return new NullValue(null);
  if (typeof json === 'string') return new StringValue(escapeText(json));
  if (typeof json === 'boolean') return new BooleanValue(json);
  if (Array.isArray(json)) return new ArrayValue(json.map((item) => toValue(item, escapeText)));
  if (json instanceof Map) {
    const members = new Map<string, Value>();
    for (const [key, member] of json) members.set(escapeText(key), toValue(member, escapeText));
    return new ObjectValue(members);
  }
  const number = new (/[.e]/i.test(json.spelling) ? FloatValue : IntegerValue)(Number(json.spelling));
  number.spelling = json.spelling;
  return number;
}

const PYTHON_ESCAPES: Record<string, string> = { '\\': '\\\\', '\n': '\\n', '\r': '\\r', '\t': '\\t' };

function pythonRepr(value: Value): string {
  if (typeof value.value !== 'string') return pythonString(value);
  const text = value.value.replace(/[\\\n\r\t]/g, (character) => PYTHON_ESCAPES[character] ?? character);
  return text.includes("'") && !text.includes('"') ? `"${text}"` : `'${text.replaceAll("'", "\\'")}'`;
}

/** Python's `str`. */
export function pythonString(value: Value): string {
  const inner = value.value;
  if (typeof inner === 'string') return inner;
  if (typeof inner === 'boolean') return inner ? 'True' : 'False';
  if (value.type === 'NullValue') return 'None';
  if (value.type === 'UndefinedValue') return '';
  if (Array.isArray(inner)) return `[${inner.map(pythonRepr).join(', ')}]`;
  if (!(inner instanceof Map)) return value.spelling ?? value.toString();
  const members = [...inner].map(([key, member]) => `${pythonRepr(new StringValue(key))}: ${pythonRepr(member)}`);
  return `{${members.join(', ')}}`;
}

export interface DumpOptions {
  indent?: number;
  separators?: [string, string];
  sortKeys?: boolean;
  ensureAscii?: boolean;
}

/** Python's `json.dumps`. */
export function pythonJson(root: Value, options: DumpOptions): string {
  const { indent, sortKeys, ensureAscii } = options;
  const [comma, colon] = options.separators ?? [indent === undefined ? ', ' : ',', ': '];
  const lineStart = (depth: number): string => (indent === undefined ? '' : `\n${' '.repeat(indent * depth)}`);
  const list = (items: string[], depth: number): string =>
    items.length === 0 ? '' : lineStart(depth + 1) + items.join(comma + lineStart(depth + 1)) + lineStart(depth);
  const dump = (value: Value, depth: number): string => {
    const inner = value.value;
    if (typeof inner === 'number') return pythonString(value);
    if (Array.isArray(inner)) {
      const items = inner.map((item) => dump(item, depth + 1));
      return `[${list(items, depth)}]`;
    }
    if (!(inner instanceof Map)) return JSON.stringify(inner) ?? 'null';
    const keys: string[] = sortKeys ? [...inner.keys()].sort() : [...inner.keys()];
    const members = keys.map((key) => JSON.stringify(key) + colon + dump(inner.get(key), depth + 1));
    return `{${list(members, depth)}}`;
  };
  const text = dump(root, 0);
  if (!ensureAscii) return text;
  return text.replace(/[\x80-\uffff]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

/** Python's `strip`, `lstrip` and `rstrip`, given the characters to remove. */
export function pythonStrip(method: string, text: string, characters: string): string {
  let [start, end] = [0, text.length];
  if (method !== 'rstrip') while (start < end && characters.includes(text.charAt(start))) start++;
  if (method !== 'lstrip') while (start < end && characters.includes(text.charAt(end - 1))) end--;
  return text.slice(start, end);
}
