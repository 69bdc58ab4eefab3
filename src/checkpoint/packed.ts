import type { Packing, Tensor, TensorType } from '../../models/spec.js';

/** The smallest type that holds the codes as they are. A matrix that fits none is read as floats. */
function unpackedType({ element, columns, blockColumns, groups, symmetric = true }: Packing): TensorType {
  if (element === 'e2m1') return columns % 64 === 0 && blockColumns % 16 === 0 ? 'NVFP4' : 'BF16';
  if (element === 'e4m3' || groups || columns % 32 !== 0 || blockColumns % 32 !== 0) return 'BF16';
  if (element === 'uint4') return symmetric ? 'Q4_0' : 'Q5_0';
  return symmetric ? 'Q8_0' : 'BF16';
}

export function packedTensor(name: string, packing: Packing): Tensor {
  const { codes, rows, columns } = packing;
  return { name, file: codes.file, offset: 0, type: unpackedType(packing), rows, columns, packing };
}
