/** The settings and names of Muse Glimmer and the mixtures of experts that a tiny network's logits do not reach. */
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { encodeGguf, encodeSafetensors } from '../support/tiny/encode.js';
import { type TinyOptions, tinyConfig, tinyFolder, tinyFolderTensors, tinyGguf } from '../support/tiny/network.js';
import { tinyIds, tinyTokens } from '../support/tiny-model.js';
import { scratchFolders } from './scratch.js';

const scratch = scratchFolders();
const small = { width: 32, ffnWidth: 32, heads: 2, kvHeads: 1, headSize: 16 };
const muse = { ...small, family: 'muse_glimmer', layers: 5 };
const oss = { ...small, family: 'gpt_oss', expertType: 'MXFP4' };
const granite = { ...small, family: 'granitemoehybrid' };
const hybrid = { ...small, family: 'qwen3_5' };
const qwen = { ...small, family: 'qwen3_moe' };

function openGguf(options: TinyOptions, keys: object, rename = (name: string) => name) {
  const { metadata, tensors } = tinyGguf(options);
  const contents = {
    metadata: { ...metadata, ...keys },
    tensors: tensors.map((one) => ({ ...one, name: rename(one.name) })),
  };
  return openCheckpoint(join(scratch({ 'm.gguf': encodeGguf(contents) }), 'm.gguf'));
}

function openFolder(options: TinyOptions, keys: object, alter = (tensors) => tensors) {
  const config = tinyConfig(options);
  return openCheckpoint(
    scratch({
      ...tinyFolder(options),
      'config.json': config.text_config
        ? { ...config, text_config: { ...config.text_config, ...keys } }
        : { ...config, ...keys },
      'model.safetensors': encodeSafetensors(alter(tinyFolderTensors(options))),
    }),
  );
}

test('a SmolLM3 folder ties its head unless it says otherwise', () => {
  expect(openFolder({ ...small, family: 'smollm3' }, { tie_word_embeddings: undefined }).spec.head).toBeUndefined();
});

test("an early Qwen-MoE GGUF gives its experts' widths only by its tensors", () => {
  const keys = {
    'qwen2moe.expert_feed_forward_length': undefined,
    'qwen2moe.expert_shared_feed_forward_length': undefined,
  };
  const [{ feedForward }] = openGguf({ ...small, family: 'qwen2_moe' }, keys).spec.layers;
  expect(feedForward.map(({ width }) => width)).toEqual([32, 160]);
});

const kindsOf = ({ spec }) =>
  spec.layers.map(({ mixer: { window, rope } }) => (window && rope ? 'L' : window || rope ? '?' : 'G')).join('');

test("Muse Glimmer's layers are local or global by a period, counted from either end", () => {
  const key = 'muse-glimmer.attention.sliding_window_pattern';
  expect(kindsOf(openGguf(muse, { [key]: undefined }))).toBe('LLLGL');
  expect(kindsOf(openGguf(muse, { [key]: 3 }))).toBe('LLGLL');
  expect(kindsOf(openFolder(muse, { layer_types: undefined, layer_rope_theta: undefined }))).toBe('GLLLG');
});

test("a Muse Glimmer GGUF may name its gate differently, and its sliding layers' base wins", () => {
  const keys = { 'muse-glimmer.rope.freq_base_swa': 256 };
  const { spec } = openGguf(muse, keys, (name) => name.replace('attn_gate', 'attn_output_gate'));
  expect([spec.layers[4].mixer.gate.weight.name, spec.layers[4].mixer.rope.frequencies[1]]).toEqual([
    'blk.4.attn_output_gate.weight',
    0.5,
  ]);
});

test.each([
  [muse, ['<|eot|>', '<|end_of_text|>', '<|eom|>'], []],
  [oss, ['<|return|>', '<|call|>', '<|end|>'], [tinyIds.endOfText]],
])('a turn ends at the tokens of its format, but not at the end of a message', (options, spellings, others) => {
  const tokens = tinyTokens.toSpliced(0, 3, ...spellings);
  const keys = {
    'tokenizer.ggml.tokens': tokens,
    'tokenizer.ggml.token_type': undefined,
    'tokenizer.ggml.eom_token_id': 2,
  };
  expect(openGguf(options, keys).stopTokenIds).toEqual([tinyIds.imEnd, 0, 1, ...others]);
});

test('a GGUF may list the sizes of each layer', () => {
  const [narrow, wide] = [small, { ...small, kvHeads: 2, ffnWidth: 64 }].map((options) => tinyGguf(options));
  const contents = {
    metadata: { ...narrow.metadata, 'llama.attention.head_count_kv': [1, 2], 'llama.feed_forward_length': [32, 64] },
    tensors: narrow.tensors.map((one, index) => (one.name.startsWith('blk.1.') ? wide.tensors[index] : one)),
  };
  const { layers } = openCheckpoint(join(scratch({ 'm.gguf': encodeGguf(contents) }), 'm.gguf')).spec;
  expect(layers.map(({ mixer, feedForward }) => `${mixer.kvHeads} ${feedForward[0].width}`)).toEqual(['1 32', '2 64']);
});

const without = (end: string) => (tensors) => tensors.filter(({ name }) => !name.endsWith(end));
const retyped = (end: string) => (tensors) =>
  tensors.map((one) => (one.name.endsWith(end) ? { ...one, type: 'F16' } : one));

test.each([
  ['head_count_kv = [1], but there are 2 layers', () => openGguf(small, { 'llama.attention.head_count_kv': [1] })],
  ['no Mamba layers', () => openFolder(granite, { layer_types: ['attention', 'mamba'] })],
  ['num_local_experts = 8, but only the dense', () => openFolder(granite, { num_local_experts: 8 })],
  ['num_experts_per_tok = 7', () => openFolder(qwen, { num_experts_per_tok: 7 })],
  ['experts.5.up_proj.weight is missing', () => openFolder(qwen, {}, without('5.up_proj.weight'))],
  ['experts.2.up_proj.weight is F16', () => openFolder(qwen, {}, retyped('2.up_proj.weight'))],
  ['down_proj_blocks" lacks the matching half', () => openFolder(oss, {}, without('down_proj_scales'))],
  ['sinks is missing', () => openFolder(oss, {}, without('sinks'))],
  ['has no gpt-oss.attention.sliding_window', () => openGguf(oss, { 'gpt-oss.attention.sliding_window': undefined })],
  ['prism.hadamard.block_size', () => openGguf(hybrid, { 'prism.hadamard.block_size': 128 })],
  ['qwen35.ssm.conv_kernel = 3', () => openGguf(hybrid, { 'qwen35.ssm.conv_kernel': 3 })],
  ['output_gate_type = "sigmoid"', () => openFolder(hybrid, { output_gate_type: 'sigmoid' })],
  ['needs linear_attention or full_attention', () => openFolder(hybrid, { layer_types: ['mamba', 'full_attention'] })],
  ['layer_rope_theta = [1,0,1,0,1]', () => openFolder(muse, { layer_rope_theta: [1, 0, 1, 0, 1] })],
])('a refusal says: %s', (cause, open) => {
  expect(open).toThrow(cause);
});
