/** Reads the regular expressions of JSON Schema. A client's pattern is never run, only its single characters are. */
import { type Ranges, type Term, type Terms, TooComplex } from './automaton.js';

/** Gives the term for this part of a pattern followed by all the rest, which is what a lookahead needs. */
type Part = (rest: Term) => Term;

const maxPatternLength = 2000;
const atomSyntax =
  /\[(?:\\.|[^\]\\])*\]|\\(?:[pPu]\{[^}]*\}|u[\da-fA-F]{4}|x[\da-fA-F]{2}|c[A-Za-z]|[^bBk1-9])|[^\\()|^$]/suy;
const quantifierSyntax = /(?:([*+?])|\{(\d+)(,(\d*))?\})\??/y;
const groupSyntax = /\((?:\?(?::|P?<[A-Za-z_$][\w$]*>|([=!]))|(?!\?))/y;

/** The code units below and above the surrogates, each at its own offset from the start. */
let planes: Array<{ start: number; text: string }> | undefined;

function unitsFrom(start: number, end: number): { start: number; text: string } {
  return { start, text: Array.from({ length: end - start }, (_none, at) => String.fromCharCode(start + at)).join('') };
}

function runsOf(atom: string): RegExp {
  try {
    return new RegExp(`(?:${atom})+`, 'gu');
  } catch {
    // Escapes such as `\-` and `\_` are common, and only valid without the flag.
    return new RegExp(`(?:${atom})+`, 'g');
  }
}

/** Beyond the basic plane, it holds all characters or none. */
function rangesOf(atom: string): Ranges {
  if (/^[\w -]$/.test(atom)) return [[atom.charCodeAt(0), atom.charCodeAt(0)]];
  planes ??= [unitsFrom(0, 0xd800), unitsFrom(0xe000, 0x10000)];
  const runs = runsOf(atom);
  const ranges = planes.flatMap(({ start, text }) =>
    [...text.matchAll(runs)].map(({ 0: run, index }) => [start + index, start + index + run.length - 1] as const),
  );
  const namesNoneBeyond = !/\\[pP]|\\u[{dD]|[\u{10000}-\u{10ffff}]/u.test(atom);
  return namesNoneBeyond && runs.unicode && runs.test('\u{10000}') ? [...ranges, [0x10000, 0x10ffff]] : ranges;
}

class PatternReader {
  private at = 0;
  /** Counts the lookaheads and anchors so far. Neither can be repeated. */
  private assertions = 0;
  /** No character can have been matched yet, so a start anchor can come. */
  private atStart = true;
  private anchored = false;

  constructor(
    private readonly pattern: string,
    private readonly terms: Terms,
  ) {}

  /** A pattern matches anywhere in the string, unless it is anchored. */
  read(): Term {
    const { terms } = this;
    const options: Term[] = [];
    do {
      [this.atStart, this.anchored] = [true, false];
      const option = this.readSequence()(terms.anything);
      // An anchor within one branch of a group holds the other branches to the start too, which only narrows them.
      options.push(this.anchored ? option : terms.chain(terms.anything, option));
    } while (this.takes('|'));
    if (this.at < this.pattern.length) throw new TooComplex();
    return terms.any(options);
  }

  private takes(text: string): boolean {
    if (!this.pattern.startsWith(text, this.at)) return false;
    this.at += text.length;
    return true;
  }

  private match(syntax: RegExp): RegExpExecArray | null {
    syntax.lastIndex = this.at;
    const match = syntax.exec(this.pattern);
    this.at += match?.[0].length ?? 0;
    return match;
  }

  private readSequence(): Part {
    const parts: Part[] = [];
    while (this.at < this.pattern.length && !'|)'.includes(this.pattern.charAt(this.at))) parts.push(this.readRepeat());
    return (rest) => parts.reduceRight((tail, part) => part(tail), rest);
  }

  private readRepeat(): Part {
    const { terms, assertions } = this;
    const part = this.readAtom();
    const quantifier = this.match(quantifierSyntax);
    if (!quantifier) return part;
    if (this.assertions > assertions) {
      if (quantifier[1] !== '?') throw new TooComplex();
      return (rest) => terms.any([part(rest), rest]);
    }
    const [, sign, least, comma, most] = quantifier;
    const min = sign ? Number(sign === '+') : Number(least);
    const max = sign === '?' ? 1 : sign || (comma && !most) ? Number.POSITIVE_INFINITY : Number(most ?? least);
    const repeated = terms.repeat(part(terms.empty), min, max);
    return (rest) => terms.chain(repeated, rest);
  }

  private readAtom(): Part {
    const { terms } = this;
    // The anchors with a backslash are Python's and Rust's, in which clients write their patterns too.
    if (this.takes('^') || this.takes('\\A')) {
      if (!this.atStart) throw new TooComplex();
      this.assertions++;
      this.anchored = true;
      return (rest) => rest;
    }
    if (this.takes('$') || this.takes('\\Z') || this.takes('\\z')) {
      this.assertions++;
      return (rest) => (rest.nullable ? terms.empty : terms.nothing);
    }
    const group = this.match(groupSyntax);
    if (group) return this.readGroup(group[1]);
    const atom = this.match(atomSyntax);
    // JavaScript would misread a class such as `[[:alpha:]]`.
    if (!atom || /\[:[a-z]+:\]$/.test(atom[0])) throw new TooComplex();
    this.atStart = false;
    const set = terms.set(rangesOf(atom[0]));
    return (rest) => terms.chain(set, rest);
  }

  private readGroup(lookahead: string | undefined): Part {
    const { terms, atStart } = this;
    const options: Part[] = [];
    do {
      this.atStart = atStart;
      options.push(this.readSequence());
    } while (this.takes('|'));
    this.atStart = atStart && lookahead !== undefined;
    if (!this.takes(')')) throw new TooComplex();
    const group: Part = (rest) => terms.any(options.map((option) => option(rest)));
    if (!lookahead) return group;
    this.assertions++;
    const ahead = group(terms.anything);
    return (rest) => terms.all([lookahead === '=' ? ahead : terms.not(ahead), rest]);
  }
}

/** Throws a `SyntaxError`. A group may be named in Python's way. */
export function checkSyntax(pattern: string): void {
  new RegExp(pattern.replaceAll('(?P<', '(?<'));
}

/** Throws `TooComplex` for backreferences, lookbehinds, word boundaries and what is no regular expression. */
export function patternTerm(pattern: string, terms: Terms): Term {
  if (pattern.length > maxPatternLength) throw new TooComplex();
  try {
    checkSyntax(pattern);
    return new PatternReader(pattern, terms).read();
  } catch (error) {
    throw error instanceof SyntaxError ? new TooComplex() : error;
  }
}

const date = String.raw`[1-9]\d{3}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)`;
const leapDay = String.raw`(?:[1-9]\d(?:0[48]|[2468][048]|[13579][26])|(?:[2468][048]|[13579][26])00)-02-29`;
const clock = String.raw`(?:[01]\d|2[0-3]):[0-5]\d`;
const time = String.raw`${clock}:[0-5]\d(?:\.\d{1,9})?(?:Z|[+-]${clock})`;
/** In a duration. With more digits, Python's `timedelta` would overflow. */
const count = String.raw`\d{1,6}`;
const uuidOf = (version: number): string =>
  `[0-9a-f]{8}-[0-9a-f]{4}-${version}[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}`;
const label = '[a-z0-9]+(?:-[a-z0-9]+)*';
const octet = String.raw`(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`;
const group = '[0-9a-f]{1,4}';
const uriText = String.raw`(?:[\w.~!$&'()*+,;=:@/?-]|%[0-9A-Fa-f]{2})*`;
/** A URL's parser takes a host whose last label starts with a digit for an address. */
const host = String.raw`(?:(?:${label}\.)*(?=[a-z])${label}|${octet}(?:\.${octet}){3})`;
const uri = String.raw`[a-z][a-z0-9+.-]*://${host}(?::[1-9]\d{0,3})?(?:[/?]${uriText})?(?:#${uriText})?`;
const shortIpv6 = (before: number): string =>
  `${before === 0 ? ':' : `(?:${group}:){${before}}`}:(?:${group}(?::${group}){0,${6 - before}})?`;

/** For each string format, the usual spellings among the valid ones. */
export const formatPatterns: ReadonlyMap<unknown, string> = new Map(
  Object.entries({
    date: `${date}|${leapDay}`,
    time,
    'date-time': `(?:${date}|${leapDay})T${time}`,
    duration: `P(?:${count}W|(?!$)(?:${count}Y)?(?:${count}M)?(?:${count}D)?(?:T(?!$)(?:${count}H)?(?:${count}M)?(?:${count}S)?|))`,
    email: String.raw`[\w+-]+(?:\.[\w+-]+)*@(?:${label}\.)+[a-z]{2,}`,
    hostname: String.raw`(?=[a-z0-9.-]{1,63}$)${label}(?:\.${label})*`,
    ipv4: String.raw`${octet}(?:\.${octet}){3}`,
    ipv6: `${group}(?::${group}){7}|${[0, 1, 2, 3, 4, 5, 6].map(shortIpv6).join('|')}`,
    uri,
    uuid: '[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}',
    ...Object.fromEntries([1, 3, 4, 5, 6, 7, 8].map((version) => [`uuid${version}`, uuidOf(version)])),
  }).map(([format, pattern]) => [format, `^(?:${pattern})$`]),
);
