/** A tiny network with random weights, as the contents of a Hugging Face folder or of a GGUF file. */
import type { TensorType } from '../../../models/spec.js';
import { isFloat } from '../../../models/tensor-table.js';
import { encodeSafetensors, type GgufContents, type StoredTensor } from './encode.js';
import { drawExperts, type ExpertOptions } from './experts.js';
import {
  classNames,
  ggufArchitectures,
  ownConfig,
  ownGgufKeys,
  sharedExpertWidth,
  textModelNames,
  tinyQueryGain,
  withAdjacentPairs,
} from './families.js';
import { drawHybrid, type HybridOptions, hasTextConfig, hybridConfig, hybridGgufKeys, isHybrid } from './hybrid.js';
import { tinyChatTemplate, tinyIds, tinyTokenizerJson, tinyTokenizerKeys, tinyTokens } from './tokenizer.js';
import { encodeFloats, type FloatType, type QuantizedType, randomBlocks, randomFloats } from './values.js';

export interface TinyOptions extends ExpertOptions, HybridOptions {
  /** Default: `qwen3` with a window, else `llama`. */
  family?: keyof typeof classNames;
  format?: 'folder' | 'gguf';
  seed?: number;
  /** Default: 2048. */
  context?: number;
  /** Even layers slide over this many positions; odd ones see everything. Default: 37 where a family needs one. */
  window?: number;
  layers?: number;
  width?: number;
  ffnWidth?: number;
  heads?: number;
  kvHeads?: number;
  /** Default: 64. */
  headSize?: number;
  /** Default: true, but for Muse Glimmer and the experts. */
  tied?: boolean;
  /** On every matrix of a `llama` layer. */
  biases?: boolean;
  /** Only a folder can name it. Default: silu. */
  activation?: string;
  /** As in `config.json`. */
  ropeScaling?: Record<string, string | number | boolean>;
  /** Of the matrices. A quantised type needs GGUF. Default: BF16. */
  type?: TensorType;
  /** One GGUF tensor for queries, keys and values. */
  fusedQkv?: boolean;
  /** Null for none. */
  chatTemplate?: string | null;
}

const ropeTheta = 20_000;
const normEpsilon = 1e-3;
/** More rows than tokens, and not a whole number of any kernel's tiles. */
export const tinyRows = tinyTokens.length + 5;

function settle(options: TinyOptions) {
  const given = Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined)) as TinyOptions;
  const family = given.family ?? (given.window ? 'qwen3' : 'llama');
  if (given.window && ['llama', 'qwen3_moe'].includes(family)) throw new Error(`${family} has no sliding windows`);
  const hasExperts = family.endsWith('_moe') || family === 'gpt_oss' || family === 'qwen3_next';
  const sizes = { context: 2048, layers: 2, width: 128, ffnWidth: 256, heads: 4, kvHeads: 2, headSize: 64 };
  return {
    seed: 1,
    ...sizes,
    ...(hasExperts && { ffnWidth: 96 }),
    experts: 6,
    usedExperts: 3,
    window: family === 'gpt_oss' || family === 'muse_glimmer' ? 37 : undefined,
    tied: !hasExperts && family !== 'muse_glimmer',
    type: 'BF16' as TensorType,
    chatTemplate: tinyChatTemplate,
    ...given,
    family,
    hasExperts,
  };
}

export type Settled = ReturnType<typeof settle>;

function slidingLayers({ layers, window }: Settled) {
  return Array.from({ length: layers }, (_, layer) => window !== undefined && layer % 2 === 0);
}

function drawTensors(model: Settled, naming: 'folder' | 'gguf') {
  const { family, seed, width, ffnWidth, headSize, type } = model;
  const tensors: StoredTensor[] = [];
  const isMuse = family === 'muse_glimmer';
  const add = ([folder, gguf]: string[], kind: string, shape: number[], deviation: number, mean = 0, less = 0) => {
    const count = shape.reduce((a, b) => a * b);
    const stored = shape.length === 2 || (naming === 'folder' && isFloat(type)) ? type : 'F32';
    const key = `${seed} ${gguf}.${kind}`;
    const data = isFloat(stored)
      ? encodeFloats(
          randomFloats(key, count, deviation, mean).map((value) => value - less),
          stored as FloatType,
        )
      : randomBlocks(key, count, deviation, stored as QuantizedType);
    const inFolder = folder.replace(/^model\./, textModelNames[family] ?? 'model.');
    const name = naming === 'gguf' ? `${gguf}.${kind}` : `${inFolder}.${kind}`.replace('sinks.weight', 'sinks');
    tensors.push({ name, type: stored, shape, data });
  };
  const gain = (names: string[], length: number) => add(names, 'weight', [length], 0.2, 1);
  const layerGain = (names: string[]) => add(names, 'weight', [width], 0.2, 1, isMuse && naming === 'folder' ? 1 : 0);
  const linear = (names: string[], outputs: number, inputs: number, hasBias = model.biases) => {
    add(names, 'weight', [outputs, inputs], 1.1 / Math.sqrt(inputs));
    if (hasBias) add(names, 'bias', [outputs], 0.3);
  };

  add(['model.embed_tokens', 'token_embd'], 'weight', [tinyRows, width], 2 / Math.sqrt(width));
  for (let layer = 0; layer < model.layers; layer++) {
    const names = (folder: string, gguf: string) => [`model.layers.${layer}.${folder}`, `blk.${layer}.${gguf}`];
    const qkvBias = model.biases || family.startsWith('qwen2') || family === 'gpt_oss';
    layerGain(names('input_layernorm', 'attn_norm'));
    linear(names('self_attn.q_proj', 'attn_q'), model.heads * headSize, width, qkvBias);
    linear(names('self_attn.k_proj', 'attn_k'), model.kvHeads * headSize, width, qkvBias);
    linear(names('self_attn.v_proj', 'attn_v'), model.kvHeads * headSize, width, qkvBias);
    if (family.startsWith('qwen3')) gain(names('self_attn.q_norm', 'attn_q_norm'), headSize);
    if (family.startsWith('qwen3')) gain(names('self_attn.k_norm', 'attn_k_norm'), headSize);
    linear(
      names('self_attn.o_proj', 'attn_output'),
      width,
      model.heads * headSize,
      model.biases || family === 'gpt_oss',
    );
    layerGain(names('post_attention_layernorm', isMuse || family === 'gpt_oss' ? 'post_attention_norm' : 'ffn_norm'));
    if (family === 'gpt_oss') add(names('self_attn.sinks', 'attn_sinks'), 'weight', [model.heads], 1, 2);
    if (isMuse) {
      linear(names('self_attn.gate_proj', 'attn_gate'), model.heads * headSize, width);
      layerGain(names('pre_feedforward_layernorm', 'ffn_norm'));
      layerGain(names('post_feedforward_layernorm', 'post_ffw_norm'));
    }
    if (isMuse && naming === 'gguf') {
      add(names('', 'attn_q_norm'), 'weight', [headSize], 0, tinyQueryGain);
      add(names('', 'attn_k_norm'), 'weight', [headSize], 0, 1);
    }
    const hasExperts = model.hasExperts && !model.denseLayers?.includes(layer);
    if (hasExperts && family === 'qwen2_moe') {
      linear(names('mlp.shared_expert.gate_proj', 'ffn_gate_shexp'), sharedExpertWidth, width);
      linear(names('mlp.shared_expert.up_proj', 'ffn_up_shexp'), sharedExpertWidth, width);
      linear(names('mlp.shared_expert.down_proj', 'ffn_down_shexp'), width, sharedExpertWidth);
      linear(names('mlp.shared_expert_gate', 'ffn_gate_inp_shexp'), 1, width);
    }
    if (hasExperts) {
      tensors.push(...drawExperts(model, layer, naming));
      continue;
    }
    linear(names('mlp.gate_proj', 'ffn_gate'), ffnWidth, width);
    linear(names('mlp.up_proj', 'ffn_up'), ffnWidth, width);
    if (family === 'granitemoehybrid' && naming === 'folder') {
      const [gate, up] = tensors.splice(-2);
      const name = `model.layers.${layer}.shared_mlp.input_linear.weight`;
      tensors.push({ ...gate, name, shape: [2 * ffnWidth, width], data: Buffer.concat([gate.data, up.data]) });
    }
    linear(
      names(family === 'granitemoehybrid' ? 'shared_mlp.output_linear' : 'mlp.down_proj', 'ffn_down'),
      width,
      ffnWidth,
    );
  }
  gain(['model.norm', 'output_norm'], width);
  if (!model.tied) add(['lm_head', 'output'], 'weight', [tinyRows, width], 2 / Math.sqrt(width));
  return tensors;
}

const drawn = new Map<string, StoredTensor[]>();

/** Many tests ask for the same weights. */
function makeTensors(model: Settled, naming: 'folder' | 'gguf') {
  const key = JSON.stringify([model, naming]);
  if (!drawn.has(key))
    drawn.set(key, isHybrid(model.family) ? drawHybrid(model, naming, tinyRows) : drawTensors(model, naming));
  return drawn.get(key) as StoredTensor[];
}

export function tinyFolderTensors(options: TinyOptions = {}) {
  return makeTensors(settle(options), 'folder');
}

export function tinyConfig(options: TinyOptions = {}): Record<string, unknown> {
  const model = settle(options);
  const { family, window } = model;
  const kind = { architectures: [classNames[family]], model_type: family === 'ministral3' ? 'mistral3' : family };
  const isDenseQwen = family === 'qwen2' || family === 'qwen3';
  const config = {
    vocab_size: tinyRows,
    num_hidden_layers: model.layers,
    hidden_size: model.width,
    intermediate_size: model.ffnWidth,
    num_attention_heads: model.heads,
    num_key_value_heads: model.kvHeads,
    ...((!['llama', 'qwen2'].includes(family) || model.heads * model.headSize !== model.width) && {
      head_dim: model.headSize,
    }),
    hidden_act: model.activation ?? 'silu',
    max_position_embeddings: model.context,
    rms_norm_eps: normEpsilon,
    rope_theta: ropeTheta,
    rope_scaling: model.ropeScaling ?? null,
    tie_word_embeddings: model.tied,
    bos_token_id: tinyIds.endOfText,
    eos_token_id: tinyIds.imEnd,
    ...(model.biases && { attention_bias: true, mlp_bias: true }),
    // Real configs of these families name a window that they do not use.
    ...(isDenseQwen && { use_sliding_window: window !== undefined, sliding_window: window ?? 4 }),
    ...(isDenseQwen && { max_window_layers: 0 }),
    ...(window && { layer_types: slidingLayers(model).map((slides) => `${slides ? 'sliding' : 'full'}_attention`) }),
    ...ownConfig(model, slidingLayers(model), ropeTheta),
    ...(isHybrid(family) && hybridConfig(model)),
  };
  if (hasTextConfig(model)) return { ...kind, tie_word_embeddings: model.tied, text_config: config, vision_config: {} };
  return family in textModelNames ? { ...kind, text_config: config } : { ...kind, ...config };
}

/** The files by name. An object stands for its JSON. */
export function tinyFolder(options: TinyOptions = {}): Record<string, Buffer | string | object> {
  return {
    'config.json': tinyConfig(options),
    'generation_config.json': { bos_token_id: tinyIds.endOfText, eos_token_id: [tinyIds.imEnd, tinyIds.endOfText] },
    'tokenizer.json': tinyTokenizerJson(),
    'tokenizer_config.json': {
      tokenizer_class: 'PreTrainedTokenizerFast',
      bos_token: '<|endoftext|>',
      eos_token: '<|im_end|>',
      chat_template: settle(options).chatTemplate ?? undefined,
    },
    'model.safetensors': encodeSafetensors(tinyFolderTensors(options)),
  };
}

/** Row 2j of a head becomes its row j, and row 2j + 1 its row j + headSize / 2. */
function interleaveHalves(tensor: StoredTensor, headSize: number): StoredTensor {
  const rowBytes = tensor.data.length / tensor.shape[0];
  const rows = Array.from({ length: tensor.shape[0] }, (_, row) => {
    const inHead = row % headSize;
    const source = row - inHead + (inHead >> 1) + (inHead & 1) * (headSize / 2);
    return tensor.data.subarray(source * rowBytes, (source + 1) * rowBytes);
  });
  return { ...tensor, data: Buffer.concat(rows) };
}

function fuseQkv(tensors: StoredTensor[]) {
  return tensors.flatMap((tensor) => {
    if (/attn_[kv]\./.test(tensor.name)) return [];
    if (!tensor.name.includes('attn_q.')) return [tensor];
    const parts = tensors.filter(({ name }) => name.replace(/attn_[kv]\./, 'attn_q.') === tensor.name);
    const shape = tensor.shape.with(
      0,
      parts.reduce((rows, part) => rows + part.shape[0], 0),
    );
    const data = Buffer.concat(parts.map((part) => part.data));
    return [{ ...tensor, name: tensor.name.replace('attn_q', 'attn_qkv'), shape, data }];
  });
}

function llama3Divisors({ headSize, ropeScaling }: Settled): StoredTensor {
  const scaling = ropeScaling as Record<string, number>;
  const divisors = Float32Array.from({ length: headSize / 2 }, (_, pair) => {
    const turns = scaling.original_max_position_embeddings / (2 * Math.PI * ropeTheta ** ((2 * pair) / headSize));
    if (turns > scaling.high_freq_factor) return 1;
    if (turns < scaling.low_freq_factor) return scaling.factor;
    const smooth = (turns - scaling.low_freq_factor) / (scaling.high_freq_factor - scaling.low_freq_factor);
    return 1 / (smooth + (1 - smooth) / scaling.factor);
  });
  return { name: 'rope_freqs.weight', type: 'F32', shape: [divisors.length], data: encodeFloats(divisors, 'F32') };
}

export function tinyGguf(options: TinyOptions = {}): GgufContents {
  const model = settle(options);
  const { family, headSize, window } = model;
  const architecture = ggufArchitectures[family] ?? family;
  const config = tinyConfig(options);
  const statedHeadSize = (config.text_config ?? config).head_dim;
  const isLlama3 = model.ropeScaling?.rope_type === 'llama3';
  const scaling = isLlama3 ? undefined : model.ropeScaling;
  const keys = {
    block_count: model.layers,
    context_length: model.context,
    embedding_length: model.width,
    feed_forward_length: model.ffnWidth,
    'attention.head_count': model.heads,
    'attention.head_count_kv': model.kvHeads,
    'attention.key_length': statedHeadSize,
    'attention.value_length': statedHeadSize,
    'attention.layer_norm_rms_epsilon': normEpsilon,
    'attention.sliding_window': window,
    'attention.sliding_window_pattern': window && slidingLayers(model),
    'rope.freq_base': ropeTheta,
    'rope.scaling.type': scaling?.rope_type,
    'rope.scaling.factor': scaling?.factor,
    'rope.scaling.original_context_length': scaling?.original_max_position_embeddings,
    'rope.scaling.yarn_beta_fast': scaling?.beta_fast,
    'rope.scaling.yarn_beta_slow': scaling?.beta_slow,
    'rope.scaling.yarn_truncate': scaling?.truncate,
    'rope.scaling.yarn_attn_factor': scaling?.attention_factor,
    ...ownGgufKeys(model),
    ...(isHybrid(family) && hybridGgufKeys(model)),
  };
  const tensors = makeTensors(model, 'gguf').map((tensor) =>
    withAdjacentPairs.includes(family) && /attn_[qk]\./.test(tensor.name) ? interleaveHalves(tensor, headSize) : tensor,
  );
  return {
    metadata: {
      'general.architecture': architecture,
      ...Object.fromEntries(Object.entries(keys).map(([key, value]) => [`${architecture}.${key}`, value])),
      ...tinyTokenizerKeys(tinyRows),
      'tokenizer.chat_template': model.chatTemplate ?? undefined,
    },
    tensors: [...(model.fusedQkv ? fuseQkv(tensors) : tensors), ...(isLlama3 ? [llama3Divisors(model)] : [])],
  };
}
