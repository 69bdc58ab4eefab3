import { readFileSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { CheckpointError } from '../../models/error.js';
import { byteSize } from '../../models/tensor-table.js';
import { type OpenOptions, openCheckpoint } from '../../src/checkpoint/open.js';
import { readSpecialIds } from '../../src/checkpoint/resolve.js';
import { encodeGguf, encodeSafetensors } from '../support/tiny/encode.js';
import { tinyFolder, tinyFolderTensors, tinyGguf } from '../support/tiny/network.js';
import { tinyTokenizerJson } from '../support/tiny/tokenizer.js';
import { tinyModel, tinyTokens, writeFiles } from '../support/tiny-model.js';
import { alteredModels, splitGguf } from './scratch.js';

const { scratch, folder, file, gguf, config } = alteredModels();
const soundGguf = readFileSync(tinyModel({ format: 'gguf' }));
const soundShard = readFileSync(join(tinyModel(), 'model.safetensors'));
const firstName = tinyGguf().tensors[0].name;
/** Behind a matrix's name are its count of dimensions, those two, and its type. */
const firstTypeAt = soundGguf.indexOf(firstName) + firstName.length + 4 + 2 * 8;
const lfsPointer = 'version https://git-lfs.github.com/spec/v1\n';

/** The message of the refusal, or undefined if the checkpoint opens with all of its tensors inside their files. */
function refusal(path: string, options?: OpenOptions) {
  try {
    JSON.stringify(openCheckpoint(path, options).spec, (_, value) => {
      if (value?.file) expect(value.offset + byteSize(value)).toBeLessThanOrEqual(statSync(value.file).size);
      if (typeof value === 'number') expect(Number.isFinite(value)).toBe(true);
      return value;
    });
    readSpecialIds(path);
    return undefined;
  } catch (error) {
    if (!(error instanceof CheckpointError)) throw error;
    expect(error.message).toMatch(/^[^\n\r]{1,500}$/);
    return error.message;
  }
}

function patched(bytes: Buffer, at: number, ...values: number[]) {
  return Buffer.concat([bytes.subarray(0, at), Buffer.from(values), bytes.subarray(at + values.length)]);
}

const firstPart = (files: Record<string, Buffer | undefined>) => join(scratch(files), 'm-00001-of-00002.gguf');
const retyped = (type: string) => gguf({}, {}, (tensors) => tensors.with(0, { ...tensors[0], type }));
const quantized = (settings: object) => config({ quantization_config: settings });
const indexed = (shard: string) =>
  folder({ 'model.safetensors': undefined, 'model.safetensors.index.json': { weight_map: { a: shard } } });

const cases: Array<[string, () => string]> = [
  ['no such file or folder', () => join(scratch(), 'absent')],
  ['model.gguf is empty', () => file('')],
  ['is not a GGUF file', () => file('<html>Not found</html>')],
  ['model.gguf is a Git LFS pointer', () => file(lfsPointer)],
  ['has GGUF version 1', () => file(patched(soundGguf, 4, 1))],
  ['is big-endian', () => file(patched(soundGguf, 4, 0, 0, 0, 3))],
  ['the number of tensors is 1099511627796', () => file(patched(soundGguf, 13, 1))],
  ['the length of a string is 4294967316', () => file(patched(soundGguf, 28, 1))],
  ['ends inside its header', () => file(soundGguf.subarray(0, 2000))],
  ['is cut short: tensor "output_norm.weight"', () => file(soundGguf.subarray(0, -1))],
  ['the architecture "mamba" is not supported; these are: llama', () => gguf({ 'general.architecture': 'mamba' })],
  ['Mixtral', () => gguf({ 'llama.expert_count': 8 })],
  ['has type Q8_K, which is not supported', () => retyped('Q8_K')],
  ['it belongs to a fork such as ik_llama.cpp', () => file(patched(soundGguf, firstTypeAt, 137))],
  ['not whole Q4_K blocks', () => retyped('Q4_K')],
  ['overlap', () => retyped('F32')],
  ['tensor output_norm.weight is missing', () => gguf({}, {}, (tensors) => tensors.slice(0, -1))],
  ['"token_embd.weight" occurs twice', () => gguf({}, {}, (tensors) => [...tensors, tensors[0]])],
  ['"blk.1.attn_norm.weight" is not part of a llama network', () => gguf({ 'llama.block_count': 1 })],
  ['llama.block_count = 4000000000', () => gguf({ 'llama.block_count': 4e9 })],
  ['has no llama.embedding_length', () => gguf({ 'llama.embedding_length': undefined })],
  ["is 256 x 128, but the model's sizes call for 512 x 128", () => gguf({ 'llama.feed_forward_length': 512 })],
  ['does not divide the 4 query heads', () => gguf({ 'llama.attention.head_count_kv': 3 })],
  ['rope.scaling.type = "longrope"', () => gguf({ 'llama.rope.scaling.type': 'longrope' })],
  ['rope.dimension_count = 96', () => gguf({ 'llama.rope.dimension_count': 96 })],
  ['tokenizer.ggml.pre = "deepseek-coder"', () => gguf({ 'tokenizer.ggml.pre': 'deepseek-coder' })],
  ['tokenizer.ggml.model = "bert"', () => gguf({ 'tokenizer.ggml.model': 'bert' })],
  ['merge "ab" does not have two parts', () => gguf({ 'tokenizer.ggml.merges': ['ab'] })],
  ['the special token 9999 is not among', () => gguf({ 'tokenizer.ggml.eos_token_id': 9999 })],
  ['m-00002-of-00002.gguf is missing', () => firstPart({ ...splitGguf('m', 2), 'm-00002-of-00002.gguf': undefined })],
  ['holds part 1 of 2, but is named as part 2 of 2', () => firstPart(splitGguf('m', 2, { 'split.no': 0 }))],
  ['split.tensors.count = 99', () => firstPart(splitGguf('m', 2, { 'split.tensors.count': 99 }))],
  ['holds part 1 of 2, but is named as part 1 of 1', () => file(splitGguf('m', 2)['m-00001-of-00002.gguf'])],
  ['the folder has no config.json', () => scratch()],
  ['config.json is not valid JSON', () => folder({ 'config.json': '{\n"a": \n}' })],
  ['the architecture "gemma3n"', () => config({ model_type: 'gemma3n' })],
  ['quant_method = "bitsandbytes", which is not supported', () => quantized({ quant_method: 'bitsandbytes' })],
  ['quant_method = "exl3", which is not supported', () => quantized({ quant_method: 'exl3' })],
  ["as in MLX's folders", () => quantized({ group_size: 64, bits: 4 })],
  ['version = "gemv", which is not supported', () => quantized({ quant_method: 'awq', version: 'gemv' })],
  ['bits = 3, which is not supported', () => quantized({ quant_method: 'gptq', bits: 3 })],
  ['checkpoint_format = "marlin"', () => quantized({ quant_method: 'gptq', checkpoint_format: 'marlin' })],
  ['rotated inputs', () => quantized({ quant_method: 'compressed-tensors', transform_config: { config_groups: {} } })],
  [
    'sparse matrices',
    () => quantized({ quant_method: 'compressed-tensors', sparsity_config: { format: 'sparse-24' } }),
  ],
  ['quant_algo = "INT4_AWQ"', () => folder({ 'hf_quant_config.json': { quantization: { quant_algo: 'INT4_AWQ' } } })],
  ['hidden_act = "gelu"', () => config({ hidden_act: 'gelu' })],
  ['hidden_size = "128", which is not a whole number', () => config({ hidden_size: '128' })],
  ['type = "dynamic", which is not supported', () => config({ rope_scaling: { type: 'dynamic', factor: 2 } })],
  ['partial_rotary_factor = 0.5', () => config({ partial_rotary_factor: 0.5 })],
  ['tensor lm_head.weight is missing', () => config({ tie_word_embeddings: false })],
  ['q_proj.bias is missing', () => config({ model_type: 'qwen2' })],
  ['tokenizer.json is missing', () => folder({ 'tokenizer.json': undefined })],
  [
    'not a BPE tokenizer (its model is "Unigram")',
    () => folder({ 'tokenizer.json': { model: { type: 'Unigram', vocab: [] } } }),
  ],
  [
    'the tokenizer has 5001 tokens, but the embedding has 309 rows',
    () => folder({ 'tokenizer.json': { ...tinyTokenizerJson(), added_tokens: [{ id: 5000, content: 'far' }] } }),
  ],
  ['"pytorch_model.bin" is in a format', () => folder({ 'model.safetensors': undefined, 'pytorch_model.bin': '' })],
  ['model.safetensors is a Git LFS pointer', () => folder({ 'model.safetensors': lfsPointer })],
  ['is not a safetensors file', () => folder({ 'model.safetensors': patched(soundShard, 6, 1) })],
  ['is cut short: tensor "model.norm.weight"', () => folder({ 'model.safetensors': soundShard.subarray(0, -1) })],
  [
    'has type "F8_E5M2"',
    () => folder({ 'model.safetensors': encodeSafetensors([{ ...tinyFolderTensors()[0], type: 'F8_E5M2' }]) }),
  ],
  ['b.safetensors is missing', () => indexed('b.safetensors')],
  ['not a path inside the folder', () => indexed('../b.safetensors')],
];

test.each(cases)('a refusal says: %s', (cause, make) => {
  expect(refusal(make())).toContain(cause);
});

test('options that cannot apply are refused', () => {
  expect(refusal(tinyModel({ format: 'gguf' }), { quantize: 'q8_0' })).toContain('--quantize does not apply');
  expect(refusal(tinyModel(), { dataPath: join(scratch(), 'absent') })).toContain('absent does not exist');
  const twice = gguf({ 'tokenizer.ggml.tokens': tinyTokens.with(0, 'a'), 'tokenizer.ggml.token_type': undefined });
  expect(refusal(twice)).toContain('the token "a" occurs twice');
});

describe('random damage opens soundly or is refused in one line', () => {
  const seeded = { seed: 20_260_101, numRuns: 400 };
  const small = { layers: 1, width: 32, ffnWidth: 32, heads: 2, kvHeads: 1, headSize: 16, window: 4 };
  const ropeScaling = { rope_type: 'yarn', factor: 2, original_max_position_embeddings: 64 };
  const options = { ...small, ropeScaling };
  const contents = tinyGguf(options);
  const model = folder({}, options);
  const single = file(encodeGguf(contents));

  test.each([
    ['GGUF', single, single, readFileSync(single).indexOf('output_norm') + 50],
    ['safetensors', model, join(model, 'model.safetensors'), 1400],
  ])('in the bytes of a %s header', (_, path, target, headerBytes) => {
    const sound = readFileSync(target);
    const byte = fc.oneof(fc.constantFrom(0, 1, 9, 0x39, 0x7f, 0x80, 0xff), fc.nat(255));
    // Unbiased, or most changes would fall on the first bytes.
    const place = fc.noBias(fc.nat(headerBytes));
    const changes = fc.array(fc.tuple(place, byte), { minLength: 1, maxLength: 3 });
    const outcomes = fc.sample(changes, seeded).map((list) => {
      writeFileSync(
        target,
        list.reduce<Buffer>((bytes, [at, value]) => patched(bytes, at, value), sound),
      );
      return refusal(path);
    });
    expect(outcomes.filter(Boolean).length).toBeGreaterThan(seeded.numRuns / 4);

    writeFileSync(target, sound);
    for (const length of fc.sample(fc.oneof(place, fc.nat(sound.length - 1)), seeded).sort((a, b) => b - a)) {
      truncateSync(target, length);
      expect(refusal(path)).toMatch(/cut short|is empty|not a GGUF/);
    }
  });

  const oddNumber = fc.constantFrom(0, 1, 3, -1, 0.5, 1e-300, 1e30, 2 ** 31 - 1, 2 ** 32 - 1);

  test('in the values of GGUF keys', () => {
    const scalar = fc.oneof(oddNumber, fc.string(), fc.boolean());
    const value = fc.oneof(
      scalar,
      scalar.map((entry) => [entry, entry]),
      fc.constant(undefined),
    );
    const property = fc.property(fc.constantFrom(...Object.keys(contents.metadata)), value, (key, replacement) => {
      writeFileSync(single, encodeGguf({ ...contents, metadata: { ...contents.metadata, [key]: replacement } }));
      refusal(single);
    });
    fc.assert(property, seeded);
  });

  test("in the values of a folder's JSON files", () => {
    const sound = tinyFolder(options);
    const places = Object.entries(sound).flatMap(([name, content]) =>
      name.endsWith('.json') ? Object.keys(content).map((key) => [name, key]) : [],
    );
    const value = fc.oneof(oddNumber, fc.jsonValue({ maxDepth: 2 }), fc.constant(undefined));
    const property = fc.property(fc.constantFrom(...places), value, ([name, key], replacement) => {
      writeFiles(model, { ...sound, [name]: { ...(sound[name] as object), [key]: replacement } });
      refusal(model);
    });
    fc.assert(property, seeded);
  });
});
