/** Tokenizers built from real GGUF vocabularies. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Tokenizer } from 'tokenizers';
import { describe, expect, test } from 'vitest';
import { ggufReader } from '../../src/checkpoint/gguf/reader.js';
import { splitRules } from '../../src/checkpoint/gguf/split-patterns.js';
import { packageRoot } from '../../src/paths.js';
import { peerFolder, runOracle } from '../support/peer.js';
import { realModel } from '../support/real-model.js';

const peer = peerFolder("llama.cpp's vocabularies") ?? '';
const real = peer && (await realModel());
const vocabulary = (name: string) => join(peer, 'source', 'models', `ggml-vocab-${name}.gguf`);
const textsOf = (name: string) =>
  readFileSync(`${vocabulary(name)}.inp`, 'utf8')
    .split('\n__ggml_vocab_test__\n')
    .slice(0, -1);

async function encodeAll(json: string, texts: string[]) {
  const encodings = await Tokenizer.fromString(json).encodeBatch(texts, { addSpecialTokens: false });
  return encodings.map((encoding) => encoding.getIds().join(' '));
}

describe.skipIf(!peer)('a tokenizer built from GGUF keys', () => {
  test.each(['gpt-2', 'refact', 'llama-bpe', 'qwen2', 'qwen35', 'llama-spm', 'gemma-4'])(
    "gives llama.cpp's ids for %s",
    async (name) => {
      const { json } = ggufReader(vocabulary(name)).tokenizer();
      const texts = textsOf(name);
      const expected = readFileSync(`${vocabulary(name)}.out`, 'utf8')
        .split('\n')
        .slice(0, texts.length);
      expect(texts.length).toBeGreaterThan(40);
      // llama.cpp leaves out the NFC step that Qwen's own tokenizer has.
      const withoutNfc = json.replace('"normalizer":{"type":"NFC"}', '"normalizer":null');
      expect(await encodeAll(withoutNfc, texts)).toEqual(expected.map((line) => line.trim()));
    },
  );

  test.skipIf(!real)("gives the ids of SmolLM2's tokenizer.json", async () => {
    const { json } = ggufReader(join(peer, 'gguf', 'SmolLM2-135M-Instruct-Q8_0.gguf')).tokenizer();
    const code = readFileSync(join(packageRoot, 'proto', 'worker.proto'), 'utf8');
    const texts = [...textsOf('gpt-2'), code, '<|im_start|>user\n12345 <file_sep><|im_end|>'];
    const stored = readFileSync(join(real as string, 'tokenizer.json'), 'utf8');
    expect(await encodeAll(json, texts)).toEqual(await encodeAll(stored, texts));
  });

  test.each([
    ['HuggingFaceTB/SmolLM3-3B', 'SmolLM3-3B-Q4_K_M.gguf'],
    ['ibm-granite/granite-4.0-350m', 'granite-4.0-350m-Q8_0.gguf'],
  ])('gives the ids of the tokenizer.json of %s', async (repository, file) => {
    const { json, tokenCount } = ggufReader(join(peer, 'gguf', file)).tokenizer();
    // Some tokens cannot be reached by merges, so only the whole vocabulary shows whether a piece skips them.
    const tokenizer = Tokenizer.fromString(json);
    const ids = Array.from({ length: tokenCount }, (_none, id) => [id]);
    const texts = [
      ...textsOf('llama-bpe'),
      ...['README.md', 'src/unicode.cpp'].map((path) => readFileSync(join(peer, 'source', path), 'utf8')),
      '<think>\nHm.</think><tool_call>{"a": 1234567}</tool_call><|im_end|><|end_of_text|>',
      ...(await tokenizer.decodeBatch(ids, false)),
    ];
    const expected = JSON.parse(await runOracle(peer, 'token_ids.py', [repository], JSON.stringify(texts)));
    const encoded = await encodeAll(json, texts);
    expect(texts.filter((_text, at) => encoded[at] !== expected[at])).toEqual([]);
  });

  test.each(['tekken', 'pixtral'])("splits %s by the pattern that llama.cpp quotes from Mistral's tokenizer", (pre) => {
    const source = readFileSync(join(peer, 'source', 'src', 'llama-vocab.cpp'), 'utf8');
    const [, quoted] = /case LLAMA_VOCAB_PRE_TYPE_TEKKEN:[^"]*\/\/ (".*")/.exec(source);
    expect(splitRules.get(pre).preTokenizers[0]).toMatchObject({ pattern: { Regex: JSON.parse(quoted) } });
  });
});
