import type { ModelSpec, Tensor } from '../../models/spec.js';
import { blockSizes, byteSize, isFloat } from '../../models/tensor-table.js';
import type { Quantize } from './types.js';

function vocabularyMatrices({ embedding, head }: ModelSpec): Tensor[] {
  return head ? [embedding, head] : [embedding];
}

/** Found by walking the spec, so that a new block's are not forgotten. Rounding a router would change its choice. */
function matricesIn(part: unknown): Tensor[] {
  if (typeof part !== 'object' || part === null) return [];
  if ('weight' in part) return 'epsilon' in part ? [] : [part.weight as Tensor];
  return Object.entries(part).flatMap(([name, member]) =>
    ['router', 'outputGate'].includes(name) ? [] : matricesIn(member),
  );
}

/** Marks the float matrices that the engine should quantise. One whose rows are not whole blocks stays as it is. */
export function quantizeAtLoad(spec: ModelSpec, quantize: Quantize, others: Tensor[] = []): void {
  if (quantize === 'none') return;
  const mark = (tensors: Tensor[], type: 'Q8_0' | 'Q4_0'): void => {
    for (const tensor of tensors) {
      if (isFloat(tensor.type) && tensor.columns % blockSizes[type].values === 0) tensor.quantizeTo = type;
      // Codes of 4 bits with zero points are exact only in Q5_0. Q4_1 is smaller, and rounds just the zero point.
      if (tensor.packing && tensor.type === 'Q5_0') tensor.quantizeTo = 'Q4_1';
    }
  };
  mark([...matricesIn([spec.layers, spec.layerInputs]), ...others], quantize === 'q4_0' ? 'Q4_0' : 'Q8_0');
  // An error in the head goes straight into the logits, so it keeps 8 bits.
  mark(vocabularyMatrices(spec), 'Q8_0');
}

/** The types of the matrices as they will lie in memory, the largest share first. */
export function describeWeights(spec: ModelSpec): string {
  const matrices = [...matricesIn(spec.layers), ...vocabularyMatrices(spec)];
  const bytes = new Map<string, number>();
  for (const tensor of matrices) {
    const type = tensor.quantizeTo ?? tensor.type;
    bytes.set(type, (bytes.get(type) ?? 0) + byteSize({ ...tensor, type }));
  }
  const types = [...bytes].sort((a, b) => b[1] - a[1]).map(([type]) => type);
  const notes = [
    matrices.some(({ quantizeTo }) => quantizeTo) && 'quantised at load',
    matrices.some(({ packing }) => packing?.groups) &&
      'not kept in their own bits, as their groups are in activation order',
  ];
  return [...types, ...notes.filter(Boolean)].join(', ');
}
