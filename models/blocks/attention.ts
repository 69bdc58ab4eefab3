import { CheckpointError } from '../error.js';
import type { LayerTensors, Part } from '../layer-tensors.js';
import type { Sizes } from '../sizes.js';
import type { AttentionSpec, Linear } from '../spec.js';
import { rowsOfGroups, sliceOutputs, stack } from '../tensor-table.js';

export interface AttentionTraits {
  /** Any other bias is used if the file has it. */
  needsQkvBias?: boolean;
  /** A norm over each query and key head. */
  hasHeadNorms?: boolean;
  /** Each head of the query matrix is followed by the rows of its gate. */
  hasQueryGates?: boolean;
}

function splitGates({ weight, bias }: Linear, heads: number, headSize: number): Pick<AttentionSpec, 'query' | 'gate'> {
  if (bias) throw new CheckpointError(`tensor ${bias.name} is not supported in gated attention`);
  const half = (first: number): Linear => ({ weight: stack(rowsOfGroups(weight, heads, first, headSize)) });
  return { query: half(0), gate: half(headSize) };
}

/** Without a rope or a window. */
export function attentionBlock(layer: LayerTensors, sizes: Sizes, traits: AttentionTraits): AttentionSpec {
  const { width, heads, kvHeads, headSize } = sizes;
  const queryWidth = heads * headSize * (traits.hasQueryGates ? 2 : 1);
  const kvWidth = kvHeads * headSize;
  const linear = (part: Part, outputs: number): Linear => layer.linear(part, width, outputs, traits.needsQkvBias);
  const fused = layer.has('fusedQkv') ? linear('fusedQkv', queryWidth + 2 * kvWidth) : undefined;
  const projection = (part: Part, first: number, outputs: number): Linear =>
    fused ? sliceOutputs(fused, first, outputs) : linear(part, outputs);
  const query = projection('query', 0, queryWidth);
  return {
    kind: 'attention',
    heads,
    kvHeads,
    headSize,
    ...(traits.hasQueryGates ? splitGates(query, heads, headSize) : { query }),
    key: projection('key', queryWidth, kvWidth),
    value: projection('value', queryWidth + kvWidth, kvWidth),
    ...(traits.hasHeadNorms && {
      queryNorm: layer.norm('queryNorm', headSize),
      keyNorm: layer.norm('keyNorm', headSize),
    }),
    output: layer.linear('output', heads * headSize, width),
  };
}
