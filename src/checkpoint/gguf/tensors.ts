import { basename } from 'node:path';
import { CheckpointError, quote } from '../../../models/error.js';
import type { Packing, Tensor, TensorType } from '../../../models/spec.js';
import { blockSizes, byteSize } from '../../../models/tensor-table.js';
import { checkExtents } from '../files.js';
import { packedTensor } from '../packed.js';
import { isTokenTable, readInt64s, tokenMapName } from '../token-tables.js';
import { type GgufHeader, readGgufHeader, type TensorEntry } from './header.js';
import { partPaths } from './split.js';

/** ggml's type names by id, with a dash for a retired one. Those that cannot load are here to be named. */
export const ggmlTypeNames: string[] = `F32 F16 Q4_0 Q4_1 - - Q5_0 Q5_1 Q8_0 Q8_1 Q2_K Q3_K Q4_K Q5_K Q6_K Q8_K IQ2_XXS
  IQ2_XS IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ2_S IQ4_XS I8 I16 I32 I64 F64 IQ1_M BF16 - - - TQ1_0 TQ2_0 - - - MXFP4 NVFP4
  Q1_0 Q2_0 F8_E4M3`.split(/\s+/);

const firstTypeOfForks = 133;

function typeOf({ name, typeId }: TensorEntry): TensorType | 'F8_E4M3' {
  const type = ggmlTypeNames[typeId] ?? '-';
  if (type in blockSizes || type === 'F8_E4M3') return type as TensorType | 'F8_E4M3';
  const advice =
    typeId >= firstTypeOfForks
      ? 'it belongs to a fork such as ik_llama.cpp, so take a file that was made for llama.cpp'
      : `these are: ${Object.keys(blockSizes).join(', ')}, F8_E4M3`;
  throw new CheckpointError(
    `tensor ${quote(name)} has type ${type === '-' ? typeId : type}, which is not supported; ${advice}`,
  );
}

/** No kernel reads FP8, so it is unpacked to floats and then quantised. */
function fromFp8(stored: Omit<Tensor, 'type'>): Tensor {
  const { rows, columns } = stored;
  const isBlocks = rows > 1 && columns % blockSizes.Q8_0.values === 0;
  return { ...packedTensor(stored.name, wholePacking(stored, 'e4m3')), ...(isBlocks && { quantizeTo: 'Q8_0' }) };
}

function wholePacking({ file, offset, rows, columns }: Omit<Tensor, 'type'>, element: 'e4m3' | 'nvfp4'): Packing {
  return { rows, columns, layout: 'rows', element, codes: { file, offset }, blockRows: rows, blockColumns: columns };
}

const holdsTokens = ({ name, typeId }: TensorEntry): boolean => isTokenTable(name, ggmlTypeNames[typeId]);

export function readTokenMap({ path, fileBytes, tensors }: GgufHeader): number[] | undefined {
  const entry = tensors.find((other) => other.name === tokenMapName && holdsTokens(other));
  if (!entry) return undefined;
  const place = { name: entry.name, file: path, offset: entry.offset };
  const [count = 1] = entry.dimensions;
  checkExtents([place], fileBytes, () => 8 * count);
  return readInt64s(place, count);
}

function tensorsOfPart({ path, fileBytes, tensors: entries }: GgufHeader): Tensor[] {
  const weights = entries.filter((entry) => !holdsTokens(entry));
  const stored = weights.map((entry) => {
    const { name, offset } = entry;
    const type = typeOf(entry);
    const [columns = 1, ...outer] = entry.dimensions;
    if (type !== 'F8_E4M3' && columns % blockSizes[type].values !== 0) {
      throw new CheckpointError(`tensor ${quote(name)} has rows of ${columns}, which are not whole ${type} blocks`);
    }
    return { name, file: path, offset, type, rows: outer.reduce((a, b) => a * b, 1), columns };
  });
  checkExtents(stored, fileBytes, ({ type, rows, columns }) =>
    type === 'F8_E4M3' ? rows * columns : byteSize({ type, rows, columns }),
  );
  return stored.map(({ type, ...tensor }) => (type === 'F8_E4M3' ? fromFp8(tensor) : { ...tensor, type }));
}

/** An NVFP4 or FP8 `NAME.weight` takes in its `NAME.scale`: one factor, or one for each expert. */
export function joinScales(tensors: Tensor[]): Tensor[] {
  const named = new Map(tensors.map((tensor) => [tensor.name, tensor]));
  const joined = new Set<string>();
  const join = (tensor: Tensor): Tensor => {
    if (!tensor.name.endsWith('.weight') || !(tensor.packing || tensor.type === 'NVFP4')) return tensor;
    const stem = tensor.name.slice(0, -'weight'.length);
    // Inputs have a rounding of their own here, so their scale is of no use.
    joined.add(`${stem}scale`).add(`${stem}input_scale`);
    const scale = named.get(`${stem}scale`);
    if (!scale) return tensor;
    const blockRows = tensor.rows / (scale.rows * scale.columns);
    if (scale.type !== 'F32' || !Number.isInteger(blockRows)) {
      throw new CheckpointError(`tensor ${quote(scale.name)} must hold one F32 value, or one for each expert`);
    }
    const packing = tensor.packing ?? wholePacking(tensor, 'nvfp4');
    const scales = { file: scale.file, offset: scale.offset, type: scale.type };
    return { ...tensor, offset: 0, packing: { ...packing, blockRows, scales } };
  };
  return tensors.map(join).filter(({ name }) => !joined.has(name));
}

/** The tensors of all parts of a model, given its first. */
export function readGgufTensors(first: GgufHeader): Tensor[] {
  const paths = partPaths(first.path);
  const tensors = paths.flatMap((path, index) => {
    const header = index === 0 ? first : readGgufHeader(path);
    const number = header.metadata.integer('split.no', 0) ?? 0;
    const count = header.metadata.integer('split.count', 0) || 1;
    if (number !== index || count !== paths.length) {
      throw new CheckpointError(
        `${basename(path)} holds part ${number + 1} of ${count}, but is named as part ${index + 1} of ${paths.length}`,
      );
    }
    return tensorsOfPart(header);
  });
  if ((first.metadata.integer('split.tensors.count', 0) ?? tensors.length) !== tensors.length) {
    first.metadata.refuse('split.tensors.count', `but the parts hold ${tensors.length} tensors`);
  }
  return tensors;
}
