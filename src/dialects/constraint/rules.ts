/** Builds a grammar in XGrammar's EBNF. An item is the name of a rule, a quoted literal or a character class. */
import type { Marker } from '../parse/input.js';

export type Sequence = readonly string[];

/** A tag at which free text ends, and the rule of all that follows it. */
export interface Exit {
  marker: Marker;
  rule: string;
}

interface Rule {
  alternatives: readonly Sequence[];
  lookahead?: string;
  /** A body in XGrammar's own words. `alternatives` then only lists the rules that it names. */
  macro?: string;
}

/** A grammar spells a control token between two of these, and no other token may contain one. */
const controlFence = '\x01';

/** No token may contain this either, so it can never be matched. */
export const impossible = String.raw`"\x02"`;

/** Never `\x`, which takes as many digits as follow it. */
function unicodeEscape(character: string): string {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
}

export function literal(text: string): string {
  return `"${text.replace(/["\\\p{Cc}]/gu, unicodeEscape).replace(/\p{Surrogate}/gu, '\ufffd')}"`;
}

export function token({ text, control }: Marker): string {
  return literal(control ? controlFence + text + controlFence : text);
}

export const isRuleName = (item: string): boolean => item.startsWith('r');

export class Rules {
  /** About how many states the grammar has. XGrammar computes a mask for each. */
  size = 0;
  /** What its strings have cost so far (see `Budget` in `strings.ts`), and its free orders (see `members.ts`). */
  readonly spent = { words: 0, steps: 0, orders: 0 };
  private readonly rules = new Map<string, Rule>();
  private readonly names = new Map<string, string>();
  private readonly productive = new Set<string>();
  private readonly undecided = new Set<string>();

  /** Alternatives that nothing can match are left out in the end, and so may be given freely. */
  add(alternatives: readonly Sequence[]): string {
    return this.intern({ alternatives });
  }

  oneOf(items: ReadonlyArray<string | undefined>): string {
    return this.add(items.flatMap((item) => (item === undefined ? [] : [[item]])));
  }

  /** A client's own text, as an item. Nothing matches it if it has a character that no token may hold. */
  text(text: string): string {
    if (['\0', controlFence, '\x02'].some((character) => text.includes(character))) return this.add([]);
    return text === '' ? this.add([[]]) : literal(text);
  }

  /** The alternatives of every rule so far. */
  bodies(): Map<string, readonly Sequence[]> {
    return new Map([...this.rules].map(([name, { alternatives }]) => [name, alternatives]));
  }

  /** A name whose alternatives are given later, by `define`. */
  reserve(): string {
    const name = `r${this.rules.size}`;
    this.rules.set(name, { alternatives: [] });
    return name;
  }

  define(name: string, alternatives: readonly Sequence[], lookahead?: string): void {
    this.store(name, { alternatives, ...(lookahead && { lookahead }) });
  }

  recursive(build: (self: string) => readonly Sequence[], lookahead?: string): string {
    const name = this.reserve();
    this.define(name, build(name), lookahead);
    return name;
  }

  /** Builds a rule once for each key. */
  shared(key: string, build: () => string): string {
    const name = this.names.get(key) ?? build();
    this.names.set(key, name);
    return name;
  }

  /** One item or more. */
  series(item: string, separator: Sequence): string {
    return this.recursive((self) => [[item], [item, ...separator, self]]);
  }

  /** Halving keeps the number of rules, and of parses alive at once, logarithmic. XGrammar's `{m,n}` does not. */
  repeat(item: string, min: number, max: number): string {
    if (min > max) return this.add([]);
    if (max === 0) return this.add([[]]);
    if (min === max) {
      const half = this.repeat(item, Math.floor(min / 2), Math.floor(min / 2));
      return min === 1 ? item : this.add([[half, half, ...(min % 2 === 1 ? [item] : [])]]);
    }
    if (min > 0) return this.add([[this.repeat(item, min, min), this.repeat(item, 0, max - min)]]);
    if (max === Number.POSITIVE_INFINITY)
      return this.shared(`${item}*`, () => this.recursive((self) => [[], [item, self]]));
    return this.shared(`${item}<=${max}`, () => {
      const block = 2 ** Math.floor(Math.log2(max));
      return this.oneOf([this.repeat(item, 0, block - 1), this.repeat(item, block, max)]);
    });
  }

  /** Up to two newlines. */
  lineBreaks(): string {
    return this.add([[], [literal('\n')], [literal('\n\n')]]);
  }

  /** Any text without control tokens, up to and with the first such marker. */
  textThrough(marker: Marker): string {
    if (marker.control) return this.add([[this.add([[String.raw`[^\x01]*`]]), token(marker)]]);
    return this.dispatch([], `stop_eos=false, stop_str=(${token(marker)})`);
  }

  /** Any text without control tokens. It may end anywhere, and at an exit it must go on by that exit's rule. */
  freeText(exits: readonly Exit[]): string {
    return this.dispatch(exits, 'stop_eos=true, stop_str=()');
  }

  /** Whether some text matches the rule. */
  canMatch(name: string): boolean {
    for (let found = true; found; ) {
      found = false;
      for (const candidate of this.undecided) {
        if (!this.rules.get(candidate)?.alternatives.some((sequence) => this.isViable(sequence))) continue;
        this.undecided.delete(candidate);
        this.productive.add(candidate);
        found = true;
      }
    }
    return this.productive.has(name);
  }

  /** The rules that the root can reach, without the alternatives in which a generation would get stuck. */
  print(root: string): string {
    this.canMatch(root);
    const lines = [`root ::= ${root}`];
    const reached = new Set([root]);
    for (const name of reached) {
      const { alternatives, lookahead, macro } = this.rules.get(name) as Rule;
      const viable = alternatives.filter((sequence) => this.isViable(sequence));
      for (const item of viable.flat()) if (isRuleName(item)) reached.add(item);
      const body = macro ?? viable.map((sequence) => sequence.join(' ') || '""').join(' | ');
      lines.push(`${name} ::= ${body}${lookahead ? ` (= ${lookahead})` : ''}`);
    }
    return lines.join('\n');
  }

  private dispatch(exits: readonly Exit[], ending: string): string {
    const afterFence = this.add([
      [impossible],
      ...exits
        .filter(({ marker }) => marker.control)
        .map(({ marker, rule }) => [literal(marker.text + controlFence), rule]),
    ]);
    const tags = [
      ...exits.filter(({ marker }) => !marker.control),
      { marker: { text: controlFence, control: false }, rule: afterFence },
    ];
    const pairs = tags.map(({ marker, rule }) => `(${token(marker)}, ${rule})`).join(', ');
    const macro = `TagDispatch(${pairs}, ${ending}, loop_after_dispatch=false)`;
    return this.intern({ alternatives: [[], ...tags.map(({ rule }) => [rule])], macro });
  }

  private isViable(sequence: Sequence): boolean {
    return sequence.every((item) => !isRuleName(item) || this.productive.has(item));
  }

  private intern(rule: Rule): string {
    return this.shared(rule.macro ?? rule.alternatives.map((sequence) => `(${sequence.join(' ')})`).join(''), () => {
      const name = this.reserve();
      this.store(name, rule);
      return name;
    });
  }

  private store(name: string, rule: Rule): void {
    this.rules.set(name, rule);
    this.undecided.add(name);
    for (const sequence of rule.alternatives) {
      for (const item of sequence) this.size += item.startsWith('"') ? item.replace(/\\u..../g, 'u').length - 2 : 1;
    }
  }
}
