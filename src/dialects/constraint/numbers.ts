/** Rules for JSON numbers. Their digits are bounded, so that a model cannot loop in one. */
import { literal, type Rules } from './rules.js';

export interface Bound {
  value: number;
  exclusive: boolean;
}

/** Integers with more digits are not exact in a client's doubles, so no bound can be kept to among them. */
const maxIntegerDigits = 15;
/** The decimals of a bounded number, unless a bound itself has more. */
const usualDecimals = 6;
const maxDecimals = 15;
const digit = '[0-9]';

/** In units of 10^-decimals, rounded down, and whether that is exact. */
function scaled(value: number, decimals: number): { units: bigint; exact: boolean } {
  const [mantissa = '', exponent = ''] = value.toExponential().split('e');
  const digits = BigInt(mantissa.replace('.', ''));
  const shift = Number(exponent) - (mantissa.split('.')[1]?.length ?? 0) + decimals;
  if (shift >= 0) return { units: digits * 10n ** BigInt(shift), exact: true };
  const divisor = 10n ** BigInt(-shift);
  const exact = digits % divisor === 0n;
  return { units: digits / divisor - (digits < 0n && !exact ? 1n : 0n), exact };
}

function decimalsFor(bounds: readonly Bound[]): number {
  let decimals = usualDecimals;
  while (decimals < maxDecimals && !bounds.every(({ value }) => scaled(value, decimals).exact)) decimals++;
  return decimals;
}

/** Digit strings from `low` to `high`, which are equally long. The last `decimals` follow a point, and may be cut. */
function digitsBetween(rules: Rules, low: string, high: string, decimals: number): string {
  if (low === '') return rules.add([[]]);
  return rules.shared(`digits ${low} ${high} ${decimals}`, () => {
    const first = Number(low[0]);
    const last = Number(high[0]);
    const zeros = '0'.repeat(low.length - 1);
    const nines = '9'.repeat(low.length - 1);
    const step = (from: number, to: number, restLow: string, restHigh: string): string[] => [
      ...(low.length === decimals ? [literal('.')] : []),
      `[${from}-${to}]`,
      digitsBetween(rules, restLow, restHigh, decimals),
    ];
    const steps: string[][] = low.length <= decimals && low === `0${zeros}` ? [[]] : [];
    if (first === last) return rules.add([...steps, step(first, last, low.slice(1), high.slice(1))]);
    const from = low.slice(1) === zeros ? first : first + 1;
    const to = high.slice(1) === nines ? last : last - 1;
    if (from > first) steps.push(step(first, first, low.slice(1), nines));
    if (from <= to) steps.push(step(from, to, zeros, nines));
    if (to < last) steps.push(step(last, last, zeros, high.slice(1)));
    return rules.add(steps);
  });
}

const larger = (a: bigint, b: bigint): bigint => (a > b ? a : b);
const smaller = (a: bigint, b: bigint): bigint => (a < b ? a : b);

function magnitudes(rules: Rules, low: bigint, high: bigint, decimals: number): string {
  const options: string[] = [];
  for (let width = decimals + 1; width <= decimals + maxIntegerDigits; width++) {
    const from = larger(low, width === decimals + 1 ? 0n : 10n ** BigInt(width - 1));
    const to = smaller(high, 10n ** BigInt(width) - 1n);
    if (from > to) continue;
    options.push(digitsBetween(rules, String(from).padStart(width, '0'), String(to).padStart(width, '0'), decimals));
  }
  return rules.oneOf(options);
}

/** The least and the greatest value within the bounds, in units of 10^-decimals. */
export function rangeOf(lower: readonly Bound[], upper: readonly Bound[], decimals: number): [bigint, bigint] {
  const limit = 10n ** BigInt(maxIntegerDigits + decimals) - 1n;
  const inward = ({ value, exclusive }: Bound): bigint => {
    const { units, exact } = scaled(value, decimals);
    return exact && exclusive ? units - 1n : units;
  };
  return [
    lower.map((bound) => -inward({ ...bound, value: -bound.value })).reduce(larger, -limit),
    upper.map(inward).reduce(smaller, limit),
  ];
}

export function numberRule(rules: Rules, isInteger: boolean, lower: readonly Bound[], upper: readonly Bound[]): string {
  const sign = rules.add([[], [literal('-')]]);
  if (lower.length + upper.length === 0) {
    const digits = (most: number): string => digitsUpTo(rules, most);
    const whole = [sign, rules.add([[literal('0')], ['[1-9]', digits(19)]])];
    if (isInteger) return rules.add([whole]);
    const fraction = rules.add([[], [literal('.'), digit, digits(16)]]);
    const exponent = rules.add([[], ['[eE]', rules.add([[], ['[+-]']]), digit, digits(1)]]);
    return rules.add([[...whole, fraction, exponent]]);
  }
  const decimals = isInteger ? 0 : decimalsFor([...lower, ...upper]);
  const [low, high] = rangeOf(lower, upper, decimals);
  return rules.add([
    [magnitudes(rules, low, high, decimals)],
    [literal('-'), magnitudes(rules, larger(-high, 1n), -low, decimals)],
  ]);
}

function digitsUpTo(rules: Rules, most: number): string {
  return rules.add(most === 0 ? [[]] : [[], [digit, digitsUpTo(rules, most - 1)]]);
}
