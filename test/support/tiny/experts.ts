/** One layer's experts, in each of the layouts that files have. */
import { isFloat } from '../../../models/tensor-table.js';
import type { StoredTensor } from './encode.js';
import type { Settled } from './network.js';
import { encodeFloats, type FloatType, type QuantizedType, randomBlocks, randomFloats } from './values.js';

export interface ExpertOptions {
  /** Default: 6, of which 3 are used. */
  experts?: number;
  usedExperts?: number;
  /** For `gpt_oss`, as it was released. */
  expertType?: 'MXFP4';
  /** For a `qwen3_moe` folder: two tensors for all experts, or `norm_topk_prob` false. */
  fusedExperts?: boolean;
  softmaxOverAll?: boolean;
  /** The layers that have no experts. */
  denseLayers?: number[];
}

function pieces(data: Buffer, count: number) {
  const size = data.length / count;
  return Array.from({ length: count }, (_, index) => data.subarray(index * size, (index + 1) * size));
}

/** Both are cut into `count` pieces, which take turns. */
function interleave(first: StoredTensor, second: StoredTensor, count: number): StoredTensor {
  const seconds = pieces(second.data, count);
  const data = Buffer.concat(pieces(first.data, count).flatMap((piece, index) => [piece, seconds[index]]));
  return { ...first, shape: first.shape.with(1, 2 * first.shape[1]), data };
}

function transposed(tensor: StoredTensor): StoredTensor {
  const [experts, rows, columns] = tensor.shape;
  const size = tensor.data.length / (experts * rows * columns);
  const moved = Uint8Array.from(tensor.data, (_, byte) => {
    const at = Math.floor(byte / size);
    const inExpert = at % (rows * columns);
    const from = at - inExpert + (inExpert % rows) * columns + Math.floor(inExpert / rows);
    return tensor.data[from * size + (byte % size)];
  });
  return { ...tensor, shape: [experts, columns, rows], data: Buffer.from(moved) };
}

/** From ggml's blocks, which have codes i and i + 16 in one byte. */
function blocksAndScales({ name, shape: [experts, rows, columns], data }: StoredTensor): StoredTensor[] {
  const blocks = pieces(data, data.length / 17);
  const code = (block: Buffer, index: number) => (block[1 + (index % 16)] >> (index < 16 ? 0 : 4)) & 15;
  const codes = blocks.flatMap((block) =>
    Array.from({ length: 16 }, (_, at) => code(block, 2 * at) | (code(block, 2 * at + 1) << 4)),
  );
  const shape = [experts, rows, columns / 32];
  return [
    { name: `${name}_blocks`, type: 'U8', shape: [...shape, 16], data: Buffer.from(codes) },
    { name: `${name}_scales`, type: 'U8', shape, data: Buffer.from(blocks.map((block) => block[0])) },
  ];
}

export function drawExperts(model: Settled, layer: number, naming: 'folder' | 'gguf'): StoredTensor[] {
  const { experts, width, ffnWidth } = model;
  const isOss = model.family === 'gpt_oss';
  const plain = naming === 'folder' ? model.type : 'F32';
  const draw = (part: string, shape: number[], deviation: number, type = plain): StoredTensor => {
    const name = `blk.${layer}.${part}`;
    const [key, count] = [`${model.seed} ${name}`, shape.reduce((a, b) => a * b)];
    const data = isFloat(type)
      ? encodeFloats(randomFloats(key, count, deviation), type as FloatType)
      : randomBlocks(key, count, deviation, type as QuantizedType);
    return { name, type, shape, data };
  };
  const stacked = (part: string, outputs: number, inputs: number, size: number) => [
    draw(
      `ffn_${part}_exps.weight`,
      [experts, outputs, inputs],
      size / Math.sqrt(inputs),
      model.expertType ?? model.type,
    ),
    ...(isOss ? [draw(`ffn_${part}_exps.bias`, [experts, outputs], 0.3)] : []),
  ];
  const router = [
    draw('ffn_gate_inp.weight', [experts, width], 1.1 / Math.sqrt(width)),
    ...(isOss ? [draw('ffn_gate_inp.bias', [experts], 0.3)] : []),
  ];
  // Those of gpt-oss are large enough to reach its clamps.
  const [gate, up] = ['gate', 'up'].map((part) => stacked(part, ffnWidth, width, isOss ? 5 : 1.1));
  const down = stacked('down', width, ffnWidth, isOss ? 0.1 : 1.5);
  if (naming === 'gguf') return [...router, ...gate, ...up, ...down];

  const named = (tensor: StoredTensor, name: string) => ({ ...tensor, name: `model.layers.${layer}.mlp.${name}` });
  if (isOss) {
    const [weight, bias] = [0, 1].map((kind) => interleave(gate[kind], up[kind], experts * ffnWidth));
    const stored = (tensor: StoredTensor) => (tensor.type === 'MXFP4' ? blocksAndScales(tensor) : [transposed(tensor)]);
    return [
      named(router[0], 'router.weight'),
      named(router[1], 'router.bias'),
      ...stored(named(weight, 'experts.gate_up_proj')),
      named(bias, 'experts.gate_up_proj_bias'),
      ...stored(named(down[0], 'experts.down_proj')),
      named(down[1], 'experts.down_proj_bias'),
    ];
  }
  const apart = ([tensor]: StoredTensor[], part: string) =>
    pieces(tensor.data, experts).map((data, expert) =>
      named({ ...tensor, shape: tensor.shape.slice(1), data }, `experts.${expert}.${part}_proj.weight`),
    );
  const matrices = model.fusedExperts
    ? [named(interleave(gate[0], up[0], experts), 'experts.gate_up_proj'), named(down[0], 'experts.down_proj')]
    : [...apart(gate, 'gate'), ...apart(up, 'up'), ...apart(down, 'down')];
  return [named(router[0], 'gate.weight'), ...matrices];
}
