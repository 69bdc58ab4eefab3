/** Items and attributes as Jinja2 finds them, with the methods of Python's that the library lacks or gets wrong. */
import {
  ArrayValue,
  type Call,
  checkLength,
  itemsOf,
  mappingOf,
  NONE,
  pairsOf,
  pythonFunction,
  pythonString,
  pythonStrip,
  StringValue,
  UNDEFINED,
  type Value,
} from './values.js';

type Methods<T> = ReadonlyMap<unknown, (self: T, call: Call) => Value>;

const methods = <T>(table: Record<string, (self: T, call: Call) => Value>): Methods<T> =>
  new Map(Object.entries(table));
const textOf = ({ args }: Call): string => pythonString(args[0] ?? UNDEFINED);
const strings = (texts: string[]): Value => new ArrayValue(texts.map((text) => new StringValue(text)));

function stripping(method: string): (text: string, call: Call) => Value {
  return (text, { args }) => new StringValue(pythonStrip(method, text, args[0] ?? NONE));
}

function format(text: string, { args, named }: Call): Value {
  let next = 0;
  const filled = text.replace(/\{\{|\}\}|\{([^{}]*)\}/g, (field, name?: string) => {
    if (name === undefined) return field.charAt(0);
    const value = name === '' ? args[next++] : (named.get(name) ?? args[Number(name)]);
    if (!value) throw new Error(`it formats the field ${field}, which has no value or is not supported`);
    return pythonString(value);
  });
  return new StringValue(filled);
}

const STRING_METHODS = methods<string>({
  strip: stripping('strip'),
  lstrip: stripping('lstrip'),
  rstrip: stripping('rstrip'),
  format,
  join: (text, { args }) => {
    const items = itemsOf(args[0] ?? NONE);
    return new StringValue(items.map(pythonString).join(text));
  },
  splitlines: (text) => strings(text === '' ? [] : text.replace(/(\r\n?|\n)$/, '').split(/\r\n?|\n/)),
  removeprefix: (text, call) => new StringValue(text.startsWith(textOf(call)) ? text.slice(textOf(call).length) : text),
  removesuffix: (text, call) =>
    new StringValue(text.endsWith(textOf(call)) ? text.slice(0, text.length - textOf(call).length) : text),
});

const LIST_METHODS = methods<Value[]>({
  append: (items, { args }) => {
    checkLength(32 * items.push(args[0] ?? NONE));
    return NONE;
  },
  pop: (items, { args }) => {
    const [item] = items.splice(Number(args[0]?.value ?? -1), 1);
    if (!item) throw new Error('it pops an item that the list lacks');
    return item;
  },
});

const MAPPING_METHODS = methods<Value>({
  get: (mapping, { args }) => mappingOf(mapping)?.get(args[0]?.value) ?? args[1] ?? NONE,
  items: (mapping) => new ArrayValue(pairsOf(mapping)),
  keys: (mapping) => new ArrayValue(itemsOf(mapping)),
  values: (mapping) => new ArrayValue([...(mappingOf(mapping)?.values() ?? [])]),
});

function bind<T>(table: Methods<T>, name: unknown, self: T): Value | undefined {
  const method = table.get(name);
  return method && pythonFunction((call) => method(self, call));
}

function methodOf(object: Value, name: unknown): Value | undefined {
  const { value } = object;
  if (mappingOf(object)) return bind(MAPPING_METHODS, name, object);
  if (Array.isArray(value)) return bind(LIST_METHODS, name, value);
  // The library gives strings a `length`, which Python's lack.
  if (typeof value !== 'string' || name === 'length') return undefined;
  return bind(STRING_METHODS, name, value) ?? object.builtins.get(name);
}

function itemOf({ value }: Value, key: unknown): Value | undefined {
  if (value instanceof Map) return value.get(key);
  if (typeof key !== 'number') return undefined;
  if (Array.isArray(value)) return value.at(key);
  const character = typeof value === 'string' ? value.at(key) : undefined;
  return character === undefined ? undefined : new StringValue(character);
}

/** Where a mapping has an item and a method of one name, brackets find the item (`itemFirst`) and a dot the method. */
export function memberOf(object: Value, { value: key }: Value, itemFirst: boolean): Value {
  const item = itemOf(object, key);
  return (itemFirst ? item : undefined) ?? methodOf(object, key) ?? item ?? UNDEFINED;
}

/** `memberOf` for a name that the template spells out. */
export function memberReader(name: string, itemFirst: boolean): (object: Value) => Value {
  const key = new StringValue(name);
  if (MAPPING_METHODS.has(name)) return (object) => memberOf(object, key, itemFirst);
  return (object) => {
    const { value } = object;
    return value instanceof Map ? (value.get(name) ?? UNDEFINED) : memberOf(object, key, itemFirst);
  };
}
