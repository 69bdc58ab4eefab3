/** The filters that the library lacks or applies otherwise than Jinja2. */
import { memberOf } from './members.js';
import { compare, equals } from './operators.js';
import {
  ArrayValue,
  type Call,
  FloatValue,
  htmlEscaped,
  IntegerValue,
  isNumeric,
  isTrue,
  itemsOf,
  markup,
  pairsOf,
  pythonFormat,
  pythonJson,
  pythonString,
  pythonStrip,
  StringValue,
  UNDEFINED,
  type Value,
} from './values.js';

export interface FilterCall extends Call {
  /** Applies any filter, the library's included. */
  filter(name: string, operand: Value, args: Value[]): Value;
  test(name: string, operand: Value, args: Value[]): boolean;
}

type Filter = (operand: Value, call: FilterCall) => Value;

const argument = ({ args, named }: Call, place: number, name: string): Value =>
  args[place] ?? named.get(name) ?? UNDEFINED;
const isGiven = ({ value }: Value): boolean => value !== undefined && value !== null;

/** `path` may be dotted. Without one, the item stands for itself. */
function attributeOf(item: Value, path: Value): Value {
  if (!isGiven(path)) return item;
  const steps = pythonString(path).split('.');
  const keys = steps.map((step) => (/^\d+$/.test(step) ? new IntegerValue(Number(step)) : new StringValue(step)));
  return keys.reduce((value, key) => memberOf(value, key, true), item);
}

const folded = (key: Value, caseSensitive: Value): Value =>
  typeof key.value === 'string' && !isTrue(caseSensitive) ? new StringValue(key.value.toLowerCase()) : key;
const keyOf = (item: Value, call: Call): Value =>
  folded(attributeOf(item, argument(call, 1, 'attribute')), argument(call, 0, 'case_sensitive'));
/** Jinja2 takes none for an empty list in `map` and in the filters that select. */
const itemsOrNothing = (operand: Value): Value[] => (isTrue(operand) ? itemsOf(operand) : []);

function selecting(keeps: boolean, byAttribute: boolean): Filter {
  return (operand, { args, test }) => {
    const [path = UNDEFINED, name, ...rest] = byAttribute ? args : [UNDEFINED, ...args];
    const passes = (value: Value): boolean => (name ? test(pythonString(name), value, rest) : isTrue(value));
    return new ArrayValue(itemsOrNothing(operand).filter((item) => passes(attributeOf(item, path)) === keeps));
  };
}

function extreme(sign: 1 | -1): Filter {
  return (operand, call) => {
    const [first = UNDEFINED, ...rest] = itemsOf(operand);
    return rest.reduce((best, item) => (sign * compare(keyOf(item, call), keyOf(best, call)) > 0 ? item : best), first);
  };
}

const map: Filter = (operand, { args: [name, ...rest], named, filter }) => {
  const apply = (item: Value): Value => {
    if (name) return filter(pythonString(name), item, rest);
    const value = attributeOf(item, named.get('attribute') ?? UNDEFINED);
    return value.type === 'UndefinedValue' ? (named.get('default') ?? value) : value;
  };
  return new ArrayValue(itemsOrNothing(operand).map(apply));
};

const unique: Filter = (operand, call) => {
  const seen = new Set<unknown>();
  return new ArrayValue(itemsOf(operand).filter((item) => seen.size < seen.add(keyOf(item, call).value).size));
};

const dictsort: Filter = (operand, call) => {
  const side = equals(argument(call, 1, 'by'), new StringValue('value')) ? 1 : 0;
  const sign = isTrue(argument(call, 2, 'reverse')) ? -1 : 1;
  const key = (pair: Value): Value => folded(itemsOf(pair)[side] as Value, argument(call, 0, 'case_sensitive'));
  return new ArrayValue(pairsOf(operand).sort((a, b) => sign * compare(key(a), key(b))));
};

const sum: Filter = (operand, call) => {
  const items = itemsOf(operand).map((item) => attributeOf(item, argument(call, 0, 'attribute')));
  const terms = [...items, argument(call, 1, 'start')].filter(isGiven);
  if (!terms.every(isNumeric)) throw new Error('it sums values that are no numbers');
  const total = terms.reduce((sofar, { value }) => sofar + Number(value), 0);
  return new (terms.some(({ type }) => type === 'FloatValue') ? FloatValue : IntegerValue)(total);
};

const tojson: Filter = (operand, call) => {
  const indent = argument(call, 1, 'indent').value;
  const separators = argument(call, 2, 'separators').value;
  const text = pythonJson(operand, {
    indent: typeof indent === 'number' ? indent : undefined,
    separators: Array.isArray(separators) ? [separators[0].value, separators[1].value] : undefined,
    sortKeys: isTrue(argument(call, 3, 'sort_keys')),
    ensureAscii: isTrue(argument(call, 0, 'ensure_ascii')),
  });
  return new StringValue(text);
};

const join: Filter = (operand, call) => {
  const texts = itemsOf(operand).map((item) => pythonString(attributeOf(item, argument(call, 1, 'attribute'))));
  return new StringValue(texts.join(pythonString(argument(call, 0, 'd'))));
};

const orDefault: Filter = (operand, call) => {
  const isMissing = operand.type === 'UndefinedValue' || (isTrue(argument(call, 1, 'boolean')) && !isTrue(operand));
  return isMissing ? (call.args[0] ?? call.named.get('default_value') ?? new StringValue('')) : operand;
};

const length: Filter = (operand) => {
  const { value } = operand;
  if (typeof value !== 'string') return new IntegerValue(itemsOf(operand).length);
  return new IntegerValue(value.length - (value.match(/[\u{10000}-\u{10ffff}]/gu)?.length ?? 0));
};

const reverse: Filter = (operand) => {
  const items = [...itemsOf(operand)].reverse();
  return typeof operand.value === 'string' ? new StringValue(items.map(pythonString).join('')) : new ArrayValue(items);
};

export const FILTERS: ReadonlyMap<string, Filter> = new Map(
  Object.entries<Filter>({
    count: length,
    d: orDefault,
    default: orDefault,
    dictsort,
    e: (operand) => markup(htmlEscaped(operand)),
    escape: (operand) => markup(htmlEscaped(operand)),
    first: (operand) => itemsOf(operand)[0] ?? UNDEFINED,
    format: (operand, { args }) => new StringValue(pythonFormat(pythonString(operand), args)),
    items: (operand) => new ArrayValue(pairsOf(operand)),
    join,
    last: (operand) => itemsOf(operand).at(-1) ?? UNDEFINED,
    length,
    list: (operand) => new ArrayValue([...itemsOf(operand)]),
    map,
    max: extreme(1),
    min: extreme(-1),
    reject: selecting(false, false),
    rejectattr: selecting(false, true),
    reverse,
    safe: (operand) => markup(pythonString(operand)),
    select: selecting(true, false),
    selectattr: selecting(true, true),
    string: (operand) => (operand.isMarkup ? operand : new StringValue(pythonString(operand))),
    sum,
    tojson,
    trim: (operand, call) => new StringValue(pythonStrip('strip', pythonString(operand), argument(call, 0, 'chars'))),
    unique,
  }),
);
