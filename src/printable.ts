/** Control characters, line and paragraph separators, and changes of the writing direction. */
const ACTS_ON_A_TERMINAL = /[\p{Cc}\u2028\u2029\p{Bidi_Control}]/gu;

/** Spells them as JSON does, so that text from outside stays one line of text. */
export function printable(text: string): string {
  return text.replace(ACTS_ON_A_TERMINAL, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`);
}
