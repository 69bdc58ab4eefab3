import fc from 'fast-check';
import { Tokenizer } from 'tokenizers';
import { expect, test } from 'vitest';
import { splitRules } from '../../src/checkpoint/gguf/split-patterns.js';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { tinyModel } from '../support/tiny-model.js';
import { alteredModels } from './scratch.js';

const { gguf } = alteredModels();

function encoder(path: string) {
  const tokenizer = Tokenizer.fromString(openCheckpoint(path).tokenizerJson);
  return { tokenizer, encode: async (text: string) => (await tokenizer.encode(text)).getIds() };
}

test("a GGUF's tokenizer encodes as the folder's tokenizer.json does", async () => {
  const [built, stored] = [tinyModel({ format: 'gguf' }), tinyModel()].map(encoder);
  const piece = fc.oneof(
    fc.string({ unit: 'grapheme' }),
    fc.constantFrom('Hello', ' the', '\n\n', '<|im_end|>', '<think>'),
  );
  const property = fc.asyncProperty(fc.array(piece), async (pieces) => {
    expect(await built.encode(pieces.join(''))).toEqual(await stored.encode(pieces.join('')));
  });
  await fc.assert(property, { seed: 7 });
});

test.each([...splitRules.keys()])('the split pattern %s loses no text', async (pre) => {
  const { tokenizer, encode } = encoder(gguf({ 'tokenizer.ggml.pre': pre }));
  const text = "Hello world, it's 12345 °C\r\n\n  déjà vu 🦙 <think>";
  expect(await tokenizer.decode(await encode(text), false)).toBe(text);
});

test.each([
  ['smaug-bpe', false],
  ['dbrx', false],
  ['tekken', true],
  ['pixtral', true],
])('where a %s file does not say whether a prompt gets BOS, that is %s', (pre, addBos) => {
  const keys = { 'tokenizer.ggml.bos_token_id': 1, 'tokenizer.ggml.add_bos_token': undefined };
  expect(openCheckpoint(gguf({ ...keys, 'tokenizer.ggml.pre': pre })).addBos).toBe(addBos);
});

test('SentencePiece merges by score, falls back to bytes and keeps a leading U+FEFF', async () => {
  const tokens = ['<unk>', '<s>', '<0xC3>', '<0xA9>', '▁', 'a', 'b', 'c', 'ab', 'bc', '\uFEFF', '__proto__'];
  const path = gguf({
    'tokenizer.ggml.model': 'llama',
    'tokenizer.ggml.tokens': tokens,
    'tokenizer.ggml.token_type': [2, 3, 6, 6, ...tokens.slice(4).map(() => 1)],
    'tokenizer.ggml.scores': tokens.map((token) => (token === 'bc' ? -1 : -2)),
    'tokenizer.ggml.merges': undefined,
    'tokenizer.ggml.bos_token_id': 1,
    'tokenizer.ggml.eos_token_id': 1,
  });
  const ids = await encoder(path).encode('abc é\uFEFF');
  expect(ids.map((id) => tokens[id])).toEqual(['▁', 'a', 'bc', '▁', '<0xC3>', '<0xA9>', '\uFEFF']);
  expect(openCheckpoint(path)).toMatchObject({ addBos: true, tokenCount: tokens.length });
});
