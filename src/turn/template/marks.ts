import { randomInt } from 'node:crypto';

/** A run of the rendered prompt. */
export type PromptPart = { message?: number } & (
  | { kind: 'template' | 'literal'; text: string }
  /** The ids that the model generated for this assistant turn. */
  | { kind: 'generated'; turn: number }
  | { kind: 'image'; number: number }
);

// Digits come through every filter unchanged. No client can forge a mark, because the secret never leaves the thread.
const SECRET = Array.from({ length: 24 }, () => randomInt(10)).join('');
const KINDS = { literal: 0, message: 1, generated: 2, image: 3, filler: 4 } as const;
const NUMBER_DIGITS = 9;
const MARK_LENGTH = SECRET.length + 1 + NUMBER_DIGITS;

function mark(kind: keyof typeof KINDS, number: number): string {
  return SECRET + KINDS[kind] + String(number).padStart(NUMBER_DIGITS, '0');
}

export const messageMark = (index: number): string => mark('message', index);
export const generatedMark = (turn: number): string => mark('generated', turn);
export const imageMark = (number: number): string => mark('image', number);
/** How every image's mark starts. */
export const IMAGE_MARK = SECRET + KINDS.image;
/** The text of a reply that only a template's count of turns needs. */
export const FILLER_MARK = mark('filler', 0);
export const hasMarks = (text: string): boolean => text.includes(SECRET);
export const withoutMarks = (text: string): string =>
  text.replace(new RegExp(`${SECRET}\\d{${1 + NUMBER_DIGITS}}`, 'g'), '');

/** Breaks each control token's spelling behind its first character, which then reaches the worker as literal text. */
export function controlEscaper(spellings: string[]): (text: string) => string {
  const patterns = spellings.filter(Boolean).map((spelling) => spelling.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&'));
  if (patterns.length === 0) return (text) => text;
  const pattern = new RegExp(patterns.join('|'), 'g');
  return (text) => {
    let escaped = '';
    let done = 0;
    pattern.lastIndex = 0;
    for (let match = pattern.exec(text); match; match = pattern.exec(text)) {
      const width = (text.codePointAt(match.index) ?? 0) > 0xffff ? 2 : 1;
      escaped += text.slice(done, match.index + width) + mark('literal', width);
      done = match.index + width;
      // Another spelling may start inside this one.
      pattern.lastIndex = done;
    }
    return escaped + text.slice(done);
  };
}

/** Cuts rendered text at its marks. A part's `message` is set where a message starts. */
export function splitAtMarks(rendered: string): PromptPart[] {
  const parts: PromptPart[] = [];
  let message: number | undefined = 0;
  const add = (part: PromptPart): void => {
    if ('text' in part && part.text === '') return;
    if (message !== undefined) part.message = message;
    parts.push(part);
    message = undefined;
  };
  let done = 0;
  for (let at = rendered.indexOf(SECRET); at >= 0; at = rendered.indexOf(SECRET, done)) {
    const kind = Number(rendered[at + SECRET.length]);
    const number = Number(rendered.slice(at + SECRET.length + 1, at + MARK_LENGTH));
    const literalStart = kind === KINDS.literal ? Math.max(done, at - number) : at;
    add({ kind: 'template', text: rendered.slice(done, literalStart) });
    add({ kind: 'literal', text: rendered.slice(literalStart, at) });
    if (kind === KINDS.message) message = number;
    if (kind === KINDS.generated) add({ kind: 'generated', turn: number });
    if (kind === KINDS.image) add({ kind: 'image', number });
    done = at + MARK_LENGTH;
  }
  add({ kind: 'template', text: rendered.slice(done) });
  return parts;
}
