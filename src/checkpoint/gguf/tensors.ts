import { basename } from 'node:path';
import { CheckpointError, quote } from '../../../models/error.js';
import type { Tensor, TensorType } from '../../../models/spec.js';
import { blockSizes, byteSize } from '../../../models/tensor-table.js';
import { checkExtents } from '../files.js';
import { type GgufHeader, readGgufHeader, type TensorEntry } from './header.js';
import { partPaths } from './split.js';

/** ggml's type names by id, with a dash for a retired one. Those that cannot load are here to be named. */
export const ggmlTypeNames: string[] = `F32 F16 Q4_0 Q4_1 - - Q5_0 Q5_1 Q8_0 Q8_1 Q2_K Q3_K Q4_K Q5_K Q6_K Q8_K IQ2_XXS
  IQ2_XS IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ2_S IQ4_XS I8 I16 I32 I64 F64 IQ1_M BF16 - - - TQ1_0 TQ2_0 - - - MXFP4 NVFP4`.split(
  /\s+/,
);

function typeOf({ name, typeId }: TensorEntry): TensorType {
  const type = ggmlTypeNames[typeId] ?? '-';
  if (type in blockSizes) return type as TensorType;
  const supported = Object.keys(blockSizes).join(', ');
  throw new CheckpointError(
    `tensor ${quote(name)} has type ${type === '-' ? typeId : type}, which is not supported; these are: ${supported}`,
  );
}

function tensorsOfPart({ path, fileBytes, tensors: entries }: GgufHeader): Tensor[] {
  const tensors = entries.map((entry): Tensor => {
    const { name, offset } = entry;
    const type = typeOf(entry);
    const [columns = 1, ...outer] = entry.dimensions;
    if (columns % blockSizes[type].values !== 0) {
      throw new CheckpointError(`tensor ${quote(name)} has rows of ${columns}, which are not whole ${type} blocks`);
    }
    return { name, file: path, offset, type, rows: outer.reduce((a, b) => a * b, 1), columns };
  });
  checkExtents(tensors, fileBytes, byteSize);
  return tensors;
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
