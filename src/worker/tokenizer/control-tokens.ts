import type { AddedTokenDefinition } from './definition.js';

const WORD_CHARACTER = String.raw`[\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}]`;

function patternOf(token: AddedTokenDefinition): string {
  const spelling = token.content.replace(/[\\^$.*+?()[\]{}|/]/g, '\\$&');
  return token.single_word ? `(?<!${WORD_CHARACTER})${spelling}(?!${WORD_CHARACTER})` : spelling;
}

/** Finds the spellings of control tokens as the library would: leftmost first, and then the longest. */
export class ControlTokens {
  private readonly bySpelling: Map<string, AddedTokenDefinition>;
  private readonly byId: Map<number, AddedTokenDefinition>;
  private readonly pattern: RegExp;

  constructor(addedTokens: AddedTokenDefinition[]) {
    const tokens = addedTokens.filter((token) => token.special && token.content !== '');
    tokens.sort((a, b) => b.content.length - a.content.length);
    this.bySpelling = new Map(tokens.map((token) => [token.content, token]));
    this.byId = new Map(tokens.map((token) => [token.id, token]));
    this.pattern = new RegExp(tokens.map(patternOf).join('|') || '(?!)', 'gu');
  }

  get(id: number): AddedTokenDefinition | undefined {
    return this.byId.get(id);
  }

  find(text: string, from: number): { index: number; token: AddedTokenDefinition } | undefined {
    this.pattern.lastIndex = from;
    const match = this.pattern.exec(text);
    return match ? { index: match.index, token: this.bySpelling.get(match[0]) as AddedTokenDefinition } : undefined;
  }
}
