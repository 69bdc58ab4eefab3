/** From a schema's keywords to the rule of a string or a number. */
import { TooComplex } from './automaton.js';
import { type Facets, shown } from './facets.js';
import { type Bound, numberRule, rangeOf } from './numbers.js';
import { formatPatterns } from './pattern.js';
import { literal, type Rules } from './rules.js';
import { anyLength, boundedString, budgets, patternString, type Quoting } from './strings.js';

const tooComplex = 'it is too complex, alone or together with the other strings';
const maxListedMultiples = 1000n;

export function stringRule(
  rules: Rules,
  facets: Facets,
  quoting: Quoting,
  strict: boolean,
  keyPattern?: string,
): string {
  const lengths = facets.counts('Length');
  const patterns = facets.values('pattern').map(String);
  const formats = facets.values('format').flatMap((format) => {
    if (!formatPatterns.has(format)) facets.refuse('format', `cannot be enforced for ${shown(format)}`);
    return formatPatterns.get(format) ?? [];
  });
  const fixed = keyPattern === undefined ? [] : [keyPattern];
  const budget = strict ? budgets.full : budgets.thrifty;
  const attempt = (keyword: string, build: () => string): string | undefined => {
    try {
      return build();
    } catch (error) {
      if (!(error instanceof TooComplex)) throw error;
      const value = shown(facets.values(keyword)[0] ?? null);
      facets.refuse(keyword, `cannot be enforced for ${value}: ${tooComplex}`);
      return undefined;
    }
  };
  // Constrained raw text cannot hold `<`, which is too high a price where nobody asked for strictness.
  const staysFree = !strict && !quoting.escapes && !quoting.closer.control;
  if (patterns.length > 0 ? !staysFree : formats.length > 0) {
    const all = [...fixed, ...formats, ...patterns];
    const rule = attempt(patterns.length > 0 ? 'pattern' : 'format', () =>
      patternString(rules, quoting, all, lengths, budget),
    );
    if (rule) return rule;
  }
  if (keyPattern !== undefined) {
    if (lengths.min > 1 || Number.isFinite(lengths.max)) facets.refuse('propertyNames');
    return patternString(rules, quoting, fixed, anyLength, budgets.none);
  }
  const bounded = staysFree ? undefined : attempt('maxLength', () => boundedString(rules, quoting, lengths, budget));
  return bounded ?? boundedString(rules, quoting, anyLength, budgets.none);
}

function boundsOf(facets: Facets, keyword: 'minimum' | 'maximum'): Bound[] {
  const exclusiveKeyword = keyword === 'minimum' ? 'exclusiveMinimum' : 'exclusiveMaximum';
  // In draft 4 it is a flag on the other keyword.
  const flags = facets.values(exclusiveKeyword).filter((value) => typeof value === 'boolean');
  const exclusive = flags.length > 0 ? [] : facets.numbers(exclusiveKeyword);
  return [
    ...facets.numbers(keyword).map((value) => ({ value, exclusive: flags.includes(true) })),
    ...exclusive.map((value) => ({ value, exclusive: true })),
  ];
}

export function numericRule(rules: Rules, facets: Facets, isInteger: boolean): string {
  const lower = boundsOf(facets, 'minimum');
  const upper = boundsOf(facets, 'maximum');
  const steps = facets.numbers('multipleOf');
  if (steps.every((step) => step === 1)) return numberRule(rules, isInteger || steps.length > 0, lower, upper);
  const [low, high] = rangeOf(lower, upper, 0);
  const step = steps.length === 1 && Number.isInteger(steps[0]) ? BigInt(steps[0] as number) : 0n;
  if (step < 1n || (high - low) / step > maxListedMultiples) {
    facets.refuse('multipleOf', `needs a whole step, and bounds that leave at most ${maxListedMultiples} values`);
    return numberRule(rules, isInteger, lower, upper);
  }
  const multiples: string[] = [];
  for (let value = (low / step) * step; value <= high; value += step)
    if (value >= low) multiples.push(literal(String(value)));
  return rules.oneOf(multiples);
}

/** Whether a value of `enum` or `const` also fits the keywords beside it. */
export function fitsScalarKeywords(facets: Facets, value: unknown): boolean {
  if (typeof value === 'string') {
    const { min, max } = facets.counts('Length');
    const { length } = [...value];
    for (const keyword of ['pattern', 'format']) {
      if (facets.values(keyword).length > 0) facets.refuse(keyword, 'cannot be enforced beside "enum" or "const"');
    }
    return min <= length && length <= max;
  }
  if (typeof value === 'bigint') return fitsScalarKeywords(facets, Number(value));
  if (typeof value !== 'number') return true;
  return (
    boundsOf(facets, 'minimum').every((bound) => value > bound.value || (value === bound.value && !bound.exclusive)) &&
    boundsOf(facets, 'maximum').every((bound) => value < bound.value || (value === bound.value && !bound.exclusive)) &&
    facets.numbers('multipleOf').every((step) => Number.isInteger(value / step))
  );
}
