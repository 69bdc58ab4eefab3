/** The ways in which the dialects write values. One schema compiler serves them all. */
import { type Marker, plain } from '../parse/input.js';
import { literal, type Rules, type Sequence, token } from './rules.js';
import { type Quoting, quoted } from './strings.js';

export interface Notation {
  name: string;
  text: Quoting;
  /** Where a value is raw text: the only types that can be written, and what follows the word `null`. */
  raw?: { afterNull: Sequence };
  /** Around an object's members, and between them. */
  brackets: { open: Sequence; separator: Sequence; close: Sequence };
  /** Allowed after an opening bracket, a comma or a colon, and before a closing bracket. */
  space(rules: Rules): Sequence;
  /** With all that comes before the value. Undefined if it cannot be written. */
  key(name: string): Sequence | undefined;
  /** The same for keys that the model picks. */
  anyKey: { quoting: Quoting; pattern?: string; after: Sequence };
  sortsKeys?: boolean;
  /** How a member's value is written, given whether the parser will take it for text. */
  member(isText: () => boolean): { notation: Notation; after: Sequence };
}

const braces = { open: [literal('{')], separator: [literal(',')], close: [literal('}')] };
const jsonQuoting: Quoting = { open: [literal('"')], closer: plain('"'), escapes: true };
const identifier = '^[A-Za-z0-9_][A-Za-z0-9_.-]*$';
const noSpace = (): Sequence => [];

/** The most spaces or tabs after a newline. */
const maxIndent = 20;

/** Nothing, a space, or a newline and an indent. */
function jsonSpace(rules: Rules): Sequence {
  const rule = rules.shared('JSON space', () => {
    const indents = Array.from({ length: maxIndent + 1 }, (_none, width) => width).flatMap((width) => [
      `\n${' '.repeat(width)}`,
      ...(width > 0 && width <= maxIndent / 2 ? [`\n${'\t'.repeat(width)}`] : []),
    ]);
    // Without the lookahead, every token that starts with a space would be tried again at each step.
    return rules.recursive(
      () => [[], ...[' ', ...indents].map((text) => [literal(text)])],
      String.raw`["{}\[\]0-9tfn-]`,
    );
  });
  return [rule];
}

export const jsonNotation: Notation = {
  name: 'JSON',
  text: jsonQuoting,
  brackets: braces,
  space: jsonSpace,
  key: (name) => [literal(`${JSON.stringify(name)}:`)],
  anyKey: { quoting: jsonQuoting, after: [literal(':')] },
  member: () => ({ notation: jsonNotation, after: [] }),
};

/** Gemma's: JSON's brackets, bare keys in sorted order, and raw strings between two tokens. */
export function bareKeyNotation(quote: Marker): Notation {
  const text: Quoting = { open: [token(quote)], closer: quote };
  const notation: Notation = {
    name: 'bare keys',
    text,
    brackets: braces,
    space: noSpace,
    key(name) {
      const key = new RegExp(identifier).test(name) ? [literal(name)] : quoted(name, text);
      return key && [...key, literal(':')];
    },
    anyKey: { quoting: { open: [], closer: plain(':') }, pattern: identifier, after: [] },
    sortsKeys: true,
    member: () => ({ notation, after: [] }),
  };
  return notation;
}

/** A tag around each argument. Declared strings are raw text, and all else is JSON. */
export function taggedNotation(tags: {
  keyStart: Sequence;
  keyEnd: string;
  padding: string;
  closer: Marker;
}): Notation {
  const { keyStart, keyEnd, padding, closer } = tags;
  const closing = [literal(padding), token(closer)];
  const newline = literal('\n');
  const tagged: Notation = {
    name: 'tags',
    text: { open: [], padding, closer },
    brackets: { open: [], separator: [], close: [] },
    space: noSpace,
    key: (name) => (/["<>\n]/.test(name) ? undefined : [...keyStart, literal(name + keyEnd)]),
    anyKey: { quoting: { open: keyStart, closer: plain(keyEnd) }, pattern: identifier, after: [] },
    member: (isText) =>
      isText() ? { notation: raw, after: [newline] } : { notation: jsonNotation, after: [...closing, newline] },
  };
  const raw: Notation = { ...tagged, name: 'raw', raw: { afterNull: closing } };
  return tagged;
}
