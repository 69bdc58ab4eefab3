/** The pre-norm decoder with a gated feed-forward block, which all families build on. */

import { readRope } from './blocks/rope.js';
import { readWindows } from './blocks/windows.js';
import type { ModelSource } from './family.js';
import { readSizes, type Sizes } from './sizes.js';
import type { LayerSpec, Linear, ModelSpec, RopeSpec, Tensor } from './spec.js';
import { byteSize, sliceRows } from './tensor-table.js';

export type FeedForward = Pick<LayerSpec, 'router' | 'gate' | 'up' | 'down'>;

export interface DecoderTraits {
  pairing: RopeSpec['pairing'];
  /** Any other bias is used if the file has it. */
  needsQkvBias?: boolean;
  /** A norm over each query and key head. */
  hasHeadNorms?: boolean;
  mayHaveWindows?: boolean;
  /** Replaces the usual start of the layers' tensor names. */
  layersName?: string;
  /** Replaces any of the usual names. */
  names?: Partial<Record<Part, string>>;
  /** Replaces the dense block. `prefix` starts the names of the layer's tensors. */
  feedForward?(prefix: string): FeedForward;
}

const safetensorsNames = {
  embedding: 'model.embed_tokens',
  finalNorm: 'model.norm',
  head: 'lm_head',
  layers: 'model.layers',
  attentionNorm: 'input_layernorm',
  fusedQkv: 'self_attn.qkv_proj',
  query: 'self_attn.q_proj',
  key: 'self_attn.k_proj',
  value: 'self_attn.v_proj',
  queryNorm: 'self_attn.q_norm',
  keyNorm: 'self_attn.k_norm',
  output: 'self_attn.o_proj',
  ffnNorm: 'post_attention_layernorm',
  gate: 'mlp.gate_proj',
  up: 'mlp.up_proj',
  down: 'mlp.down_proj',
};

type Part = keyof typeof safetensorsNames;

const namesByFormat: Record<ModelSource['format'], Record<Part, string>> = {
  safetensors: safetensorsNames,
  gguf: {
    embedding: 'token_embd',
    finalNorm: 'output_norm',
    head: 'output',
    layers: 'blk',
    attentionNorm: 'attn_norm',
    fusedQkv: 'attn_qkv',
    query: 'attn_q',
    key: 'attn_k',
    value: 'attn_v',
    queryNorm: 'attn_q_norm',
    keyNorm: 'attn_k_norm',
    output: 'attn_output',
    ffnNorm: 'ffn_norm',
    gate: 'ffn_gate',
    up: 'ffn_up',
    down: 'ffn_down',
  },
};

function sliceOutputs({ weight, bias }: Linear, first: number, count: number): Linear {
  const part: Linear = { weight: sliceRows(weight, first, count) };
  if (bias) part.bias = { ...bias, offset: bias.offset + byteSize({ ...bias, columns: first }), columns: count };
  return part;
}

export function describeLayer(source: ModelSource, sizes: Sizes, traits: DecoderTraits, index: number): LayerSpec {
  const { tensors } = source;
  const { width, ffnWidth, headSize } = sizes;
  const names = { ...namesByFormat[source.format], ...traits.names };
  const prefix = `${traits.layersName ?? names.layers}.${index}.`;
  const nameOf = (part: Part, kind: 'weight' | 'bias'): string => `${prefix}${names[part]}.${kind}`;
  const gain = (part: Part, length: number): Tensor => tensors.vector(nameOf(part, 'weight'), length);
  const linear = (part: Part, inputs: number, outputs: number, needsBias: boolean = false): Linear =>
    tensors.linear(prefix + names[part], inputs, outputs, needsBias);

  const queryWidth = sizes.heads * headSize;
  const kvWidth = sizes.kvHeads * headSize;
  const fused = tensors.has(nameOf('fusedQkv', 'weight'))
    ? linear('fusedQkv', width, queryWidth + 2 * kvWidth, traits.needsQkvBias)
    : undefined;
  const projection = (part: Part, first: number, outputs: number): Linear =>
    fused ? sliceOutputs(fused, first, outputs) : linear(part, width, outputs, traits.needsQkvBias);

  return {
    attentionNorm: gain('attentionNorm', width),
    query: projection('query', 0, queryWidth),
    key: projection('key', queryWidth, kvWidth),
    value: projection('value', queryWidth + kvWidth, kvWidth),
    ...(traits.hasHeadNorms && { queryNorm: gain('queryNorm', headSize), keyNorm: gain('keyNorm', headSize) }),
    output: linear('output', queryWidth, width),
    ffnNorm: gain('ffnNorm', width),
    ...(traits.feedForward?.(prefix) ?? {
      gate: linear('gate', width, ffnWidth),
      up: linear('up', width, ffnWidth),
      down: linear('down', ffnWidth, width),
    }),
  };
}

export function describeDecoder(source: ModelSource, traits: DecoderTraits): ModelSpec {
  const { format, settings, tensors } = source;
  const names = { ...namesByFormat[format], ...traits.names };
  const sizes = readSizes(source);
  if (!['silu', 'swish'].includes(settings.text('hidden_act') ?? 'silu')) {
    settings.refuse('hidden_act', 'but only silu is supported');
  }
  const rope = readRope(source, sizes, traits.pairing);
  const windows = traits.mayHaveWindows ? readWindows(source, sizes.layers) : [];
  const embedding = tensors.matrix(`${names.embedding}.weight`, sizes.width);
  const headName = `${names.head}.weight`;
  const isTied = format === 'gguf' ? !tensors.has(headName) : settings.flag('tie_word_embeddings');
  const spec: ModelSpec = {
    heads: sizes.heads,
    kvHeads: sizes.kvHeads,
    headSize: sizes.headSize,
    normEpsilon: sizes.normEpsilon,
    trainedContext: sizes.context,
    rope,
    embedding,
    layers: Array.from({ length: sizes.layers }, (_, index) => ({
      ...describeLayer(source, sizes, traits, index),
      ...(windows[index] !== undefined && { window: windows[index] }),
    })),
    finalNorm: tensors.vector(`${names.finalNorm}.weight`, sizes.width),
    ...(!isTied && { head: tensors.matrix(headName, sizes.width, embedding.rows) }),
  };
  // Some folders store a copy of a tied head, and old ones store the rope table.
  tensors.ignore(/^lm_head\.weight$|\.rotary_emb\.inv_freq$/);
  return spec;
}
