/** What one request's decoding must read for each token. */
import type { FeedForwardSpec, LayerSpec, ModelSpec, Tensor } from '../../../models/spec.js';
import { byteSize } from '../../../models/tensor-table.js';
import type { KvType } from '../../worker/addon.js';

const KV_VALUE_BYTES: Record<KvType, number> = { f16: 2, q8_0: 34 / 32 };

const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);
const isTensor = (part: object): part is Tensor => 'type' in part && 'columns' in part;

/** Of all tensors in a part of a spec. */
function tensorBytes(part: unknown): number {
  if (typeof part !== 'object' || part === null) return 0;
  if (isTensor(part)) return byteSize({ ...part, type: part.quantizeTo ?? part.type });
  return sum(Object.values(part).map(tensorBytes));
}

function unusedBytes(block: FeedForwardSpec): number {
  return block.kind === 'experts'
    ? tensorBytes([block.gate, block.up, block.down]) * (1 - block.used / block.experts)
    : 0;
}

/** The weights, less embeddings that are only looked up and experts that are not chosen, and the KV and states in view. */
export function bytesForOneToken(spec: ModelSpec, kvType: KvType, depth: number): number {
  const remembered = ({ mixer }: LayerSpec): number =>
    mixer.kind === 'deltaNet'
      ? Float32Array.BYTES_PER_ELEMENT * mixer.valueHeads * mixer.keySize * mixer.valueSize
      : KV_VALUE_BYTES[kvType] * 2 * mixer.kvHeads * mixer.headSize * Math.min(depth, mixer.window ?? depth);
  const lookedUp = tensorBytes([spec.head && spec.embedding, spec.layerInputs?.embedding]);
  const unused = sum(spec.layers.flatMap((layer) => layer.feedForward.map(unusedBytes)));
  return tensorBytes(spec) - lookedUp - unused + sum(spec.layers.map(remembered));
}
