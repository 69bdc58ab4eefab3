/**
 * Reads llama.cpp's GBNF into rules. XGrammar has a reader for nearly the same syntax, but its classes match bytes
 * and not characters, and a client's grammar must fit in behind a model's reasoning.
 */
import type { Ranges } from './automaton.js';
import { characterSequences, without } from './characters.js';
import { Rules, type Sequence } from './rules.js';
import { addTuned } from './tuning.js';

/** The message says what is wrong and where. */
export class GbnfError extends Error {}

const maxNesting = 256;
const maxRepeats = 2 ** 31;
/** Every character but the surrogates and the three lowest, which no token may hold. */
const writable: Ranges = [
  [0x03, 0xd7ff],
  [0xe000, 0x10ffff],
];
const shortEscapes: Record<string, string> = { t: '\t', r: '\r', n: '\n' };

const syntax = {
  space: /\s+|#[^\r\n]*/y,
  // llama.cpp has no underscore in a name, but grammars that were written for vLLM do.
  name: /[\w-]+/y,
  hexEscape: /\\(?:x([\da-fA-F]{2})|u([\da-fA-F]{4})|U(00(?:0[\da-fA-F]|10)[\da-fA-F]{4}))/y,
  shortEscape: /\\([trn\\"[\]-])/y,
  character: /[^\\]/uy,
  rangeDash: /-(?!\])/y,
  quantifier: /([*+?])|\{\s*(\d+)\s*(?:(,)\s*(\d+)?\s*)?\}/y,
};

class GbnfReader {
  private at = 0;
  private depth = 0;
  /** By the grammar's own names. `at` is the first mention. */
  private readonly named = new Map<string, { rule: string; at: number; defined: boolean }>();

  constructor(
    private readonly text: string,
    private readonly rules: Rules,
    private readonly maxSize: number,
  ) {}

  read(): string {
    for (this.skipSpace(); this.at < this.text.length; ) {
      const name = this.takeDefinition() ?? this.fail('expected a rule, as in root ::= "text"');
      const entry = this.entryOf(name, this.at);
      entry.defined = true;
      this.rules.define(entry.rule, this.readAlternatives());
    }
    for (const [name, { defined, at }] of this.named) if (!defined) this.fail(`the rule "${name}" is not defined`, at);
    const root = this.named.get('root');
    if (!root) throw new GbnfError('the grammar has no rule "root"');
    return root.rule;
  }

  private fail(reason: string, at = this.at): never {
    const lines = this.text.slice(0, at).split('\n');
    throw new GbnfError(`${reason}, at line ${lines.length}, column ${(lines.at(-1) as string).length + 1}`);
  }

  private match(pattern: RegExp): RegExpExecArray | null {
    pattern.lastIndex = this.at;
    const match = pattern.exec(this.text);
    this.at += match?.[0].length ?? 0;
    return match;
  }

  private takes(text: string): boolean {
    const found = this.text.startsWith(text, this.at);
    if (found) this.at += text.length;
    return found;
  }

  private skipSpace(): void {
    while (this.match(syntax.space));
  }

  private entryOf(name: string, at: number): { rule: string; defined: boolean } {
    const entry = this.named.get(name) ?? { rule: this.rules.reserve(), at, defined: false };
    this.named.set(name, entry);
    return entry;
  }

  /** Takes `NAME ::=`, or nothing. */
  private takeDefinition(): string | undefined {
    const start = this.at;
    const name = this.match(syntax.name)?.[0];
    this.skipSpace();
    if (name !== undefined && this.takes('::=')) return name;
    this.at = start;
    return undefined;
  }

  private seesDefinition(): boolean {
    const start = this.at;
    const found = this.takeDefinition() !== undefined;
    this.at = start;
    return found;
  }

  private readAlternatives(): Sequence[] {
    const alternatives = [this.readSequence()];
    while (this.takes('|')) alternatives.push(this.readSequence());
    return alternatives;
  }

  private readSequence(): Sequence {
    const items: string[] = [];
    for (this.skipSpace(); !/^[|)]?$/.test(this.text.charAt(this.at)) && !this.seesDefinition(); ) {
      items.push(this.readRepeats(this.readItem()));
      if (this.rules.size + items.length > this.maxSize) this.fail('the grammar is too large to compile');
    }
    return items;
  }

  private readRepeats(item: string): string {
    for (let repeated = item; ; ) {
      this.skipSpace();
      const start = this.at;
      const quantifier = this.match(syntax.quantifier);
      if (!quantifier) return repeated;
      const [, sign, least, comma, most] = quantifier;
      const min = sign ? Number(sign === '+') : Number(least);
      const max = sign === '?' ? 1 : sign || (comma && !most) ? Number.POSITIVE_INFINITY : Number(most ?? least);
      if (min > Math.min(max, maxRepeats)) this.fail(`${quantifier[0]} is no possible number of repeats`, start);
      repeated = this.rules.repeat(repeated, min, max > maxRepeats ? Number.POSITIVE_INFINITY : max);
    }
  }

  private readItem(): string {
    const start = this.at;
    if (this.takes('"')) return this.readLiteral();
    if (this.takes('[')) return this.readClass();
    if (this.takes('.')) return this.oneCharacter(writable);
    if (this.takes('(')) return this.readGroup();
    const name = this.match(syntax.name)?.[0];
    if (name !== undefined) return this.entryOf(name, start).rule;
    if (this.takes('<') || this.takes('!<')) this.fail('a token cannot be matched: write its text in quotes', start);
    return this.fail(`unexpected ${JSON.stringify(this.text.charAt(start))}`);
  }

  private readGroup(): string {
    if (++this.depth > maxNesting) this.fail(`groups are nested past the limit of ${maxNesting}`);
    const alternatives = this.readAlternatives();
    if (!this.takes(')')) this.fail('expected ")"');
    this.depth--;
    return this.rules.add(alternatives);
  }

  private readCharacter(closer: string): number {
    const hex = this.match(syntax.hexEscape);
    if (hex) return Number.parseInt(hex[0].slice(2), 16);
    const escaped = this.match(syntax.shortEscape)?.[1];
    const character = escaped ? (shortEscapes[escaped] ?? escaped) : this.match(syntax.character)?.[0];
    return character?.codePointAt(0) ?? this.fail(this.at < this.text.length ? 'unknown escape' : `expected ${closer}`);
  }

  private readLiteral(): string {
    let text = '';
    while (!this.takes('"')) text += String.fromCodePoint(this.readCharacter('a closing quote'));
    return this.rules.text(text);
  }

  private readClass(): string {
    const negated = this.takes('^');
    let outside = writable;
    while (!this.takes(']')) {
      const low = this.readCharacter('"]"');
      const high = this.match(syntax.rangeDash) ? this.readCharacter('"]"') : low;
      if (low <= high) outside = without(outside, [low, high]);
    }
    return this.oneCharacter(negated ? outside : outside.reduce(without, writable));
  }

  /** A class stays in its sequence where it can, since XGrammar decides more tokens ahead of time within one rule. */
  private oneCharacter(ranges: Ranges): string {
    const sequences = characterSequences(ranges);
    const items = sequences.flat();
    return items.length === 1 ? (items[0] as string) : this.rules.add(sequences);
  }
}

/** The rule of the grammar's `root`. `maxSize` bounds its size as it is written. */
export function gbnfRule(rules: Rules, grammar: string, maxSize: number): string {
  const own = new Rules();
  const root = new GbnfReader(grammar, own, maxSize).read();
  const { size } = rules;
  const tuned = addTuned(rules, own.bodies(), root, maxSize);
  rules.size = size + own.size;
  return tuned;
}
