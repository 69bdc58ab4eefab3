/** Python's comparisons and Jinja's tests. The library compares as JavaScript does, where none equals undefined. */
import { isNumeric, itemsOf, mappingOf, type Value } from './values.js';

/** The library's none may hold undefined, so only the type tells the two apart. */
const isSame = (left: Value, right: Value): boolean =>
  left.type === right.type && (left.type === 'NullValue' || left.value === right.value);

export function equals(left: Value, right: Value): boolean {
  const a = left.value;
  const b = right.value;
  if (typeof a === 'string') return a === b;
  if (isSame(left, right)) return true;
  if (isNumeric(left) && isNumeric(right)) return Number(a) === Number(b);
  if (Array.isArray(a) && Array.isArray(b)) return a.length === b.length && a.every((item, at) => equals(item, b[at]));
  if (!(a instanceof Map && b instanceof Map) || a.size !== b.size) return false;
  return [...a].every(([key, member]) => b.has(key) && equals(member, b.get(key)));
}

/** Negative if `left` sorts first. */
export function compare(left: Value, right: Value): number {
  const [a, b] = [left.value, right.value];
  if (isNumeric(left) && isNumeric(right)) return Number(a) - Number(b);
  if (typeof a === 'string' && typeof b === 'string') return a < b ? -1 : Number(a > b);
  throw new Error(`it compares ${left.type} with ${right.type}`);
}

function isIn(item: Value, container: Value): boolean {
  const { value } = container;
  if (typeof value !== 'string') {
    return mappingOf(container)?.has(item.value) ?? itemsOf(container).some((each) => equals(each, item));
  }
  if (typeof item.value !== 'string') throw new Error(`it looks for ${item.type} in a string`);
  return value.includes(item.value);
}

type Test = (operand: Value, argument: Value) => boolean;

const differs: Test = (a, b) => !equals(a, b);
const less: Test = (a, b) => compare(a, b) < 0;
const atMost: Test = (a, b) => compare(a, b) <= 0;
const greater: Test = (a, b) => compare(a, b) > 0;
const atLeast: Test = (a, b) => compare(a, b) >= 0;
const isIterable = ({ type, value }: Value): boolean =>
  type === 'UndefinedValue' || typeof value === 'string' || Array.isArray(value) || value instanceof Map;

export const COMPARISONS: ReadonlyMap<string, Test> = new Map<string, Test>([
  ['==', equals],
  ['!=', differs],
  ['<', less],
  ['<=', atMost],
  ['>', greater],
  ['>=', atLeast],
  ['in', isIn],
  ['not in', (item, container) => !isIn(item, container)],
]);

/** The tests that the library lacks or answers otherwise than Jinja2. */
export const TESTS: ReadonlyMap<string, Test> = new Map<string, Test>([
  ...COMPARISONS,
  ['eq', equals],
  ['equalto', equals],
  ['ne', differs],
  ['lt', less],
  ['lessthan', less],
  ['le', atMost],
  ['gt', greater],
  ['greaterthan', greater],
  ['ge', atLeast],
  ['sameas', isSame],
  ['divisibleby', (a, b) => Number(a.value) % Number(b.value) === 0],
  ['iterable', isIterable],
  ['sequence', isIterable],
  ['number', isNumeric],
  ['float', ({ type }) => type === 'FloatValue'],
]);
