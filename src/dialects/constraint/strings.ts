/**
 * Rules for strings. XGrammar tries the whole vocabulary in every state that matches words, at about 0.1 s a state
 * for 262,144 tokens, and at each step it tries again the tokens that may run past the end of a rule. So there are
 * few such states here, and a rule takes in its closing quote.
 */
import { type Marker, plain } from '../parse/input.js';
import { escaped } from '../parse/json.js';
import { type Automaton, type Ranges, Terms, TooComplex, withLengths } from './automaton.js';
import { beyondAscii, characterSequences, holds, without } from './characters.js';
import { patternTerm } from './pattern.js';
import { impossible, literal, type Rules, type Sequence, token } from './rules.js';

export interface Quoting {
  open: Sequence;
  /** Comes between the text and the closer, and is no part of the value. */
  padding?: string;
  closer: Marker;
  /** With JSON's escapes. Otherwise the text is raw. */
  escapes?: boolean;
}

/** Text that is the whole rest of the output. */
export const unquoted: Quoting = { open: [], closer: plain('') };

export interface Lengths {
  min: number;
  max: number;
}

/** The most that all the strings of a grammar may cost. Past it, the functions here throw `TooComplex`. */
export interface Budget {
  /** XGrammar's time, in units of about 30 ms for the largest vocabularies: see `wordCost`. */
  words: number;
  /** Our own time, in derivatives. */
  steps: number;
}

export const budgets = {
  full: { words: 200, steps: 600_000 },
  /** For tools that are not strict, of which there may be many. */
  thrifty: { words: 80, steps: 150_000 },
  none: { words: Number.POSITIVE_INFINITY, steps: Number.POSITIVE_INFINITY },
};

export const anyLength: Lengths = { min: 0, max: Number.POSITIVE_INFINITY };

const runningTextCost = 3;
/** For reading a pattern, in steps. */
const patternCharacterCost = 20;

function spend(rules: Rules, budget: Budget, kind: keyof Budget, cost: number): void {
  if (cost > 0 && rules.spent[kind] + cost > budget[kind]) throw new TooComplex();
  rules.spent[kind] += cost;
}

/** In a string of bounded length, no token has more characters than this. */
const longestToken = 16;
/** Nor more than this before the closing quote, until the bound is near. */
const longestBeforeQuote = 2;

const afterJsonString = String.raw`[,:}\] \n<\x01]`;
const shortEscapes = ['"', '\\', '\n', '\r', '\t'];
const hexDigit = '[0-9a-fA-F]';

function except(ranges: Ranges, characters: readonly string[]): Ranges {
  return characters.reduce(
    (kept, character) => without(kept, [character.charCodeAt(0), character.charCodeAt(0)]),
    ranges,
  );
}

/** What a constrained string may hold. Leaving out `<` keeps a closing tag out of raw text. */
function alphabetOf({ escapes, closer }: Quoting): Ranges {
  const text: Ranges = [[0x09, 0x0a], [0x0d, 0x0d], [0x20, 0x7f], ...beyondAscii];
  return escapes || closer.control || closer.text === '' ? text : except(text, ['<']);
}

function closing({ padding, closer }: Quoting): Sequence {
  return [...(padding ? [literal(padding)] : []), token(closer)];
}

/** The ways to write one of these characters. */
function spellings(ranges: Ranges, { escapes }: Quoting): Sequence[] {
  if (!escapes) return characterSequences(ranges);
  const escapedForms = shortEscapes
    .filter((character) => holds(ranges, character))
    .map((character) => [literal(escaped(character))]);
  return [...characterSequences(except(ranges, shortEscapes)), ...escapedForms];
}

/** Undefined if the quoting cannot hold this text. */
export function quoted(text: string, quoting: Quoting): Sequence | undefined {
  const written = quoting.escapes ? escaped(text) : text;
  const unsafe =
    !quoting.escapes && (text.includes('\x01') || (!quoting.closer.control && text.includes(quoting.closer.text)));
  return unsafe ? undefined : [...quoting.open, literal(written), ...closing(quoting)];
}

/** The rules below start after the opening quote. */
function anyText(rules: Rules, quoting: Quoting): string {
  if (!quoting.escapes) return rules.textThrough(quoting.closer);
  return rules.shared('JSON text', () => {
    // Half of a surrogate pair is no text, and Pydantic's parser refuses it.
    const unit = (first: string, second: string): string[] => [literal('u'), first, second, hexDigit, hexDigit];
    const escapeTail = rules.add([
      [String.raw`["\\/bfnrt]`],
      unit('[0-9a-cefA-CEF]', hexDigit),
      unit('[dD]', '[0-7]'),
      [...unit('[dD]', '[89abAB]'), literal('\\'), ...unit('[dD]', '[c-fC-F]')],
    ]);
    return rules.recursive(
      (self) => [closing(quoting), [String.raw`[^\x00-\x1f"\\]`, self], [literal('\\'), escapeTail, self]],
      afterJsonString,
    );
  });
}

/** A state for each character. Strings that near their bounds alike share them. */
function shortText(rules: Rules, quoting: Quoting, { min, max }: Lengths, budget: Budget): string {
  if (min > max) return rules.add([]);
  return rules.shared(`${JSON.stringify(quoting)} ${min} to ${max}`, () => {
    const rest = shortText(rules, quoting, { min: Math.max(min - 1, 0), max: max - 1 }, budget);
    spend(rules, budget, 'words', max > 0 ? runningTextCost : 0);
    const longer = spellings(alphabetOf(quoting), quoting).map((spelling) => [...spelling, rest]);
    return rules.recursive(
      () => [...(min === 0 ? [closing(quoting)] : []), ...longer],
      quoting.escapes ? afterJsonString : undefined,
    );
  });
}

/**
 * One character, after which `longestToken - 1` more must always be allowed. XGrammar trusts the lookahead of a
 * rule that is named once, and not last, so this one state decides about all tokens at compile time.
 */
function countedCharacter(rules: Rules, quoting: Quoting): string {
  return rules.shared(`${JSON.stringify(quoting)} one`, () => {
    const [bare = [], ...escapedForms] = spellings(alphabetOf(quoting), quoting);
    // A rule that names no other would be inlined, and lose its lookahead.
    const others = rules.add([...escapedForms, [impossible]]);
    const lookahead = `${bare.join(' ')} `.repeat(longestToken - 1) + impossible;
    const character = rules.recursive(() => [bare, [others]], lookahead);
    return rules.add([[character, rules.add([[], [impossible]])]]);
  });
}

function countedText(rules: Rules, quoting: Quoting, { min, max }: Lengths, budget: Budget): string {
  if (max <= longestToken) return shortText(rules, quoting, { min, max }, budget);
  if (min === 0 && max === Number.POSITIVE_INFINITY) return anyText(rules, quoting);
  const character = countedCharacter(rules, quoting);
  if (max === Number.POSITIVE_INFINITY) {
    // Padding that is counted is taken from the value again.
    const least = min + (quoting.padding?.length ?? 0);
    return rules.add([[rules.repeat(character, least, least), anyText(rules, quoting)]]);
  }
  const bulk = max - longestToken;
  return rules.add([
    [
      rules.repeat(character, bulk, bulk),
      shortText(rules, quoting, { min: Math.max(min - bulk, 0), max: longestToken }, budget),
    ],
    [rules.repeat(character, min, bulk - 1), shortText(rules, quoting, { min: 0, max: longestBeforeQuote }, budget)],
  ]);
}

/** A state that matches letters but no space costs 1, since most words of a vocabulary start with a space. */
function wordCost(automaton: Automaton): number {
  const takes = (edges: Automaton[number]['edges'], character: string): boolean =>
    edges.some(({ ranges }) => holds(ranges, character));
  return automaton.reduce((cost, { edges }) => {
    const ranges = edges.reduce((count, edge) => count + edge.ranges.length, 0);
    const words = [...'nst'].every((letter) => takes(edges, letter)) ? (takes(edges, ' ') ? runningTextCost : 1) : 0;
    return cost + words + Math.floor(ranges / 32);
  }, 0);
}

function automatonText(rules: Rules, quoting: Quoting, automaton: Automaton): string {
  const names = automaton.map(() => rules.reserve());
  for (const [index, { accepts, edges }] of automaton.entries()) {
    const steps = edges.flatMap(({ ranges, to }) =>
      spellings(ranges, quoting).map((spelling) => [...spelling, names[to] as string]),
    );
    const lookahead = quoting.escapes ? afterJsonString : quoting === unquoted ? impossible : undefined;
    rules.define(names[index] as string, [...(accepts ? [closing(quoting)] : []), ...steps], lookahead);
  }
  return names[0] as string;
}

export function boundedString(rules: Rules, quoting: Quoting, lengths: Lengths, budget: Budget): string {
  return rules.add([[...quoting.open, countedText(rules, quoting, lengths, budget)]]);
}

/** By grammar. A pattern is tried with and without its lengths, and must not use up the budget twice. */
const automata = new WeakMap<Rules, Map<string, Automaton>>();

function automatonOf(rules: Rules, alphabet: Ranges, patterns: string[], budget: Budget): Automaton {
  const known = automata.get(rules) ?? new Map<string, Automaton>();
  automata.set(rules, known);
  const key = JSON.stringify([alphabet, patterns, budget]);
  if (!known.has(key)) {
    // The empty automaton stays if the work below throws.
    known.set(key, []);
    spend(rules, budget, 'steps', patternCharacterCost * patterns.join('').length);
    const terms = new Terms(() => spend(rules, budget, 'steps', 1));
    known.set(key, terms.automaton(terms.all(patterns.map((pattern) => patternTerm(pattern, terms))), alphabet));
  }
  return known.get(key) as Automaton;
}

/** Also throws `TooComplex` if a pattern cannot be read, or nothing matches. */
export function patternString(
  rules: Rules,
  quoting: Quoting,
  patterns: string[],
  lengths: Lengths,
  budget: Budget,
): string {
  return rules.shared(JSON.stringify([quoting, patterns, lengths]), () => {
    const automaton = withLengths(automatonOf(rules, alphabetOf(quoting), patterns, budget), lengths.min, lengths.max);
    if (automaton.length === 0) throw new TooComplex();
    spend(rules, budget, 'words', wordCost(automaton));
    return rules.add([[...quoting.open, automatonText(rules, quoting, automaton)]]);
  });
}
