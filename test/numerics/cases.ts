/** The networks and prompts on which the engine is compared with transformers. */
import { join } from 'node:path';
import { packageRoot } from '../../src/paths.js';
import { quantizedTypes, seededRandom } from '../support/tiny/values.js';
import { type TinyOptions, tinyTokens } from '../support/tiny-model.js';

export interface Probe {
  tokens: number[];
  tokenCount: number;
  /** Logits are compared after prompts of these lengths, for every `stride`th id. */
  lengths: number[];
  stride: number;
}

export interface Reading {
  logits: number[][];
  /** Of each token of the prompt but the first. */
  logprobs: number[];
}

export const expectedPath = join(packageRoot, 'test/fixtures/numerics/logits.json');

export function randomTokens(seed: string, count: number) {
  const random = seededRandom(seed);
  return Array.from({ length: count }, () => Math.floor(random() * tinyTokens.length));
}

/** The last length is one more than the one before, so its token is read the way a decode step reads it. */
export const tinyProbe: Probe = {
  tokens: randomTokens('probe', 90),
  tokenCount: tinyTokens.length,
  lengths: [1, 89, 90],
  stride: 5,
};

/** A short exchange about the capital of France, in SmolLM2's chat format. */
export const realProbe: Probe = {
  tokens: [
    1, 4093, 198, 1780, 314, 260, 3575, 282, 4649, 47, 2, 198, 1, 520, 9531, 198, 504, 3575, 282, 4649, 314, 7042, 30,
    657, 5721, 335, 260, 1268, 462, 28, 284, 563, 216, 34, 2215, 701, 2330, 665, 30, 2, 198, 1, 4093, 198, 3528, 282,
    7158, 47, 2, 198, 1, 520, 9531, 198, 504, 3575, 282, 7158, 314,
  ],
  tokenCount: 49_152,
  lengths: [1, 16, 17, 59],
  stride: 499,
};

const original = { original_max_position_embeddings: 64 };

export const networkCases: Record<string, TinyOptions> = {
  llama: { family: 'llama', heads: 2, kvHeads: 2 },
  'llama with biases, its own head and grouped heads': { family: 'llama', biases: true, tied: false, type: 'F16' },
  'llama with llama3 rope': {
    family: 'llama',
    context: 512,
    ropeScaling: { rope_type: 'llama3', factor: 8, low_freq_factor: 1, high_freq_factor: 4, ...original },
  },
  'llama with linear rope': {
    family: 'llama',
    kvHeads: 1,
    type: 'F32',
    ropeScaling: { rope_type: 'linear', factor: 4 },
  },
  'llama with rows that are not whole blocks': { family: 'llama', width: 80, ffnWidth: 112 },
  'llama with GeGLU': { family: 'llama', activation: 'gelu_pytorch_tanh' },
  'llama with heads of 256': { headSize: 256, heads: 2, kvHeads: 1 },
  smollm3: { family: 'smollm3', layers: 5 },
  mistral: { family: 'mistral', tied: false },
  'mistral with a window': { family: 'mistral', window: 20 },
  'ministral 3': {
    family: 'ministral3',
    context: 256,
    ropeScaling: {
      rope_type: 'yarn',
      factor: 8,
      mscale: 1,
      mscale_all_dim: 1,
      llama_4_scaling_beta: 0.4,
      original_max_position_embeddings: 32,
    },
  },
  'granite 3': { family: 'granite', heads: 2, kvHeads: 1, tied: false },
  'granite 4': { family: 'granitemoehybrid', heads: 2, kvHeads: 1 },
  qwen2: { family: 'qwen2', width: 192, heads: 3, kvHeads: 1, tied: false },
  'qwen2 with yarn rope': { family: 'qwen2', context: 256, ropeScaling: { rope_type: 'yarn', factor: 4, ...original } },
  'qwen2 with a window': { family: 'qwen2', window: 7 },
  qwen3: { family: 'qwen3', headSize: 128 },
  'qwen3 with heads of 512': { family: 'qwen3', headSize: 512, heads: 2, kvHeads: 1 },
  'qwen3 with tuned yarn rope': {
    family: 'qwen3',
    context: 512,
    tied: false,
    ropeScaling: {
      rope_type: 'yarn',
      factor: 8,
      beta_fast: 4,
      beta_slow: 0.5,
      truncate: false,
      attention_factor: 0.9,
      ...original,
    },
  },
  'qwen3 with a window': { family: 'qwen3', layers: 3, window: 37 },
  'qwen3.5': { family: 'qwen3_5', layers: 4, interval: 4, mtp: true },
  'qwen3.5 with heads of 256, text only': {
    family: 'qwen3_5',
    textOnly: true,
    headSize: 256,
    heads: 2,
    kvHeads: 1,
    tied: false,
  },
  'muse glimmer': { family: 'muse_glimmer' },
  'muse glimmer with large heads': { family: 'muse_glimmer', layers: 3, headSize: 128, window: 7, type: 'F16' },
};

const untruncatedYarn = { rope_type: 'yarn', factor: 32, truncate: false, ...original };

/** Rounding can swap two experts that nearly tie, so each seed is one for which the oracle finds no such pair. */
export const expertCases: Record<string, TinyOptions> = {
  'gpt-oss': { family: 'gpt_oss', ropeScaling: untruncatedYarn, seed: 16 },
  'gpt-oss in MXFP4': { family: 'gpt_oss', ropeScaling: untruncatedYarn, expertType: 'MXFP4', seed: 16 },
  'qwen3-moe': { family: 'qwen3_moe', seed: 15 },
  'qwen3-moe with fused experts': { family: 'qwen3_moe', fusedExperts: true, headSize: 128, seed: 3 },
  'qwen3-moe with a softmax over all experts': { family: 'qwen3_moe', softmaxOverAll: true, seed: 5 },
  'qwen3-moe with GeGLU and a dense layer': {
    family: 'qwen3_moe',
    activation: 'gelu_pytorch_tanh',
    denseLayers: [0],
    seed: 2,
  },
  'qwen2-moe, with its shared expert': { family: 'qwen2_moe', layers: 1, seed: 4 },
  'qwen3.5-moe': { family: 'qwen3_5_moe', fusedExperts: true, mtp: true, seed: 2 },
  'qwen3-next': { family: 'qwen3_next', mtp: true, seed: 2 },
};

/** A GGUF has no key for these. */
export const formatsOf = ({ softmaxOverAll, activation, family, window }: TinyOptions) =>
  softmaxOverAll || activation || (family === 'mistral' && window) ? ['folder'] : ['folder', 'gguf'];

/** Every matrix holds the type, the tied embedding too, and a row of `down` has three 256-value blocks. */
export const typeCases: Record<string, TinyOptions> = Object.fromEntries(
  quantizedTypes.map((type) => [type, { family: 'qwen3', format: 'gguf', type, width: 256, ffnWidth: 768, layers: 1 }]),
);

export const loadQuantizations = ['q8_0', 'q4_0'] as const;
