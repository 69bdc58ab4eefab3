import { CheckpointError, quote } from './error.js';
import type { Linear, Norm, Tensor, TensorType } from './spec.js';

/** Values and bytes in one block of each type. */
export const blockSizes: Record<TensorType, { values: number; bytes: number }> = {
  F32: { values: 1, bytes: 4 },
  F16: { values: 1, bytes: 2 },
  BF16: { values: 1, bytes: 2 },
  Q8_0: { values: 32, bytes: 34 },
  Q4_0: { values: 32, bytes: 18 },
  Q4_1: { values: 32, bytes: 20 },
  Q5_0: { values: 32, bytes: 22 },
  Q5_1: { values: 32, bytes: 24 },
  IQ4_NL: { values: 32, bytes: 18 },
  MXFP4: { values: 32, bytes: 17 },
  Q4_K: { values: 256, bytes: 144 },
  Q5_K: { values: 256, bytes: 176 },
  Q6_K: { values: 256, bytes: 210 },
  IQ4_XS: { values: 256, bytes: 136 },
  Q2_K: { values: 256, bytes: 84 },
  Q3_K: { values: 256, bytes: 110 },
  IQ3_S: { values: 256, bytes: 110 },
  IQ3_XXS: { values: 256, bytes: 98 },
  IQ2_S: { values: 256, bytes: 82 },
  IQ2_XS: { values: 256, bytes: 74 },
  IQ2_XXS: { values: 256, bytes: 66 },
  IQ1_S: { values: 256, bytes: 50 },
  IQ1_M: { values: 256, bytes: 56 },
  TQ1_0: { values: 256, bytes: 54 },
  TQ2_0: { values: 256, bytes: 66 },
  Q2_0: { values: 64, bytes: 18 },
  Q1_0: { values: 128, bytes: 18 },
  NVFP4: { values: 64, bytes: 36 },
};

export function isFloat(type: TensorType): boolean {
  return blockSizes[type].values === 1;
}

export function byteSize({ type, rows, columns }: Pick<Tensor, 'type' | 'rows' | 'columns'>): number {
  return rows * (columns / blockSizes[type].values) * blockSizes[type].bytes;
}

export function sliceRows(tensor: Tensor, first: number, rows: number): Tensor {
  return { ...tensor, offset: tensor.offset + byteSize({ ...tensor, rows: first }), rows };
}

/** Matrices of one shape as one, whose rows are those of each in turn. */
export function stack(parts: Tensor[]): Tensor {
  // Packed experts can differ, as when only some have their groups in activation order. Floats can hold them all.
  if (
    parts.every(({ packing, offset }) => packing && offset === 0) &&
    new Set(parts.map(({ type }) => type)).size > 1
  ) {
    return stack(parts.map((part) => ({ ...part, type: 'BF16' })));
  }
  const [first, ...later] = parts as [Tensor, ...Tensor[]];
  const other = later.find(({ type }) => type !== first.type);
  if (other) throw new CheckpointError(`tensor ${other.name} is ${other.type}, but ${first.name} is ${first.type}`);
  const unlike = later.find(({ packing }) => !packing !== !first.packing);
  if (unlike) throw new CheckpointError(`only one of the tensors ${first.name} and ${unlike.name} is quantised`);
  const laterRuns = later.map(({ file, offset, packing }) => ({ file, offset, ...(packing && { packing }) }));
  return { ...first, rows: first.rows * parts.length, laterRuns };
}

/** Of a matrix in `groups` equal groups of rows: the same `count` rows of each group, from its row `first`. */
export function rowsOfGroups(tensor: Tensor, groups: number, first: number, count: number): Tensor[] {
  return Array.from({ length: groups }, (_, group) => sliceRows(tensor, (group * tensor.rows) / groups + first, count));
}

/** One of the projections that a fused tensor holds. */
export function sliceOutputs({ weight, bias }: Linear, first: number, count: number): Linear {
  const part: Linear = { weight: sliceRows(weight, first, count) };
  if (bias) part.bias = { ...bias, offset: bias.offset + byteSize({ ...bias, columns: first }), columns: count };
  return part;
}

/** The tensors of a checkpoint. A family takes those that it knows, and any that is left over is an error. */
export class TensorTable {
  private readonly untaken = new Map<string, Tensor>();

  constructor(tensors: Tensor[]) {
    for (const tensor of tensors) {
      if (this.has(tensor.name)) throw new CheckpointError(`tensor ${quote(tensor.name)} occurs twice`);
      this.untaken.set(tensor.name, tensor);
    }
  }

  has(name: string): boolean {
    return this.untaken.has(name);
  }

  get isEmpty(): boolean {
    return this.untaken.size === 0;
  }

  columnsOf(name: string): number | undefined {
    return this.untaken.get(name)?.columns;
  }

  /** Without `rows`, any number of rows will do. */
  matrix(name: string, columns: number, rows?: number): Tensor {
    return this.take(name, columns, rows);
  }

  /** `NAME.weight`, and `NAME.bias` if the file has it. */
  linear(name: string, inputs: number, outputs: number, needsBias: boolean = false): Linear {
    const weight = this.matrix(`${name}.weight`, inputs, outputs);
    return needsBias || this.has(`${name}.bias`) ? { weight, bias: this.vector(`${name}.bias`, outputs) } : { weight };
  }

  /** `NAME.weight`. A centred one holds each gain less 1. */
  norm(name: string, length: number, epsilon: number, isCentred: boolean = false): Norm {
    return { weight: { ...this.vector(`${name}.weight`, length), ...(isCentred && { plus: 1 }) }, epsilon };
  }

  /** With `count`, that many vectors, joined into one. */
  vector(name: string, length: number, count: number = 1): Tensor {
    const tensor = { ...this.take(name, length, count), rows: 1, columns: count * length };
    if (!isFloat(tensor.type)) throw new CheckpointError(`tensor ${name} is ${tensor.type}, but must hold floats`);
    return tensor;
  }

  typeOf(name: string): TensorType | undefined {
    return this.untaken.get(name)?.type;
  }

  ignore(pattern: RegExp): void {
    for (const name of this.untaken.keys()) if (pattern.test(name)) this.untaken.delete(name);
  }

  /** A tensor that nothing reads means another network, which would load and then write poor text. */
  checkAllTaken(architecture: string): void {
    const [name] = this.untaken.keys();
    if (name !== undefined) throw new CheckpointError(`tensor ${quote(name)} is not part of a ${architecture} network`);
  }

  private take(name: string, columns: number, rows: number | undefined): Tensor {
    const tensor = this.untaken.get(name);
    if (!tensor) throw new CheckpointError(`tensor ${name} is missing`);
    const expectedRows = rows ?? tensor.rows;
    if (tensor.columns !== columns || tensor.rows !== expectedRows) {
      throw new CheckpointError(
        `tensor ${name} is ${tensor.rows} x ${tensor.columns}, but the model's sizes call for ${expectedRows} x ${columns}`,
      );
    }
    this.untaken.delete(name);
    return tensor;
  }
}
