/**
 * Rewrites a client's grammar so that its masks are quick. At each step XGrammar tries again every token that may run
 * past the end of the current rule. In a rule for one character, or for optional space, that is most of the vocabulary.
 */
import { impossible, isRuleName, type Rules, type Sequence } from './rules.js';

export type Bodies = Map<string, readonly Sequence[]>;

/** A rule with more alternatives is not copied into its users. */
const maxCopiedAlternatives = 24;
/** Enough for a rule of one character that is named through two others. */
const inliningPasses = 3;
/** A grammar whose sets of characters have not settled by then gets no lookaheads. */
const maxFollowPasses = 100;

/** A set of first characters has a bit for each of ASCII, and this one for all others. */
const beyondAscii = 1n << 128n;
const asciiCodes = Array.from({ length: 128 }, (_none, code) => code);

/** Copies each rule for one character into the sequences that name it. `room` bounds the items that this adds. */
function inlineCharacters(bodies: Bodies, room: number): void {
  let left = room;
  const bodyOf = (item: string): readonly Sequence[] => bodies.get(item) ?? [];
  const isClasses = (sequence: Sequence): boolean => sequence.length > 0 && sequence.every((item) => item[0] === '[');
  const isCharacter = (item: string): boolean =>
    bodyOf(item).length <= maxCopiedAlternatives && bodyOf(item).some(isClasses);
  const asOneItem = (sequence: Sequence): Sequence => {
    const name = `rest${bodies.size}`;
    bodies.set(name, [sequence]);
    return [name];
  };
  const inlined = (sequence: Sequence, self: string): readonly Sequence[] => {
    const at = sequence.findIndex((item, index) => item !== self && isCharacter(item) && index < sequence.length - 1);
    // An alternative that is only such a rule makes this one a rule for one character too.
    const [first = '', ...others] = sequence;
    const isAlias = sequence.length === 1 && first !== self && isCharacter(first);
    if (left < 0 || (at < 0 && !isAlias)) return [sequence];
    left -= sequence.length;
    if (at > 0) return [[...sequence.slice(0, at), ...asOneItem(sequence.slice(at))]];
    const rest = others.length > 1 ? asOneItem(others) : others;
    const copies = bodyOf(first).map((alternative) => [...alternative, ...rest]);
    left -= copies.flat().length;
    return copies;
  };
  for (let pass = 0; pass < inliningPasses; pass++) {
    for (const [name, body] of bodies)
      bodies.set(
        name,
        body.flatMap((sequence) => inlined(sequence, name)),
      );
  }
}

/** Of a literal or a class. Both are spelled so that JavaScript can read them. */
function firstOfTerminal(item: string): bigint {
  if (item[0] === '"') return 1n << BigInt(Math.min((JSON.parse(item) as string).charCodeAt(0), 128));
  const pattern = new RegExp(item);
  const beyond = /^\[\^|\\u00[89a-f]/.test(item) ? beyondAscii : 0n;
  return asciiCodes.reduce(
    (set, code) => (pattern.test(String.fromCharCode(code)) ? set | (1n << BigInt(code)) : set),
    beyond,
  );
}

/** The characters that can come directly behind each rule. */
function followSets(bodies: Bodies): Map<string, bigint> | undefined {
  const terminals = new Set([...bodies.values()].flat(2).filter((item) => !isRuleName(item)));
  const first = new Map([...terminals].map((item) => [item, firstOfTerminal(item)]));
  const follow = new Map<string, bigint>();
  const nullable = new Set<string>();
  let changed = true;
  const widen = (sets: Map<string, bigint>, name: string, more: bigint): void => {
    const set = sets.get(name) ?? 0n;
    changed ||= (set | more) !== set;
    sets.set(name, set | more);
  };
  for (let pass = 0; changed; pass++) {
    if (pass === maxFollowPasses) return undefined;
    changed = false;
    for (const [name, body] of bodies) {
      for (const sequence of body) {
        let [starts, mayEnd] = [0n, true];
        for (const item of sequence.toReversed()) {
          if (isRuleName(item)) widen(follow, item, starts | (mayEnd ? (follow.get(name) ?? 0n) : 0n));
          starts = (first.get(item) ?? 0n) | (nullable.has(item) ? starts : 0n);
          mayEnd &&= nullable.has(item);
        }
        widen(first, name, starts);
        changed ||= mayEnd && !nullable.has(name);
        if (mayEnd) nullable.add(name);
      }
    }
  }
  return follow;
}

function lookaheadOf(set: bigint): string {
  if (set === 0n) return impossible;
  const negated = (set & beyondAscii) !== 0n;
  const listed = asciiCodes.filter((code) => ((set >> BigInt(code)) & 1n) === (negated ? 0n : 1n));
  return `[${negated ? '^' : ''}${listed.map((code) => `\\u${code.toString(16).padStart(4, '0')}`).join('')}]`;
}

/** Adds these rules to the grammar, and gives the new name of `root`, behind which the output must end. */
export function addTuned(rules: Rules, bodies: Bodies, root: string, room: number): string {
  inlineCharacters(bodies, room);
  const follow = followSets(bodies);
  const names = new Map([...bodies.keys()].map((name) => [name, rules.reserve()]));
  const renamed = (item: string): string => names.get(item) ?? item;
  const reached = new Set([root]);
  for (const name of reached) {
    const body = bodies.get(name) ?? [];
    for (const item of body.flat()) if (isRuleName(item)) reached.add(item);
    rules.define(
      renamed(name),
      body.map((sequence) => sequence.map(renamed)),
      follow && lookaheadOf(follow.get(name) ?? 0n),
    );
  }
  // XGrammar takes the lookahead of a rule that is never named last for exact, and these only rule tokens out.
  const namedLast = rules.oneOf([...reached].map(renamed));
  return rules.add([[renamed(root)], [impossible, namedLast]]);
}
