/** Tokenizers built from real GGUF vocabularies. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Tokenizer } from 'tokenizers';
import { describe, expect, test } from 'vitest';
import { ggufReader } from '../../src/checkpoint/gguf/reader.js';
import { packageRoot } from '../../src/paths.js';
import { peerFolder } from '../support/peer.js';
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
  test.each(['gpt-2', 'llama-bpe', 'qwen2', 'qwen35', 'llama-spm', 'gemma-4'])(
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
});
