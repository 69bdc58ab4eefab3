import { Environment } from '@huggingface/jinja';
import type { Json } from '../json.js';

/** A value inside the Jinja interpreter. The library does not export its classes, so they come from samples. */
export interface Value {
  type: string;
  value: unknown;
  /** How a number was written in the request. */
  spelling?: string;
  /** A string from the filter `safe`. Jinja2 escapes other text that `+` joins to it. */
  isMarkup?: boolean;
  /** The library's methods of this value. */
  readonly builtins: ReadonlyMap<unknown, Value>;
  __bool__(): { value: boolean };
}

/** The arguments of a function, a method or a filter. */
export interface Call {
  args: Value[];
  named: ReadonlyMap<string, Value>;
}

type ValueClass<T> = new (value: T) => Value;

function classOf<T>(sample: unknown): ValueClass<T> {
  return new Environment().set('sample', sample).constructor as ValueClass<T>;
}

export const StringValue = classOf<string>('');
export const BooleanValue = classOf<boolean>(true);
export const ArrayValue = classOf<Value[]>([]);
export const ObjectValue = classOf<Map<unknown, Value>>({});
export const IntegerValue = classOf<number>(1);
export const FloatValue = classOf<number>(0.5);
const FunctionValue = classOf<(args: Value[]) => Value>(() => null);
export const NONE = new (classOf<null>(null))(null);
export const UNDEFINED = new (classOf<undefined>(undefined))(undefined);

/** Twice the default limit on a request's body. It stops a doubling loop before one allocation can kill the process. */
const MAX_VALUE_LENGTH = 2 ** 27;

export function checkLength(length: number): void {
  if (length > MAX_VALUE_LENGTH) throw new Error(`it builds a value longer than ${MAX_VALUE_LENGTH} characters`);
}

export function isTrue(value: Value): boolean {
  const inner = value.value;
  return typeof inner === 'object' ? value.__bool__().value : Boolean(inner);
}

/** In Python a boolean is a number. */
export const isNumeric = ({ value }: Value): boolean => typeof value === 'number' || typeof value === 'boolean';

/** A namespace holds a map too, but is no mapping. */
export function mappingOf(value: Value): Map<unknown, Value> | undefined {
  return value instanceof ObjectValue ? (value.value as Map<unknown, Value>) : undefined;
}

const keyValue = (key: unknown): Value =>
  typeof key === 'string' ? new StringValue(key) : (new Environment().set('key', key) as unknown as Value);

/** What a loop over the value comes to. */
export function itemsOf(iterable: Value): Value[] {
  const { type, value } = iterable;
  if (Array.isArray(value)) return value;
  if (type === 'UndefinedValue') return [];
  const keys = typeof value === 'string' ? value : mappingOf(iterable)?.keys();
  if (keys === undefined) throw new Error(`it iterates over ${type}`);
  return Array.from<unknown, Value>(keys, keyValue);
}

/** Each key of a mapping with its value. */
export function pairsOf(mapping: Value): Value[] {
  const members = mapping.type === 'UndefinedValue' ? [] : mappingOf(mapping);
  if (!members) throw new Error(`it asks for the items of ${mapping.type}`);
  return [...members].map(([key, member]) => new ArrayValue([keyValue(key), member]));
}

/** The library passes named arguments as one more value behind the others. */
export function pythonFunction(run: (call: Call) => Value): Value {
  return new FunctionValue((args) => {
    const last = args.at(-1);
    if (last?.type !== 'KeywordArgumentsValue') return run({ args, named: new Map() });
    return run({ args: args.slice(0, -1), named: last.value as Map<string, Value> });
  });
}

export function toValue(json: Json, escapeText: (text: string) => string): Value {
  if (json === null) return NONE;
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
  if (typeof inner === 'function') throw new Error('it prints a function');
  if (Array.isArray(inner)) return `[${inner.map(pythonRepr).join(', ')}]`;
  if (!(inner instanceof Map)) return value.spelling ?? value.toString();
  const members = [...inner].map(([key, member]) => `${pythonRepr(keyValue(key))}: ${pythonRepr(member)}`);
  return `{${members.join(', ')}}`;
}

const HTML_ESCAPES: Record<string, string> = { '&': '&amp;', '<': '&lt;', '>': '&gt;', '"': '&#34;', "'": '&#39;' };

export const markup = (text: string): Value => Object.assign(new StringValue(text), { isMarkup: true });

export function htmlEscaped(value: Value): string {
  const text = pythonString(value);
  return value.isMarkup ? text : text.replace(/[&<>"']/g, (character) => HTML_ESCAPES[character] ?? character);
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
    if (typeof inner === 'number' || typeof inner === 'function') return pythonString(value);
    if (Array.isArray(inner)) {
      const items = inner.map((item) => dump(item, depth + 1));
      return `[${list(items, depth)}]`;
    }
    if (!(inner instanceof Map)) return JSON.stringify(inner) ?? 'null';
    const keys: string[] = sortKeys ? [...inner.keys()].sort() : [...inner.keys()];
    const members = keys.map((key) => JSON.stringify(String(key)) + colon + dump(inner.get(key), depth + 1));
    return `{${list(members, depth)}}`;
  };
  const text = dump(root, 0);
  if (!ensureAscii) return text;
  return text.replace(/[\x80-\uffff]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

/** Python's `%` on a string, for the plain conversions. */
export function pythonFormat(text: string, args: Value[]): string {
  let next = 0;
  return text.replace(/%(.?)/gs, (field, kind) => {
    if (kind === '%') return '%';
    const value = args[next++];
    if (value && kind === 's') return pythonString(value);
    if (value && kind === 'r') return pythonRepr(value);
    if (value && kind === 'd' && isNumeric(value)) return String(Math.trunc(Number(value.value)));
    throw new Error(`it formats the field ${field}, which has no value or is not supported`);
  });
}

/** Python's `strip`, `lstrip` and `rstrip`. They remove space unless they are given characters. */
export function pythonStrip(method: string, text: string, { value: characters }: Value): string {
  if (typeof characters !== 'string') {
    return method === 'strip' ? text.trim() : method === 'lstrip' ? text.trimStart() : text.trimEnd();
  }
  let [start, end] = [0, text.length];
  if (method !== 'rstrip') while (start < end && characters.includes(text.charAt(start))) start++;
  if (method !== 'lstrip') while (start < end && characters.includes(text.charAt(end - 1))) end--;
  return text.slice(start, end);
}
