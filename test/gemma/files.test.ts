/** Gemma's files as they are published: by Ollama, by older converters, and beside those of other models. */
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { openDraft } from '../../src/checkpoint/draft.js';
import { chooseGguf, ggufModels } from '../../src/checkpoint/gguf/choose.js';
import { readGgufHeader } from '../../src/checkpoint/gguf/header.js';
import { inspectGguf } from '../../src/checkpoint/gguf/inspect.js';
import { localModel } from '../../src/checkpoint/local.js';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { mayHaveVision, readOutline } from '../../src/checkpoint/outline.js';
import { scratchFolders } from '../checkpoint/scratch.js';
import { encodeGguf } from '../support/tiny/encode.js';
import { tinyAssistantGguf } from '../support/tiny-gemma/assistant.js';
import { tinyGemmaFolder, tinyGemmaGgufs, tinyGemmas } from '../support/tiny-gemma/index.js';
import { gemmaTokenizerKeys, gemmaTokens } from '../support/tiny-gemma/tokenizer.js';
import { expectSameText } from './cases.js';

const scratch = scratchFolders();
const [gemma3, gemma4] = [tinyGemmas['Gemma 3, text only'], tinyGemmas['Gemma 4, text only']];
const fileOf = (bytes: Buffer) => join(scratch({ 'm.gguf': bytes }), 'm.gguf');
const gguf = (...given: Parameters<typeof tinyGemmaGgufs>) => fileOf(tinyGemmaGgufs(...given)['tiny-F32.gguf']);
const zeros = (name: string, type = 'F32') => ({ name, type, shape: [8], data: Buffer.alloc(32) });
const inspect = (path: string, options = {}) => inspectGguf([path], async (part) => readGgufHeader(part), options);

describe("Ollama's", () => {
  test('Gemma 4 agrees with transformers, without its towers', async () => {
    const name = 'Gemma 4 with experts';
    const towers = ['v.patch_embd.weight', 'a.conv1d.0.weight', 'mm.a.fc.bias', 'model.vision_tower.std_bias'];
    const keys = { 'tokenizer.ggml.model': 'llama', 'tokenizer.chat_template': undefined };
    const path = gguf(tinyGemmas[name], keys, (tensors) => [
      ...tensors.map((one) => ({ ...one, name: one.name.replace('down_exps.scale', 'gate_inp.per_expert_scale') })),
      ...towers.map((tower) => zeros(tower)),
    ]);
    await expectSameText(name, path, {});
    const { tokenizerJson, chatTemplate } = openCheckpoint(path);
    expect([tokenizerJson, chatTemplate]).toEqual([openCheckpoint(gguf(gemma4)).tokenizerJson, undefined]);
    await expect(inspect(path)).resolves.toBeDefined();
  });

  const sentencePiece = {
    'tokenizer.ggml.model': 'llama',
    'tokenizer.ggml.scores': [...gemmaTokens, ''].map((_, id) => -id - 0.5),
  };
  const unscaled = { 'gemma3.rope.scaling.type': undefined, 'gemma3.rope.scaling.factor': undefined };
  const meaning = (path: string) => {
    const { spec, tokenizerJson } = openCheckpoint(path);
    const ropes = spec.layers.map(({ mixer }) => mixer.rope);
    return { ropes, epsilon: Math.fround(spec.finalNorm.epsilon), logitCap: spec.logitCap, tokenizerJson };
  };

  test.each([
    [131_072, {}, ['v.patch_embedding.weight', 'mm.mm_input_projection.weight']],
    [32_768, unscaled, []],
  ])("Gemma 3 with a context of %i reads as llama.cpp's", (context, scaling, towers) => {
    const theirs = {
      ...{ ...gemmaTokenizerKeys(['<image_soft_token>']), ...sentencePiece, ...unscaled },
      'gemma3.attention.layer_norm_rms_epsilon': undefined,
      'gemma3.rope.freq_base': undefined,
      'gemma3.rope.global.freq_base': 30_000,
      'gemma3.rope.local.freq_base': 5000,
      'gemma3.final_logit_softcapping': 30,
    };
    const usual = {
      ...{ ...sentencePiece, ...scaling },
      'gemma3.attention.layer_norm_rms_epsilon': 1e-6,
      'gemma3.rope.freq_base_swa': 5000,
      'tokenizer.ggml.add_space_prefix': false,
    };
    const path = gguf({ ...gemma3, context }, theirs, (tensors) => [...tensors, ...towers.map((one) => zeros(one))]);
    expect(meaning(path)).toEqual(meaning(gguf({ ...gemma3, context }, usual)));
  });

  test("scaling is not given to a file of llama.cpp's", () => {
    expect(meaning(gguf({ ...gemma3, context: 131_072 }, unscaled)).ropes.at(-1).frequencies[0]).toBe(1);
  });
});

test('a text for Gemma 4 opens with <bos>, whatever its files say', () => {
  const keys = { 'tokenizer.ggml.add_bos_token': false };
  const paths = [gguf(gemma4, keys), scratch(tinyGemmaFolder(gemma4)), gguf(gemma3, keys)];
  expect(paths.map((path) => openCheckpoint(path).addBos)).toEqual([true, true, false]);
});

describe('an assistant', () => {
  test.each(['I32', 'F32'])('may have kept its clusters, with an ordering of %s', (type) => {
    const clusters = [zeros('masked_embd_centroids.weight'), zeros('masked_embd_ordering', type)];
    expect(openDraft(fileOf(tinyAssistantGguf(gemma4, clusters)), openCheckpoint(gguf(gemma4))).kind).toBe('assistant');
  });

  test('is refused as a model before it is downloaded', async () => {
    const path = fileOf(tinyAssistantGguf(gemma4));
    await expect(inspect(path)).rejects.toThrow('it is an assistant: give it with --draft-path');
    for (const role of ['isDraft', 'mayBeDraft']) await expect(inspect(path, { [role]: true })).resolves.toBeDefined();
  });

  test('in the folder MTP is no model, unless no model of its name lies elsewhere', () => {
    const drafts = ['MTP/g-12B-it-Q8_0-MTP.gguf', 'MTP/g-12B-it-MTP-BF16.gguf'];
    const models = ['Q8_0/g-12b-it-Q8_0.gguf', 'g-12b-it-Q4_0-MTP.gguf'];
    expect(ggufModels([...drafts, ...models])).toEqual(models);
    expect(chooseGguf([...drafts, ...models], 'Q8_0')).toEqual([models[0]]);
    expect(ggufModels([...drafts, 'other-Q8_0.gguf'])).toHaveLength(3);
  });
});

test.each([
  [gemma3, [true, false, false]],
  [gemma4, [false, true, true]],
])("a listing claims vision only for a projector of the model's architecture (%#)", (network, sees) => {
  const { 'tiny-F32.gguf': bytes } = tinyGemmaGgufs(network);
  const claims = ['gemma3', 'gemma4v', 'gemma4uv'].map((type) => {
    const metadata = { 'general.architecture': 'clip', 'clip.projector_type': type, 'clip.vision.projection_dim': 128 };
    const model = localModel(scratch({ 'm.gguf': bytes, 'mmproj.gguf': encodeGguf({ metadata, tensors: [] }) }));
    return mayHaveVision(model, readOutline(model));
  });
  expect(claims).toEqual(sees);
});
