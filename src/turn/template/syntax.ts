/** Parses a template with the library, which lacks tests that take an argument. */
import { parse, tokenize } from '@huggingface/jinja';

/** The fields of the library's syntax nodes that are read here. */
export interface SyntaxNode {
  type: string;
  value?: unknown;
  operator?: { value: string };
  left?: SyntaxNode;
  right?: SyntaxNode;
  object?: SyntaxNode;
  property?: SyntaxNode;
  computed?: boolean;
  callee?: SyntaxNode;
  args?: SyntaxNode[];
  operand?: SyntaxNode;
  test?: SyntaxNode;
  negate?: boolean;
  lhs?: SyntaxNode;
  iterable?: SyntaxNode;
  loopvar?: SyntaxNode;
  body?: SyntaxNode[];
  defaultBlock?: SyntaxNode[];
  alternate?: SyntaxNode[];
  filter?: SyntaxNode;
  start?: SyntaxNode;
  stop?: SyntaxNode;
  step?: SyntaxNode;
  argument?: SyntaxNode;
  assignee?: SyntaxNode;
}

type Token = ReturnType<typeof tokenize>[number];

const KEYWORDS = new Set(['and', 'or', 'if', 'else', 'is', 'in', 'not', 'recursive']);
const ARGUMENT_STARTS = new Set(['Identifier', 'StringLiteral', 'NumericLiteral', 'OpenParen', 'OpenSquareBracket']);

const isWord = (token: Token | undefined, word: string): boolean =>
  token?.type === 'Identifier' && token.value === word;

function startsArgument(token: Token | undefined): boolean {
  return !!token && ARGUMENT_STARTS.has(token.type) && !(token.type === 'Identifier' && KEYWORDS.has(token.value));
}

/** The index behind one value with its members and calls. */
function argumentEnd(tokens: Token[], start: number): number {
  let depth = 0;
  for (let at = start; at < tokens.length; at++) {
    const { type } = tokens[at] as Token;
    if (type.startsWith('Open')) depth++;
    else if (type.startsWith('Close')) depth--;
    const goesOn = type === 'Dot' || /^(Dot|OpenParen|OpenSquareBracket)$/.test(tokens[at + 1]?.type ?? '');
    if (depth <= 0 && !goesOn) return at + 1;
  }
  return tokens.length;
}

/** Writes `x is not sameas y` as a call of the filter "is not sameas", a name that no template can spell. */
function testsAsFilters(tokens: Token[]): Token[] {
  const written: Token[] = [];
  for (let at = 0; at < tokens.length; at++) {
    const nameAt = at + (isWord(tokens[at + 1], 'not') ? 2 : 1);
    if (!isWord(tokens[at], 'is') || tokens[nameAt]?.type !== 'Identifier' || !startsArgument(tokens[nameAt + 1])) {
      written.push(tokens[at] as Token);
      continue;
    }
    const name = tokens.slice(at, nameAt + 1).map(({ value }) => value);
    written.push({ type: 'Pipe', value: '|' }, { type: 'Identifier', value: name.join(' ') });
    at = nameAt;
    if (tokens[at + 1]?.type === 'OpenParen') continue;
    const end = argumentEnd(tokens, at + 1);
    written.push({ type: 'OpenParen', value: '(' }, ...tokens.slice(at + 1, end), { type: 'CloseParen', value: ')' });
    at = end - 1;
  }
  return written;
}

/** The library deletes these tags, and the space in front of one is then stripped by the tag behind it. */
const generationAsIf = (text: string): string =>
  text.replace(/(\{%-?\s*)(end)?generation(?=\s*-?%\})/g, (_, opening, end) => opening + (end ? 'endif' : 'if true'));

export function parseTemplate(source: string): SyntaxNode {
  const text = source.replace(/^\uFEFF/, '').replace(/\r\n?/g, '\n');
  return parse(testsAsFilters(tokenize(generationAsIf(text), { lstrip_blocks: true, trim_blocks: true })));
}
