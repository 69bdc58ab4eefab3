import { readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { GGMLQuantizationType, gguf as independentReader } from '@huggingface/gguf';
import { describe, expect, test } from 'vitest';
import type { Tensor } from '../../models/spec.js';
import { byteSize } from '../../models/tensor-table.js';
import { readGgufHeader } from '../../src/checkpoint/gguf/header.js';
import { ggmlTypeNames, readGgufTensors } from '../../src/checkpoint/gguf/tensors.js';
import { type Checkpoint, openCheckpoint } from '../../src/checkpoint/open.js';
import { defaultTokenizerPath, readSpecialIds } from '../../src/checkpoint/resolve.js';
import { encodeSafetensors } from '../support/tiny/encode.js';
import { tinyConfig, tinyFolder, tinyFolderTensors, tinyRows } from '../support/tiny/network.js';
import { tinyTokenizerJson } from '../support/tiny/tokenizer.js';
import { tinyChatTemplate, tinyIds, tinyModel, tinyTokens } from '../support/tiny-model.js';
import { alteredModels, splitGguf } from './scratch.js';

const { scratch, folder, gguf, config } = alteredModels();

/** The spec with each tensor's bytes in place of its location. */
function network({ spec }: Checkpoint) {
  const bytesOf = (tensor: Tensor) =>
    readFileSync(tensor.file).toString('base64', tensor.offset, tensor.offset + byteSize(tensor));
  return JSON.stringify(spec, (_, value) => (value?.file ? [value.type, value.rows, bytesOf(value)] : value));
}

describe.each(['folder', 'gguf'] as const)('as a %s', (format) => {
  const path = tinyModel({ format });

  test('a checkpoint has its name, tokens and template', () => {
    expect(openCheckpoint(path)).toMatchObject({
      name: 'tiny-llama',
      tokenCount: tinyTokens.length,
      bosId: tinyIds.endOfText,
      eosId: tinyIds.imEnd,
      addBos: false,
      stopTokenIds: [tinyIds.imEnd, tinyIds.endOfText],
      chatTemplate: tinyChatTemplate,
      spec: {
        trainedContext: 2048,
        embedding: { rows: tinyRows, columns: 128 },
        layers: [0, 1].map(() => ({ mixer: { heads: 4, kvHeads: 2, headSize: 64 } })),
      },
    });
    expect(readSpecialIds(path)).toEqual({ bosId: tinyIds.endOfText, eosId: tinyIds.imEnd });
  });

  test('the default tokenizer path changes nothing, and another one is used', () => {
    const opened = (options = {}) => {
      const checkpoint = openCheckpoint(path, options);
      return { ...checkpoint, tokenizerParts: checkpoint.tokenizerParts() };
    };
    expect(opened({ tokenizerPath: defaultTokenizerPath(path) })).toEqual(opened());
    const other = JSON.stringify(tinyTokenizerJson(), null, 1);
    expect(openCheckpoint(path, { tokenizerPath: scratch({ 'tokenizer.json': other }) }).tokenizerJson).toBe(other);
  });

  test('only the layers that the file marks have a window', () => {
    const windows = (options: object) =>
      openCheckpoint(tinyModel({ format, ...options })).spec.layers.map(({ mixer }) => mixer.window);
    expect(windows({ window: 9 })).toEqual([9, undefined]);
    expect(windows({ family: 'qwen2' })).toEqual([undefined, undefined]);
  });
});

describe('GGUF', () => {
  test('the header reads as @huggingface/gguf reads it', async () => {
    const path = gguf({ 'general.alignment': 256, 'general.description': 'é'.repeat(200_000) }, { type: 'Q5_1' });
    const theirs = await independentReader(path, { allowLocalFile: true });
    const header = readGgufHeader(path);
    const { version, tensor_count, kv_count, ...metadata } = theirs.metadata;
    expect(Object.fromEntries(Object.keys(metadata).map((key) => [key, header.metadata.value(key)]))).toEqual(metadata);
    expect(readGgufTensors(header).map(({ name, type, offset, columns }) => [name, type, offset, columns])).toEqual(
      theirs.tensorInfos.map(({ name, dtype, offset, shape }) => [
        name,
        GGMLQuantizationType[dtype],
        Number(theirs.tensorDataOffset + offset),
        Number(shape[0]),
      ]),
    );
    // That package does not know the newest type yet.
    const known = { 43: 'F8_E4M3', ...GGMLQuantizationType };
    expect(ggmlTypeNames).toEqual(ggmlTypeNames.map((_, id) => known[id] ?? '-'));
  });

  test('any part of a split model opens all of it', () => {
    const parts = openCheckpoint(join(scratch(splitGguf('big', 3)), 'big-00002-of-00003.gguf'));
    expect(parts.name).toBe('big');
    expect(network(parts)).toBe(network(openCheckpoint(tinyModel({ format: 'gguf' }))));
  });

  test('a fused qkv of quantised rows is cut into the same three', () => {
    const [fused, apart] = [true, false].map((fusedQkv) =>
      tinyModel({ family: 'qwen2', format: 'gguf', type: 'Q5_0', fusedQkv }),
    );
    expect(network(openCheckpoint(fused))).toBe(network(openCheckpoint(apart)));
  });

  test('stop tokens come from the keys and from the chat profile', () => {
    const tokens = tinyTokens.with(tinyIds.imEnd, '<|eot_id|>').with(tinyIds.imStart, '<|eom_id|>');
    const keys = { 'tokenizer.ggml.tokens': tokens, 'tokenizer.ggml.token_type': undefined };
    const path = gguf({ ...keys, 'tokenizer.ggml.eos_token_id': 1, 'tokenizer.ggml.eot_token_id': 2 });
    expect(openCheckpoint(path).stopTokenIds).toEqual([1, 2, tinyIds.imEnd, tinyIds.imStart]);
  });

  test.each([
    [{ 'tokenizer.ggml.pre': 'llama-bpe' }, true],
    [{ 'tokenizer.ggml.pre': 'llama-bpe', 'tokenizer.ggml.add_bos_token': false }, false],
    [{ 'tokenizer.ggml.pre': 'qwen2' }, false],
    [{ 'tokenizer.ggml.add_bos_token': true }, true],
  ])('BOS with %j is %s', (keys, addBos) => {
    expect(openCheckpoint(gguf(keys)).addBos).toBe(addBos);
  });

  test('sampling defaults, the tool template and a window period are read', () => {
    const keys = {
      'general.sampling.temp': 0.5,
      'general.sampling.top_k': 20,
      'tokenizer.chat_template.tool_use': 'tools',
      'qwen3.attention.sliding_window_pattern': 3,
    };
    const { samplingDefaults, toolChatTemplate, spec } = openCheckpoint(gguf(keys, { window: 5, layers: 3 }));
    expect([samplingDefaults, toolChatTemplate]).toEqual([{ temperature: 0.5, topK: 20 }, 'tools']);
    expect(spec.layers.map(({ mixer }) => mixer.window)).toEqual([5, 5, undefined]);
  });
});

test.each([
  [4, 'attn_factor', 0.878, 1.1386],
  [4, 'attn_factor', 0.8782488562869419, 1.1386],
  [8, 'attn_factor', 0.8279, 1.2079],
  [4, 'attention_factor', 0.9, 0.9],
])('YaRN by %d with %s = %d has the scale %d in a folder and in its GGUF', (factor, key, value, scale) => {
  const ropeScaling = { rope_type: 'yarn', factor, original_max_position_embeddings: 64, [key]: value };
  const options = { family: 'qwen3', ropeScaling };
  for (const path of [folder({}, options), gguf({ 'qwen3.rope.scaling.yarn_attn_factor': value }, options)]) {
    expect(openCheckpoint(path).spec.layers[0].mixer.rope.scale).toBeCloseTo(scale, 4);
  }
});

test.each([
  ['muse_glimmer', { temperature: 1, topP: 0.95, topK: 64 }],
  ['gpt_oss', { temperature: 1, topP: 1 }],
  ['smollm3', { temperature: 0.6, topP: 0.95 }],
  ['qwen3', { temperature: 0.6, topP: 0.95, topK: 20 }],
  ['qwen3_moe', { temperature: 0.6, topP: 0.95, topK: 20 }],
  ['qwen3_5', { temperature: 0.6, topP: 0.95, topK: 20 }],
  ['llama', {}],
])("%s gets its publisher's sampling only where the checkpoint has none", (family, advice) => {
  const samplingOf = (path: string) => openCheckpoint(path).samplingDefaults;
  expect(samplingOf(gguf({}, { family }))).toEqual(advice);
  expect(samplingOf(folder({}, { family }))).toEqual(advice);
  expect(samplingOf(gguf({ 'general.sampling.temp': 0.5 }, { family }))).toEqual({ temperature: 0.5 });
});

describe('a folder', () => {
  const whole = network(openCheckpoint(tinyModel()));

  test('is quantised at load, but for rows that are not whole blocks', () => {
    const path = tinyModel({ ffnWidth: 48 });
    const { spec, weights } = openCheckpoint(path, { quantize: 'q4_0' });
    const { feedForward, ffnNorm } = spec.layers[0];
    const [{ up, down }] = feedForward;
    const targets = [spec.embedding, up.weight, down.weight, ffnNorm.weight].map(({ quantizeTo }) => quantizeTo);
    expect(targets).toEqual(['Q8_0', 'Q4_0', undefined, undefined]);
    expect(weights).toBe('Q4_0, Q8_0, BF16, quantised at load');
    expect(openCheckpoint(tinyModel()).weights).toBe('Q8_0, quantised at load');
    expect(openCheckpoint(path, { quantize: 'none' }).weights).toBe('BF16');
  });

  test('may have shards, beside it or at the data path', () => {
    const tensors = tinyFolderTensors();
    const shards = {
      'a.safetensors': encodeSafetensors(tensors.slice(0, 5)),
      'b.safetensors': encodeSafetensors(tensors.slice(5)),
    };
    const weight_map = Object.fromEntries(
      tensors.map(({ name }, index) => [name, `${index < 5 ? 'a' : 'b'}.safetensors`]),
    );
    const index = { 'model.safetensors': undefined, 'model.safetensors.index.json': { weight_map } };
    expect(network(openCheckpoint(folder({ ...index, ...shards })))).toBe(whole);
    const data = scratch(shards);
    for (const dataPath of [data, join(data, 'b.safetensors')]) {
      expect(network(openCheckpoint(folder(index), { dataPath }))).toBe(whole);
    }
  });

  test('may hold a copy of a tied head and an old rope table', () => {
    const tensors = tinyFolderTensors();
    const extras = ['lm_head.weight', 'model.layers.0.self_attn.rotary_emb.inv_freq'].map((name) => ({
      ...tensors[0],
      name,
    }));
    expect(network(openCheckpoint(folder({ 'model.safetensors': encodeSafetensors([...tensors, ...extras]) })))).toBe(
      whole,
    );
  });

  test('reads the same with byte order marks and CRLF', () => {
    const files = Object.entries({ ...tinyFolder(), 'chat_template.jinja': 'a\nb' })
      .filter(([, content]) => !Buffer.isBuffer(content))
      .map(([name, content]) => [name, typeof content === 'string' ? content : JSON.stringify(content, null, 1)]);
    const path = folder(
      Object.fromEntries(files.map(([name, text]) => [name, `\uFEFF${text.replaceAll('\n', '\r\n')}`])),
    );
    const checkpoint = openCheckpoint(path);
    expect(checkpoint).toMatchObject({ name: basename(path), chatTemplate: 'a\nb', eosId: tinyIds.imEnd });
    expect(JSON.parse(checkpoint.tokenizerJson)).toEqual(tinyTokenizerJson());
    expect(network(checkpoint)).toBe(whole);
  });

  test('has its template in the first of three places', () => {
    const named = [
      { name: 'tool_use', template: 'tools' },
      { name: 'default', template: 'plain' },
    ];
    const inConfig = { 'tokenizer_config.json': { chat_template: named } };
    const inJson = { ...inConfig, 'chat_template.json': { chat_template: 'json' } };
    const templates = [inConfig, inJson, { ...inJson, 'chat_template.jinja': 'file' }, { 'tokenizer_config.json': {} }]
      .map((files) => openCheckpoint(folder(files)))
      .map(({ chatTemplate, toolChatTemplate }) => `${chatTemplate} ${toolChatTemplate}`);
    expect(templates).toEqual(['plain tools', 'json tools', 'file undefined', 'undefined undefined']);
  });

  test("stops at config.json's token only when nothing else names one", () => {
    const files = { 'config.json': { ...tinyConfig(), eos_token_id: [7, 8] }, 'generation_config.json': undefined };
    expect(openCheckpoint(folder(files)).stopTokenIds).toEqual([tinyIds.imEnd]);
    expect(openCheckpoint(folder({ ...files, 'tokenizer_config.json': undefined })).stopTokenIds).toEqual([7, 8]);
    const added_tokens_decoder = { [tinyIds.imEnd]: { content: '<|im_end|>' } };
    const spelled = { 'tokenizer_config.json': { eos_token: { content: '<|im_end|>' }, added_tokens_decoder } };
    expect(readSpecialIds(folder({ ...files, ...spelled })).eosId).toBe(tinyIds.imEnd);
  });

  test("adds BOS if the tokenizer's post-processor does", () => {
    const single = [{ SpecialToken: { id: '<|im_start|>' } }, { Sequence: { id: 'A' } }];
    const post_processor = {
      type: 'Sequence',
      processors: [{ type: 'ByteLevel' }, { type: 'TemplateProcessing', single }],
    };
    const path = folder({ 'tokenizer.json': { ...tinyTokenizerJson(), post_processor } });
    expect(openCheckpoint(path)).toMatchObject({ addBos: true, bosId: tinyIds.imStart });
  });

  test('gives the sampling defaults that are in range', () => {
    const path = folder({
      'generation_config.json': { temperature: 0.7, top_p: 0.8, top_k: -1, repetition_penalty: 1.1 },
    });
    expect(openCheckpoint(path).samplingDefaults).toEqual({ temperature: 0.7, topP: 0.8, repetitionPenalty: 1.1 });
  });

  test('may spell its rope either way, and its windows by a count of layers', () => {
    const ropeScaling = { type: 'linear', factor: 2 };
    const newer = { rope_theta: undefined, rope_parameters: { rope_type: 'linear', factor: 2, rope_theta: 20_000 } };
    const ropeOf = (path) => openCheckpoint(path).spec.layers[0].mixer.rope;
    expect(ropeOf(config(newer)).frequencies).toEqual(ropeOf(tinyModel({ ropeScaling })).frequencies);
    const { layers } = openCheckpoint(config({ layer_types: undefined, max_window_layers: 1 }, { window: 6 })).spec;
    expect(layers.map(({ mixer }) => mixer.window)).toEqual([undefined, 6]);
  });
});
