/** The tensors and settings of a tiny Qwen3.5 or Qwen3-Next, in a folder and as llama.cpp's converter writes them. */
import type { StoredTensor } from './encode.js';
import { drawExperts } from './experts.js';
import { sharedExpertWidth } from './families.js';
import type { Settled } from './network.js';
import { encodeFloats, type FloatType, randomFloats } from './values.js';

export interface HybridOptions {
  /** The last layer of each interval attends. Default: 2. */
  interval?: number;
  /** A folder with the names and the config of a model that has no vision. */
  textOnly?: boolean;
  mtp?: boolean;
}

/** Three value heads share a key head, so that their two orders differ. */
const [keyHeads, valueHeads, size] = [2, 6, 32];
const group = valueHeads / keyHeads;
const [keys, values] = [keyHeads * size, valueHeads * size];
const channels = 2 * keys + values;
/** It is small, so that every rotated pair turns by much within an image. */
const ropeTheta = 50;

export const isHybrid = (family: string) => /^qwen3_(5|next)/.test(family);
export const hasTextConfig = ({ family, textOnly }: Settled) => family.startsWith('qwen3_5') && !textOnly;

const recurs = ({ interval = 2 }: Settled, layer: number) => (layer + 1) % interval !== 0;
const sectionsOf = ({ headSize }: Settled) => (headSize === 256 ? [11, 11, 10] : [3, 3, 2]);
const range = (first: number, count: number) => Array.from({ length: count }, (_, at) => first + at);

/** The rows of a matrix in this order. */
function picked(matrix: Float32Array, length: number, rows: number[]) {
  return Float32Array.from(rows.flatMap((row) => [...matrix.subarray(row * length, (row + 1) * length)]));
}

/** Which row each one is taken from, when the value heads from `first` on take turns at the key heads. */
const inTurns = (first: number, headRows: number) => [
  ...range(0, first),
  ...range(0, valueHeads).flatMap((head) =>
    range(first + ((head % keyHeads) * group + Math.floor(head / keyHeads)) * headRows, headRows),
  ),
];

export function drawHybrid(model: Settled, naming: 'folder' | 'gguf', rows: number) {
  const { width, headSize, heads, kvHeads, ffnWidth } = model;
  const [isGguf, isNext] = [naming === 'gguf', model.family === 'qwen3_next'];
  const tensors: StoredTensor[] = [];
  const put = ([folder, gguf]: string[], shape: number[], floats: Float32Array) => {
    const isPlain = isGguf && (shape.length === 1 || gguf.includes('conv1d'));
    const type = (isPlain ? 'F32' : model.type) as FloatType;
    tensors.push({ name: isGguf ? gguf : folder, type, shape, data: encodeFloats(floats, type) });
  };
  const draw = (key: string, count: number, deviation: number, mean = 0) =>
    randomFloats(`${model.seed} ${key}`, count, deviation, mean);
  const matrix = (names: string[], outputs: number, inputs: number, deviation = 1.1) =>
    put(names, [outputs, inputs], draw(names[1], outputs * inputs, deviation / Math.sqrt(inputs)));
  const gain = (names: string[], length = width) =>
    put(
      names,
      [length],
      draw(names[1], length, 0.2).map((value) => value + Number(isGguf)),
    );

  function deltaNet(names: (folder: string, gguf: string, suffix?: string) => string[], layer: number) {
    const own = (folder: string, gguf: string, suffix?: string) => names(`linear_attn.${folder}`, gguf, suffix);
    const reorders = isGguf && !isNext;
    const ordered = (floats: Float32Array, length: number, first: number, headRows: number) =>
      reorders ? picked(floats, length, inTurns(first, headRows)) : floats;
    const [qkv, z, b, a] = [channels, values, valueHeads, valueHeads].map((count, part) =>
      draw(`${layer} projection ${part}`, count * width, 1.1 / Math.sqrt(width)),
    );
    const byKeyHead = (parts: Float32Array[], rowsOf: (head: number) => number[]) =>
      picked(Float32Array.from(parts.flatMap((part) => [...part])), width, range(0, keyHeads).flatMap(rowsOf));
    if (isNext && !isGguf) {
      const fused = byKeyHead([qkv, z], (head) => [
        ...[0, keys].flatMap((first) => range(first + head * size, size)),
        ...[2 * keys, channels].flatMap((first) => range(first + head * group * size, group * size)),
      ]);
      put(own('in_proj_qkvz', ''), [channels + values, width], fused);
    } else {
      put(own('in_proj_qkv', 'attn_qkv'), [channels, width], ordered(qkv, width, 2 * keys, size));
      put(own('in_proj_z', 'attn_gate'), [values, width], ordered(z, width, 0, size));
    }
    if (isNext) {
      const fused = byKeyHead([b, a], (head) => [0, valueHeads].flatMap((first) => range(first + head * group, group)));
      put(own('in_proj_ba', 'ssm_ba'), [2 * valueHeads, width], fused);
    } else {
      put(own('in_proj_b', 'ssm_beta'), [valueHeads, width], ordered(b, width, 0, 1));
      put(own('in_proj_a', 'ssm_alpha'), [valueHeads, width], ordered(a, width, 0, 1));
    }
    const taps = ordered(draw(`${layer} taps`, 4 * channels, 0.5), 4, 2 * keys, size);
    put(own('conv1d', 'ssm_conv1d'), isGguf ? [channels, 4] : [channels, 1, 4], taps);
    // Some heads forget within a few tokens, and others remember a whole prompt.
    const logs = ordered(Float32Array.from(range(-5, valueHeads)), 1, 0, 1);
    put(own('A_log', 'ssm_a', ''), [valueHeads], isGguf ? logs.map((log) => -Math.exp(log)) : logs);
    put(own('dt_bias', 'ssm_dt.bias', ''), [valueHeads], ordered(draw(`${layer} bias`, valueHeads, 1), 1, 0, 1));
    put(own('norm', 'ssm_norm'), [size], draw(`${layer} norm`, size, 0.2, 1));
    const columns = range(0, width).flatMap((row) => inTurns(0, size).map((column) => row * values + column));
    const output = draw(`${layer} output`, width * values, 2 / Math.sqrt(values));
    put(own('out_proj', 'ssm_out'), [width, values], reorders ? picked(output, 1, columns) : output);
  }

  function drawLayer(folderStart: string, layer: number, isRecurrent: boolean) {
    const names = (folder: string, gguf: string, suffix = '.weight') => [
      folderStart + folder + suffix,
      `blk.${layer}.${gguf}${suffix}`,
    ];
    gain(names('input_layernorm', 'attn_norm'));
    gain(names('post_attention_layernorm', 'post_attention_norm'));
    if (isRecurrent) deltaNet(names, layer);
    else {
      matrix(names('self_attn.q_proj', 'attn_q'), 2 * heads * headSize, width);
      for (const x of 'kv') matrix(names(`self_attn.${x}_proj`, `attn_${x}`), kvHeads * headSize, width);
      for (const x of 'qk') gain(names(`self_attn.${x}_norm`, `attn_${x}_norm`), headSize);
      matrix(names('self_attn.o_proj', 'attn_output'), width, heads * headSize, 4);
    }
    const [start, end, inner] = model.hasExperts
      ? ['mlp.shared_expert', '_shexp', sharedExpertWidth]
      : ['mlp', '', ffnWidth];
    for (const part of ['gate', 'up']) matrix(names(`${start}.${part}_proj`, `ffn_${part}${end}`), inner, width);
    matrix(names(`${start}.down_proj`, `ffn_down${end}`), width, inner);
    if (!model.hasExperts) return;
    matrix(names('mlp.shared_expert_gate', 'ffn_gate_inp_shexp'), 1, width);
    for (const tensor of drawExperts(model, layer, naming)) {
      tensors.push({ ...tensor, name: tensor.name.replace(`model.layers.${layer}.`, folderStart) });
    }
  }

  const start = hasTextConfig(model) ? 'model.language_model.' : 'model.';
  matrix([`${start}embed_tokens.weight`, 'token_embd.weight'], rows, width, 2);
  for (const layer of range(0, model.layers)) drawLayer(`${start}layers.${layer}.`, layer, recurs(model, layer));
  gain([`${start}norm.weight`, 'output_norm.weight']);
  if (!model.tied) matrix(['lm_head.weight', 'output.weight'], rows, width, 2);
  if (!model.mtp) return tensors;
  const names = (folder: string, gguf: string) => [`mtp.${folder}.weight`, `blk.${model.layers}.nextn.${gguf}.weight`];
  matrix(names('fc', 'eh_proj'), width, 2 * width);
  gain(names('pre_fc_norm_embedding', 'enorm'));
  gain(names('pre_fc_norm_hidden', 'hnorm'));
  gain(names('norm', 'shared_head_norm'));
  drawLayer('mtp.layers.0.', model.layers, false);
  return tensors;
}

export function hybridConfig(model: Settled) {
  const isNext = model.family === 'qwen3_next';
  const sections = isNext ? {} : { mrope_section: sectionsOf(model), mrope_interleaved: true };
  return {
    model_type: isNext ? model.family : `${model.family}_text`,
    ...(model.textOnly && { architectures: [model.hasExperts ? 'Qwen3_5MoeForCausalLM' : 'Qwen3_5ForCausalLM'] }),
    rope_theta: undefined,
    rope_scaling: undefined,
    rope_parameters: { rope_type: 'default', rope_theta: ropeTheta, partial_rotary_factor: 0.25, ...sections },
    full_attention_interval: model.interval ?? 2,
    layer_types: isNext
      ? undefined
      : range(0, model.layers).map((at) => `${recurs(model, at) ? 'linear' : 'full'}_attention`),
    linear_conv_kernel_dim: 4,
    linear_num_key_heads: keyHeads,
    linear_num_value_heads: valueHeads,
    linear_key_head_dim: size,
    linear_value_head_dim: size,
    mtp_num_hidden_layers: model.mtp && !isNext ? 1 : undefined,
    ...(model.hasExperts && { shared_expert_intermediate_size: sharedExpertWidth, norm_topk_prob: undefined }),
    ...(model.family === 'qwen3_5_moe' && { intermediate_size: undefined }),
  };
}

export function hybridGgufKeys(model: Settled) {
  return {
    block_count: model.layers + Number(model.mtp ?? 0),
    nextn_predict_layers: model.mtp ? 1 : undefined,
    'rope.freq_base': ropeTheta,
    'rope.dimension_count': model.headSize / 4,
    'rope.dimension_sections': model.family === 'qwen3_next' ? undefined : [...sectionsOf(model), 0],
    full_attention_interval: model.interval ?? 2,
    'ssm.conv_kernel': 4,
    'ssm.state_size': size,
    'ssm.group_count': keyHeads,
    'ssm.time_step_rank': valueHeads,
    'ssm.inner_size': values,
  };
}
