/** The example grammars of llama.cpp, as its users send them. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { createGrammars } from '../../src/worker/grammar/index.js';
import { families } from '../dialects/support.js';
import { peerFolder } from '../support/peer.js';
import { admits, grammarOf, vocabulary } from './support.js';

const peer = peerFolder("llama.cpp's grammars");
const grammars = createGrammars(() => vocabulary, { compileMs: 100_000 });
afterAll(() => grammars.close());

test.skipIf(!peer).each([
  ['arithmetic', 'a +12 = (b*2)\n', 'a + = 1\n'],
  ['c', 'int f(int a){return a+1;}', 'int f(a){}'],
  ['chess', '1. e4 e5\n2. Nf3 Nc6\n', '1. e9 e5\n2. Nf3 Nc6\n'],
  ['english', "It's 5 o'clock.", 'Café'],
  ['japanese', 'こんにちは 世界', 'hello'],
  ['json', '{"é": [1.5, null, "a\\n"]}', '{"a": 01}'],
  ['json_arr', '[\n{"a": true},\n2]', '[1, 2]'],
  ['list', '- één\n- two\n', '- a\u2028b\n'],
])('%s.gbnf', async (name, good, bad) => {
  const text = readFileSync(join(peer, 'source', 'grammars', `${name}.gbnf`), 'utf8');
  const grammar = grammarOf(families.hermes, { responseFormat: { type: 'gbnf', grammar: text } });
  expect(await admits(await grammars.open(grammar), [good])).toBe(true);
  expect(await admits(await grammars.open(grammar), [bad])).toBe(false);
});
