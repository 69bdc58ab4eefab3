/** Qwen's Gated DeltaNet, in each of the layouts that files have. */
import { CheckpointError } from '../error.js';
import type { ModelSource } from '../family.js';
import type { LayerTensors } from '../layer-tensors.js';
import type { DeltaNetSpec, Linear, Tensor } from '../spec.js';
import { byteSize, isFloat, rowsOfGroups, sliceRows, stack } from '../tensor-table.js';

export type DeltaSizes = Pick<DeltaNetSpec, 'keyHeads' | 'valueHeads' | 'keySize' | 'valueSize'>;

/** The engine's kernels have this many. */
const tapCount = 4;

const namesByFormat = {
  safetensors: {
    qkv: 'linear_attn.in_proj_qkv',
    gate: 'linear_attn.in_proj_z',
    qkvAndGate: 'linear_attn.in_proj_qkvz',
    beta: 'linear_attn.in_proj_b',
    alpha: 'linear_attn.in_proj_a',
    betaAndAlpha: 'linear_attn.in_proj_ba',
    taps: 'linear_attn.conv1d.weight',
    decay: 'linear_attn.A_log',
    decayBias: 'linear_attn.dt_bias',
    norm: 'linear_attn.norm',
    output: 'linear_attn.out_proj',
  },
  gguf: {
    qkv: 'attn_qkv',
    gate: 'attn_gate',
    qkvAndGate: 'ssm_in',
    beta: 'ssm_beta',
    alpha: 'ssm_alpha',
    betaAndAlpha: 'ssm_ba',
    taps: 'ssm_conv1d.weight',
    decay: 'ssm_a',
    decayBias: 'ssm_dt.bias',
    norm: 'ssm_norm',
    output: 'ssm_out',
  },
};

export function readDeltaSizes({ format, settings }: ModelSource): DeltaSizes {
  const isGguf = format === 'gguf';
  const required = (most: number, ...keys: [folder: string, gguf: string]): number => {
    const key = keys[isGguf ? 1 : 0];
    return settings.integer(key, 1, most) ?? settings.missing(key);
  };
  const tapsKey = isGguf ? 'ssm.conv_kernel' : 'linear_conv_kernel_dim';
  if ((settings.integer(tapsKey) ?? tapCount) !== tapCount)
    settings.refuse(tapsKey, `but only ${tapCount} is supported`);
  const keyHeads = required(256, 'linear_num_key_heads', 'ssm.group_count');
  const valueHeads = required(256, 'linear_num_value_heads', 'ssm.time_step_rank');
  const valueSize = required(1 << 18, 'linear_value_head_dim', 'ssm.inner_size') / (isGguf ? valueHeads : 1);
  if (valueHeads % keyHeads !== 0 || !Number.isInteger(valueSize)) {
    throw new CheckpointError(
      `a DeltaNet cannot have ${keyHeads} key heads and ${valueHeads} value heads of ${valueSize}`,
    );
  }
  return { keyHeads, valueHeads, keySize: required(1024, 'linear_key_head_dim', 'ssm.state_size'), valueSize };
}

function commonDivisor(a: number, b: number): number {
  return b === 0 ? a : commonDivisor(b, a % b);
}

/** Qwen3-Next keeps each key head's query, key, values and gates together. */
function splitByKeyHead(fused: Tensor, sizes: DeltaSizes): Pick<DeltaNetSpec, 'qkv' | 'gate'> {
  const { keyHeads, keySize } = sizes;
  const values = (sizes.valueHeads / keyHeads) * sizes.valueSize;
  const part = (first: number, count: number): Tensor[] => rowsOfGroups(fused, keyHeads, first, count);
  // A stack needs runs of one length.
  const run = commonDivisor(keySize, values);
  const runs = [...part(0, keySize), ...part(keySize, keySize), ...part(2 * keySize, values)].flatMap((rows) =>
    Array.from({ length: rows.rows / run }, (_, index) => sliceRows(rows, index * run, run)),
  );
  return { qkv: { weight: stack(runs) }, gate: { weight: stack(part(2 * keySize + values, values)) } };
}

function splitTaps(tensor: Tensor): Tensor[] {
  if (!isFloat(tensor.type)) throw new CheckpointError(`tensor ${tensor.name} is ${tensor.type}, but must hold floats`);
  return Array.from({ length: tapCount }, (_, tap) => ({
    ...tensor,
    offset: tensor.offset + byteSize({ ...tensor, rows: 1, columns: tap }),
    rows: 1,
    columns: tensor.rows,
    step: tapCount,
  }));
}

export function deltaNetBlock(
  format: ModelSource['format'],
  { table, prefix, epsilon }: LayerTensors,
  width: number,
  sizes: DeltaSizes,
): DeltaNetSpec {
  const names = namesByFormat[format];
  const { keyHeads, valueHeads, keySize, valueSize } = sizes;
  const values = valueHeads * valueSize;
  const channels = 2 * keyHeads * keySize + values;
  const has = (name: string): boolean => table.has(`${prefix}${name}.weight`);
  const matrix = (name: string, rows: number): Tensor => table.matrix(`${prefix}${name}.weight`, width, rows);
  const linear = (name: string, rows: number): Linear => ({ weight: matrix(name, rows) });

  const betaAndAlpha = has(names.betaAndAlpha) ? matrix(names.betaAndAlpha, 2 * valueHeads) : undefined;
  const group = valueHeads / keyHeads;
  const rate = (name: string, first: number): Linear =>
    betaAndAlpha ? { weight: stack(rowsOfGroups(betaAndAlpha, keyHeads, first, group)) } : linear(name, valueHeads);
  return {
    kind: 'deltaNet',
    ...sizes,
    ...(has(names.qkvAndGate)
      ? splitByKeyHead(matrix(names.qkvAndGate, channels + values), sizes)
      : { qkv: linear(names.qkv, channels), gate: linear(names.gate, values) }),
    beta: rate(names.beta, 0),
    alpha: rate(names.alpha, group),
    // llama.cpp's converter reorders the value heads of Qwen3.5, and not those of Qwen3-Next, which has the fused matrix.
    keysTakeTurns: format === 'gguf' && !betaAndAlpha,
    taps: splitTaps(table.matrix(prefix + names.taps, tapCount, channels)),
    [format === 'gguf' ? 'decay' : 'logDecay']: table.vector(prefix + names.decay, valueHeads),
    decayBias: table.vector(prefix + names.decayBias, valueHeads),
    norm: table.norm(prefix + names.norm, valueSize, epsilon),
    output: table.linear(prefix + names.output, values, width),
  };
}
