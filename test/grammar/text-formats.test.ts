/** Patterns, choices and GBNF, as the masks enforce them. */
import fc from 'fast-check';
import { afterAll, describe, expect, onTestFinished, test } from 'vitest';
import type { ResponseFormat } from '../../src/dialects/contract.js';
import { createGrammars } from '../../src/worker/grammar/index.js';
import { families, parse, piecesOf } from '../dialects/support.js';
import { admits, grammarOf, vocabulary, walk } from './support.js';

const grammars = createGrammars(() => vocabulary, { compileMs: 100_000 });
afterAll(() => grammars.close());

const gbnf = (grammar: string) => ({ type: 'gbnf', grammar, param: 'grammar' }) as const;
const regex = (pattern: string) => ({ type: 'regex', pattern, param: 'guided_regex' }) as const;
const open = (responseFormat: ResponseFormat, name = 'hermes', raw = false) =>
  grammars.open(grammarOf(families[name], { responseFormat, raw }));

test.each([
  [gbnf('root ::= "yes" | "no"'), ['yes', 'no'], ['', 'yes ', 'maybe']],
  [
    gbnf('\ufeff# a list\r\nroot ::= (\r\n  item-1 "\\n" # one\r\n)+\r\nitem-1 ::= "- " [^\\n]+'),
    ['- é😀\n- b\n'],
    ['- a'],
  ],
  [gbnf('root ::= [ぁ-ゟ]{2,3} [^a-zé]?'), ['あい', 'あいうÖ'], ['あ', 'あいé', 'あいアア']],
  [
    gbnf('root ::= "ab"{2} [+-]* [\\]\\x41\\u00e9\\U0001F600] .'),
    ['abab]x', 'abab-+😀é', 'ababA\n'],
    ['abb]x', 'ababBx'],
  ],
  [gbnf('  root ::= sum_of\n  sum_of ::= sum_of "+" [0-9]\n    | [0-9]'), ['1', '1+2+3'], ['1+']],
  [gbnf('root ::= ("a"?)* ws "b"{1,}\nws ::= | " "'), ['b', 'aa bb'], ['a', '  b']],
  [gbnf('root ::= ""'), [''], ['a']],
  [regex(String.raw`\d{3}-[a-z<]+|none`), ['123-a<b', 'none'], ['123-', 'x123-a', 'none!']],
  [regex(String.raw`\A(?P<word>\w+)\n\Z`), ['ab\n'], ['Aab\nZ', 'ab']],
  [regex('^a$|^b+$'), ['a', 'bb'], ['ab']],
  [{ type: 'choice', choices: ['a.b', 'say "hi"', 'é', ''] }, ['a.b', 'say "hi"', 'é', ''], ['axb', 'say']],
])('%j', async (format, good, bad) => {
  for (const text of good) expect(await admits(await open(format), [text]), text).toBe(true);
  for (const text of bad) expect(await admits(await open(format), [text]), text).toBe(false);
});

test.each([
  [gbnf('start ::= "a"'), 'no rule "root"'],
  [gbnf('root ::= "a"\n  missing'), 'the rule "missing" is not defined, at line 2, column 3'],
  [gbnf('root ::= "a'), 'expected a closing quote'],
  [gbnf('root ::= ("a"'), 'expected ")"'],
  [gbnf('root ::= "a")'), 'expected a rule'],
  [gbnf('root ::= [\\d]'), 'unknown escape, at line 1, column 11'],
  [gbnf('root ::= "a"{3,2}'), '{3,2}'],
  [gbnf('root ::= <think> "a"'), 'a token cannot be matched'],
  [gbnf('?start: "lark"'), 'expected a rule'],
  [gbnf('root ::= "a" root'), 'no text'],
  [gbnf('root ::= "\\x01<|im_end|>\\x01"'), 'no text'],
  [gbnf(`root ::= ${'('.repeat(300)}`), 'nested'],
  [gbnf(`root ::= "${'a'.repeat(40_000)}"`), 'too large'],
  [regex('a)(b'), 'Invalid regular expression'],
  [regex('(a)\\1'), 'backreference'],
])('a refusal names the field and the cause (%#)', (responseFormat, cause) => {
  const write = () => grammarOf(families.hermes, { responseFormat });
  expect(write).toThrow(new RegExp(`^${responseFormat.param}: `));
  expect(write).toThrow(cause);
});

test('a grammar and the pattern that says the same allow the same texts', async () => {
  const { both } = fc.letrec<{ both: [string, string] }>((tie) => ({
    both: fc.oneof(
      { maxDepth: 3 },
      fc.constantFrom<[string, string]>(['"a"', 'a'], ['"éa"', '(?:éa)'], ['[^a]', '[^a]'], ['[a-é]', '[a-é]']),
      fc.tuple(tie('both'), tie('both')).map(([a, b]) => [`(${a[0]} ${b[0]})`, `(?:${a[1]}${b[1]})`]),
      fc.tuple(tie('both'), tie('both')).map(([a, b]) => [`(${a[0]} | ${b[0]})`, `(?:${a[1]}|${b[1]})`]),
      fc
        .tuple(tie('both'), fc.constantFrom('*', '+', '?', '{2}', '{0,2}'))
        .map(([a, n]) => [a[0] + n, `(?:${a[1]}${n})`]),
    ),
  }));
  const texts = ['', 'a', 'é', '😀', 'aa', 'éa', 'aé', 'éaa', 'éaéa', 'ba😀', 'aab', 'aéab'];
  // Tokens that run from one rule into the next, which is where a wrong lookahead would show.
  const tokens = [...vocabulary.tokens, ...texts.slice(1).map((text) => Buffer.from(text))];
  const withWords = createGrammars(() => ({ ...vocabulary, tokens }), { compileMs: 100_000 });
  onTestFinished(() => withWords.close());
  const property = fc.asyncProperty(both, async ([grammar, pattern]) => {
    const written = grammarOf(families.hermes, { responseFormat: gbnf(`root ::= ${grammar}`) });
    for (const [index, text] of texts.entries()) {
      const expected = new RegExp(`^${pattern}$`, 'u').test(text);
      expect(await admits(await withWords.open(written), [text]), text).toBe(expected);
      if (text === '') continue;
      const id = vocabulary.tokens.length + index - 1;
      const matcher = await withWords.open(written);
      const isAllowed = ((await matcher.nextMask([]))[id >> 5] >> (id & 31)) & 1;
      const mayEnd = isAllowed && (await matcher.nextMask([id]))[0] & 1;
      matcher.release();
      expect(mayEnd === 1, `${text} as one token`).toBe(expected);
    }
  });
  await fc.assert(property, { seed: 3, numRuns: process.env.REKINDLE_FULL ? 300 : 20 });
});

describe.each(['think', 'gemma', 'muse', 'harmony', 'mistral'])('in %s', (name) => {
  test("the content is the grammar's text, with the space at its ends", async () => {
    const responseFormat = gbnf('root ::= " " [ab] "\\n"');
    const walks = await Promise.all([1, 2, 3, 4].map(async (seed) => walk(await open(responseFormat, name), seed)));
    const contents = walks.flatMap((pieces) =>
      pieces ? [parse(families[name], pieces, { responseFormat }).content] : [],
    );
    expect(contents.length).toBeGreaterThan(0);
    for (const content of contents) expect(content).toMatch(/^ [ab]\n$/);
  });
});

test('reasoning may come before the text in a chat, but not behind a raw prompt', async () => {
  const pieces = piecesOf(families.think, '<think>Hm.</think>a');
  expect(await admits(await open(regex('a'), 'think'), pieces)).toBe(true);
  expect(await admits(await open(regex('a'), 'think', true), pieces)).toBe(false);
  expect(await admits(await open(regex('a'), 'harmony', true), ['a'])).toBe(true);
});
