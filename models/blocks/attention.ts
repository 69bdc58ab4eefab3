import type { LayerTensors, Part } from '../layer-tensors.js';
import type { Sizes } from '../sizes.js';
import type { AttentionSpec, Linear } from '../spec.js';
import { sliceOutputs } from '../tensor-table.js';

export interface AttentionTraits {
  /** Any other bias is used if the file has it. */
  needsQkvBias?: boolean;
  /** A norm over each query and key head. */
  hasHeadNorms?: boolean;
}

/** Without a rope or a window. */
export function attentionBlock(layer: LayerTensors, sizes: Sizes, traits: AttentionTraits): AttentionSpec {
  const { width, heads, kvHeads, headSize } = sizes;
  const queryWidth = heads * headSize;
  const kvWidth = kvHeads * headSize;
  const linear = (part: Part, outputs: number): Linear => layer.linear(part, width, outputs, traits.needsQkvBias);
  const fused = layer.has('fusedQkv') ? linear('fusedQkv', queryWidth + 2 * kvWidth) : undefined;
  const projection = (part: Part, first: number, outputs: number): Linear =>
    fused ? sliceOutputs(fused, first, outputs) : linear(part, outputs);
  return {
    kind: 'attention',
    heads,
    kvHeads,
    headSize,
    query: projection('query', 0, queryWidth),
    key: projection('key', queryWidth, kvWidth),
    value: projection('value', queryWidth + kvWidth, kvWidth),
    ...(traits.hasHeadNorms && {
      queryNorm: layer.norm('queryNorm', headSize),
      keyNorm: layer.norm('keyNorm', headSize),
    }),
    output: layer.linear('output', queryWidth, width),
  };
}
