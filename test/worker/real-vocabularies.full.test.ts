/** Cuts and chunks must not change the ids, on the large vocabularies that llama.cpp keeps for its own tests. */
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Tokenizer } from 'tokenizers';
import { expect, it } from 'vitest';
import { ggufReader } from '../../src/checkpoint/gguf/reader.js';
import { PromptEncoder } from '../../src/worker/tokenizer/prompt-encoder.js';
import { literal, promptOf, template } from './segments.js';

const peer = process.env.REKINDLE_PEER;
if (!peer) console.warn('SKIPPED: real vocabularies need REKINDLE_PEER, a folder that holds the source of llama.cpp');

it.skipIf(!peer).each(['gpt-2', 'llama-bpe', 'qwen2', 'qwen35', 'llama-spm', 'gemma-4'])('%s', async (name) => {
  const source = join(peer as string, 'source');
  const path = join(source, 'models', `ggml-vocab-${name}.gguf`);
  const { json, tokenCount } = ggufReader(path).tokenizer();
  const encoder = new PromptEncoder(json, tokenCount);
  const library = Tokenizer.fromString(json);
  const controls = encoder.vocabulary.addedTokens.filter((token) => token.control).map((token) => token.text);

  const code = readdirSync(join(source, 'src')).filter((file) => file.startsWith('unicode') && !file.includes('data'));
  const texts = [
    readFileSync(`${path}.inp`, 'utf8').repeat(30),
    readFileSync(join(source, 'README.md'), 'utf8'),
    ...code.map((file) => readFileSync(join(source, 'src', file), 'utf8')),
  ];
  const segments = texts.flatMap((text, index) => [
    template(`${controls[index % controls.length]}user: `),
    literal(controls.reduce((clean, control) => clean.replaceAll(control, ''), text)),
  ]);
  const whole = segments.map((segment) => segment.content?.value).join('');
  const expected = (await library.encode(whole, null, { addSpecialTokens: false })).getIds();

  const { ids } = await encoder.encode(promptOf(...segments));
  expect(expected.findIndex((id, index) => id !== ids[index])).toBe(-1);
  expect(ids).toHaveLength(expected.length);
});
