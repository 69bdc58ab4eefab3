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
const maxResidues = 200n;
const maxListedMultiples = 1000n;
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

function decimalsFor(values: readonly number[], fewest: number): number {
  let decimals = fewest;
  while (decimals < maxDecimals && !values.every((value) => scaled(value, decimals).exact)) decimals++;
  return decimals;
}

/** What the number that some digits spell must leave when it is divided. */
interface Residue {
  divisor: bigint;
  remainder: bigint;
}

const anyResidue: Residue = { divisor: 1n, remainder: 0n };

/** Digit strings from `low` to `high`, which are equally long. The last `decimals` follow a point, and may be cut. */
function digitsBetween(rules: Rules, low: string, high: string, decimals: number, residue: Residue): string {
  if (low === '') return rules.add([[]]);
  const { divisor, remainder } = residue;
  return rules.shared(`digits ${low} ${high} ${decimals} ${divisor} ${remainder}`, () => {
    const first = Number(low[0]);
    const last = Number(high[0]);
    const zeros = '0'.repeat(low.length - 1);
    const nines = '9'.repeat(low.length - 1);
    const place = BigInt(`1${zeros}`);
    const point = low.length === decimals ? [literal('.')] : [];
    const steps: string[][] = low.length <= decimals && low === `0${zeros}` && remainder === 0n ? [[]] : [];
    const step = (from: number, to: number, restLow: string, restHigh: string): void => {
      // A digit whose place is a multiple of the divisor changes no remainder, so a range of them needs one rule.
      const width = place % divisor === 0n ? to - from + 1 : 1;
      for (let start = from; start <= to; start += width) {
        const left = (((remainder - BigInt(start) * place) % divisor) + divisor) % divisor;
        if (left >= place) continue;
        const rest = digitsBetween(rules, restLow, restHigh, decimals, { divisor, remainder: left });
        steps.push([...point, `[${start}-${start + width - 1}]`, rest]);
      }
    };
    if (first === last) step(first, last, low.slice(1), high.slice(1));
    else {
      const from = low.slice(1) === zeros ? first : first + 1;
      const to = high.slice(1) === nines ? last : last - 1;
      if (from > first) step(first, first, low.slice(1), nines);
      step(from, to, zeros, nines);
      if (to < last) step(last, last, zeros, high.slice(1));
    }
    return rules.add(steps);
  });
}

const larger = (a: bigint, b: bigint): bigint => (a > b ? a : b);
const smaller = (a: bigint, b: bigint): bigint => (a < b ? a : b);

function magnitudes(rules: Rules, low: bigint, high: bigint, decimals: number, residue: Residue): string {
  const options: string[] = [];
  for (let width = decimals + 1; width <= decimals + maxIntegerDigits; width++) {
    const from = larger(low, width === decimals + 1 ? 0n : 10n ** BigInt(width - 1));
    const to = smaller(high, 10n ** BigInt(width) - 1n);
    if (from > to) continue;
    options.push(
      digitsBetween(rules, String(from).padStart(width, '0'), String(to).padStart(width, '0'), decimals, residue),
    );
  }
  return rules.oneOf(options);
}

/** `low` and `high` are in units of 10^-decimals. */
function signedRule(rules: Rules, low: bigint, high: bigint, decimals: number, residue = anyResidue): string {
  return rules.add([
    [magnitudes(rules, low, high, decimals, residue)],
    [literal('-'), magnitudes(rules, larger(-high, 1n), -low, decimals, residue)],
  ]);
}

export function isMultiple(value: number, step: number): boolean {
  const decimals = decimalsFor([value, step], 0);
  const [whole, part] = [scaled(value, decimals), scaled(step, decimals)];
  return whole.exact && part.exact && part.units > 0n && whole.units % part.units === 0n;
}

/** The least and the greatest value within the bounds, in units of 10^-decimals. */
function rangeOf(lower: readonly Bound[], upper: readonly Bound[], decimals: number): [bigint, bigint] {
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
  const decimals = isInteger
    ? 0
    : decimalsFor(
        [...lower, ...upper].map(({ value }) => value),
        usualDecimals,
      );
  return signedRule(rules, ...rangeOf(lower, upper, decimals), decimals);
}

const gcd = (a: bigint, b: bigint): bigint => (b === 0n ? a : gcd(b, a % b));

/** About how many rules it takes to follow the remainders through a number of this many digits. */
function residueCount(divisor: bigint, digits: number): bigint {
  const places = Array.from({ length: digits }, (_none, power) => 10n ** BigInt(power));
  return places.reduce((count, place) => count + smaller(place, divisor) / gcd(place, divisor), 0n);
}

/** The numbers that are multiples of all the `steps`, as decimals are. Undefined if that takes too many rules. */
export function multiplesRule(
  rules: Rules,
  steps: readonly number[],
  lower: readonly Bound[],
  upper: readonly Bound[],
): string | undefined {
  const stepDecimals = decimalsFor(steps, 0);
  const units = steps.map((step) => scaled(step, stepDecimals));
  if (!units.every((step) => step.exact && step.units > 0n)) return undefined;
  let [divisor, decimals] = [units.reduce((all, step) => (all * step.units) / gcd(all, step.units), 1n), stepDecimals];
  while (decimals > 0 && divisor % 10n === 0n) [divisor, decimals] = [divisor / 10n, decimals - 1];
  // A client's validator divides doubles, so the decimals count among the digits that are exact.
  const limit = 10n ** BigInt(maxIntegerDigits) - 1n;
  const range = rangeOf(lower, upper, decimals);
  const [low, high] = [larger(range[0], -limit), smaller(range[1], limit)];
  if (residueCount(divisor, String(larger(-low, high)).length) <= maxResidues) {
    return signedRule(rules, low, high, decimals, { divisor, remainder: 0n });
  }
  if (decimals > 0 || (high - low) / divisor > maxListedMultiples) return undefined;
  const multiples: string[] = [];
  for (let value = (low / divisor) * divisor; value <= high; value += divisor) {
    if (value >= low) multiples.push(literal(String(value)));
  }
  return rules.oneOf(multiples);
}

function digitsUpTo(rules: Rules, most: number): string {
  return rules.add(most === 0 ? [[]] : [[], [digit, digitsUpTo(rules, most - 1)]]);
}
