/** Joins the tensors that together hold one quantised matrix. Heads, routers and others often stay floats. */
import { CheckpointError, quote } from '../../../models/error.js';
import type { FilePlace, Floats, Packing, Tensor } from '../../../models/spec.js';
import { readBytes } from '../files.js';
import { packedTensor } from '../packed.js';
import { modelOptFile, type Quantization } from './quantization.js';
import { bytesOf, type Stored } from './safetensors.js';

/** Inputs and the KV cache have roundings of their own here. */
const unusedScales =
  /\.(input_scale|input_global_scale|input_zero_point|activation_scale|output_scale|[qkv]_scale|kv_scale|[kv]_zero_point)$/;

function placeOf({ file, offset }: FilePlace): FilePlace {
  return { file, offset };
}

function unfit({ name, type, shape }: Stored): never {
  throw new CheckpointError(
    `tensor ${quote(name)} is ${type} [${shape.join(', ')}], which does not fit its quantised matrix`,
  );
}

function checked(tensor: Stored, type: Stored['type'], rows: number, columns: number): FilePlace {
  return tensor.type === type && tensor.rows === rows && tensor.columns === columns ? placeOf(tensor) : unfit(tensor);
}

function floatsOf(tensor: Stored): Floats {
  const { type } = tensor;
  const isFloat = type === 'F32' || type === 'F16' || type === 'BF16' || type === 'F8_E4M3';
  return isFloat ? { ...placeOf(tensor), type } : unfit(tensor);
}

function integersOf(tensor: Stored): number[] {
  if (tensor.type !== 'I32' && tensor.type !== 'I64') unfit(tensor);
  const bytes = readBytes(tensor.file, tensor.offset, bytesOf(tensor));
  const size = tensor.type === 'I32' ? 4 : 8;
  return Array.from({ length: bytes.length / size }, (_, index) => bytes.readInt32LE(index * size));
}

/** The tensors `STEM.*` of one matrix. */
class Parts {
  constructor(
    private readonly untaken: Map<string, Stored>,
    private readonly stem: string,
    private readonly quantization: Quantization,
  ) {}

  /** Undefined for a matrix of floats. */
  packing(codes: Stored): Packing | undefined {
    if (codes.shape.length !== 2) return undefined;
    const { method } = this.quantization;
    if (codes.name.endsWith('.qweight')) {
      return method === 'awq' || method === 'gptq' ? this.transposed(codes, method) : undefined;
    }
    if (codes.type === 'I32') return this.packedIntegers(codes);
    if (codes.type === 'U8') return this.nvfp4(codes);
    if (codes.type !== 'F8_E4M3' && codes.type !== 'I8') return undefined;
    const zeros = this.take('weight_zero_point');
    if (zeros && !this.quantization.symmetric) unfit(zeros);
    return this.inRows(codes, codes.type === 'I8' ? 'int8' : 'e4m3', codes.columns);
  }

  private take(suffix: string): Stored | undefined {
    const tensor = this.untaken.get(`${this.stem}.${suffix}`);
    this.untaken.delete(`${this.stem}.${suffix}`);
    return tensor;
  }

  private need(suffix: string): Stored {
    const tensor = this.take(suffix);
    if (!tensor) throw new CheckpointError(`tensor ${quote(`${this.stem}.${suffix}`)} is missing`);
    return tensor;
  }

  /** The block that gives a matrix so many scales down and across. Only the config can tell that of a ragged one. */
  private blockOf(
    scales: Stored,
    [rows, columns]: [number, number],
    [down, across]: [number, number],
  ): Pick<Packing, 'blockRows' | 'blockColumns'> {
    const candidates: [number, number][] = [...this.quantization.blocks, [rows / down, columns / across]];
    const [blockRows, blockColumns] =
      candidates.find(
        (block) =>
          block.every(Number.isInteger) &&
          Math.ceil(rows / block[0]) === down &&
          Math.ceil(columns / block[1]) === across,
      ) ?? unfit(scales);
    return { blockRows, blockColumns };
  }

  /** Only groups in activation order need their list. compressed-tensors fills an unused one with -1. */
  private groups(suffix: string, columns: number, blockColumns: number): Pick<Packing, 'groups'> {
    const list = this.take(suffix);
    if (!list) return {};
    const groups = checked(list, 'I32', 1, columns);
    const isPlain = integersOf(list).every(
      (group, column) => group === -1 || group === Math.floor(column / blockColumns),
    );
    return isPlain ? {} : { groups };
  }

  private inRows(codes: Stored, element: Packing['element'], columns: number): Packing {
    const { rows } = codes;
    // Despite its name, weight_scale_inv multiplies.
    const scales = this.take('weight_scale_inv') ?? this.need('weight_scale');
    const down = scales.shape[0] ?? 1;
    const block = this.blockOf(scales, [rows, columns], [down, (scales.rows * scales.columns) / down]);
    const groups = this.groups('weight_g_idx', columns, block.blockColumns);
    return {
      rows,
      columns,
      layout: 'rows',
      element,
      codes: placeOf(codes),
      scales: floatsOf(scales),
      ...block,
      ...groups,
    };
  }

  private packedIntegers(codes: Stored): Packing {
    const [, columns = 0] = integersOf(this.need('weight_shape'));
    const bits = (32 * codes.columns) / columns;
    if (bits !== 4 && bits !== 8) unfit(codes);
    const packing = this.inRows(codes, `uint${bits}`, columns);
    const { symmetric, needsZeros } = this.quantization;
    const zeros = needsZeros ? this.need('weight_zero_point') : this.take('weight_zero_point');
    // Older releases of the library save unpacked zeros for a symmetric matrix.
    if (!zeros || (symmetric && zeros.type === 'I8')) return packing;
    const groups = Math.ceil(columns / packing.blockColumns);
    return { ...packing, symmetric, zeros: checked(zeros, 'I32', Math.ceil((codes.rows * bits) / 32), groups) };
  }

  private nvfp4(codes: Stored): Packing {
    const divisor = this.take('weight_global_scale');
    const factor = divisor ?? this.need('weight_scale_2');
    if (factor.rows * factor.columns !== 1) unfit(factor);
    return {
      ...this.inRows(codes, 'e2m1', 2 * codes.columns),
      factor: floatsOf(factor),
      divides: divisor !== undefined,
    };
  }

  private transposed(codes: Stored, layout: 'awq' | 'gptq'): Packing {
    const [scales, zeros] = [this.need('scales'), this.need('qzeros')];
    const rows = scales.columns;
    // AutoGPTQ gives every matrix a bias, even an expert's.
    const bias = this.untaken.get(`${this.stem}.bias`);
    const isExpert = this.stem.includes('.experts.');
    if (bias && isExpert && readBytes(bias.file, bias.offset, bytesOf(bias)).every((byte) => byte === 0))
      this.take('bias');
    const bits = (32 * zeros.columns) / rows;
    if (bits !== 4 && (bits !== 8 || layout === 'awq')) unfit(zeros);
    const columns = layout === 'awq' ? codes.rows : (32 * codes.rows) / bits;
    const block = this.blockOf(scales, [rows, columns], [rows, scales.rows]);
    const { symmetric, zeroShift = 0 } = this.quantization;
    return {
      rows,
      columns,
      layout,
      element: `uint${bits}`,
      codes: checked(codes, 'I32', codes.rows, layout === 'awq' ? zeros.columns : rows),
      scales: floatsOf(scales),
      zeros: checked(zeros, 'I32', scales.rows, zeros.columns),
      zeroShift,
      symmetric,
      ...block,
      ...this.groups('g_idx', columns, block.blockColumns),
    };
  }
}

function takePacked(untaken: Map<string, Stored>, quantization: Quantization): Tensor[] {
  return [...untaken.values()].flatMap((codes) => {
    if (unusedScales.test(codes.name)) untaken.delete(codes.name);
    const stem = /^(.*)\.(weight|weight_packed|qweight)$/.exec(codes.name)?.[1];
    const packing = stem === undefined ? undefined : new Parts(untaken, stem, quantization).packing(codes);
    if (!packing) return [];
    untaken.delete(codes.name);
    return [packedTensor(`${stem}.weight`, packing)];
  });
}

/** `NAME_blocks` and `NAME_scales` become `NAME`. */
function takeMxfp4(untaken: Map<string, Stored>): Tensor[] {
  return [...untaken.values()].flatMap((half): Tensor[] => {
    const name = /^(.*)_(blocks|scales)$/.exec(half.name)?.[1];
    if (name === undefined || half.type !== 'U8' || !untaken.has(half.name)) return [];
    const [codes, scales] = [untaken.get(`${name}_blocks`), untaken.get(`${name}_scales`)];
    if (
      codes?.type !== 'U8' ||
      scales?.type !== 'U8' ||
      codes.columns !== 16 ||
      codes.rows !== scales.rows * scales.columns
    ) {
      throw new CheckpointError(`tensor ${quote(half.name)} lacks the matching half of its MXFP4 blocks and scales`);
    }
    for (const each of [codes, scales]) untaken.delete(each.name);
    return [
      {
        ...placeOf(codes),
        name,
        type: 'MXFP4',
        rows: scales.rows,
        columns: 32 * scales.columns,
        scales: placeOf(scales),
      },
    ];
  });
}

/** The parts of a matrix may lie in different shards, so `stored` holds those of all. */
export function joinQuantized(stored: Stored[], quantization: Quantization | undefined): Tensor[] {
  const untaken = new Map<string, Stored>();
  for (const tensor of stored) {
    if (untaken.has(tensor.name)) throw new CheckpointError(`tensor ${quote(tensor.name)} occurs twice`);
    untaken.set(tensor.name, tensor);
  }
  const joined = [...takeMxfp4(untaken), ...(quantization ? takePacked(untaken, quantization) : [])];
  const floats = [...untaken.values()].map(({ name, file, offset, type, rows, columns }): Tensor => {
    if (type === 'F32' || type === 'F16' || type === 'BF16') return { name, file, offset, type, rows, columns };
    const cause = quantization
      ? `it is not part of a matrix as ${quantization.method} saves one`
      : `neither config.json nor ${modelOptFile} names a method of quantisation ("rekindle pull" fetches the second)`;
    throw new CheckpointError(`tensor ${quote(name)} has type ${quote(type)}, but ${cause}`);
  });
  return [...floats, ...joined];
}
