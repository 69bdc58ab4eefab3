/** From a schema's keywords to the rule of a string or a number. */
import { TooComplex } from './automaton.js';
import { type Facets, shown } from './facets.js';
import { type Bound, isMultiple, multiplesRule, numberRule } from './numbers.js';
import { formatPatterns } from './pattern.js';
import type { Rules } from './rules.js';
import { anyLength, boundedString, budgets, patternString, type Quoting } from './strings.js';

const tooComplex = 'it is too complex, alone or together with the other strings';
/** Pydantic writes `HttpUrl` as a `uri` of this length, and has nothing else that tells of its scheme. */
const httpUrlLength = 2083;
const stringKeywords = ['pattern', 'format', 'minLength', 'maxLength'] as const;
type StringKeyword = (typeof stringKeywords)[number];

/** What to try in turn, as the keywords that are left out. A shape says more about a value than its length does. */
const retreats: ReadonlyArray<readonly StringKeyword[]> = [[], ['format'], ['pattern'], ['pattern', 'format']].flatMap(
  (shape) => [shape, [...shape, 'maxLength'], [...shape, 'minLength', 'maxLength']] as StringKeyword[][],
);

/** The patterns of the known formats. Other formats, and what a string is said to contain, are only labels. */
function formatsOf(facets: Facets): string[] {
  const label = (keyword: string, value: unknown): void =>
    facets.refuse(keyword, `is only a label for ${shown(value)}`, true);
  for (const keyword of ['contentEncoding', 'contentMediaType']) {
    for (const value of facets.values(keyword)) label(keyword, value);
  }
  return facets.values('format').flatMap((format) => {
    const pattern = formatPatterns.get(format);
    if (pattern === undefined) label('format', format);
    const isHttpUrl = format === 'uri' && facets.counts('Length').max === httpUrlLength;
    return [pattern ?? [], isHttpUrl && facets.values('pattern').length === 0 ? '^https?:' : []].flat();
  });
}

/** `thrifty` is for a tool that is not strict. `keyPattern` is what the notation demands of a key. */
export function stringRule(
  rules: Rules,
  facets: Facets,
  quoting: Quoting,
  thrifty: boolean,
  keyPattern?: string,
): string {
  const { min, max } = facets.counts('Length');
  const patterns = facets.values('pattern').filter((pattern) => typeof pattern === 'string');
  if (patterns.length < facets.values('pattern').length) facets.refuse('pattern', 'must be a string');
  const formats = formatsOf(facets);
  const has = {
    pattern: patterns.length > 0,
    format: formats.length > 0,
    minLength: min > 0,
    maxLength: max < anyLength.max,
  };
  // Constrained raw text cannot hold `<`, which is too high a price where nobody asked for strictness.
  const staysFree = thrifty && !quoting.escapes && !quoting.closer.control && (has.pattern || !has.format);
  for (const retreat of staysFree ? retreats.slice(-1) : retreats) {
    const leftOut = retreat.filter((keyword) => has[keyword]);
    const keeps = (keyword: StringKeyword): boolean => !leftOut.includes(keyword);
    const all = [keyPattern ?? [], keeps('format') ? formats : [], keeps('pattern') ? patterns : []].flat();
    const lengths = { min: keeps('minLength') ? min : 0, max: keeps('maxLength') ? max : anyLength.max };
    const keepsNone = stringKeywords.every((keyword) => !has[keyword] || !keeps(keyword));
    const budget = keepsNone ? budgets.none : thrifty ? budgets.thrifty : budgets.full;
    try {
      const rule =
        all.length > 0
          ? patternString(rules, quoting, all, lengths, budget)
          : boundedString(rules, quoting, lengths, budget);
      for (const keyword of leftOut) {
        const cause = staysFree ? 'raw text is constrained only in a strict tool' : tooComplex;
        facets.refuse(keyword, `cannot be enforced for ${shown(facets.values(keyword)[0])}: ${cause}`);
      }
      return rule;
    } catch (error) {
      if (!(error instanceof TooComplex)) throw error;
    }
  }
  throw new Error('a string without keywords was too complex');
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
  const rule = multiplesRule(rules, isInteger ? [...steps, 1] : steps, lower, upper);
  if (rule === undefined) facets.refuse('multipleOf', `cannot be enforced for ${steps[0]} within such wide bounds`);
  return rule ?? numberRule(rules, isInteger, lower, upper);
}

/** Whether a value of `enum` or `const` also fits the keywords beside it. */
export function fitsScalarKeywords(facets: Facets, value: unknown): boolean {
  if (typeof value === 'string') {
    const { min, max } = facets.counts('Length');
    const { length } = [...value];
    const beside = 'cannot be enforced beside "enum" or "const"';
    if (facets.values('pattern').length > 0) facets.refuse('pattern', beside);
    if (formatsOf(facets).length > 0) facets.refuse('format', beside);
    return min <= length && length <= max;
  }
  if (typeof value === 'bigint') return fitsScalarKeywords(facets, Number(value));
  if (typeof value !== 'number') return true;
  return (
    boundsOf(facets, 'minimum').every((bound) => value > bound.value || (value === bound.value && !bound.exclusive)) &&
    boundsOf(facets, 'maximum').every((bound) => value < bound.value || (value === bound.value && !bound.exclusive)) &&
    facets.numbers('multipleOf').every((step) => isMultiple(value, step))
  );
}
