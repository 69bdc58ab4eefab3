/** The SigLIP tower, which reads a square of a fixed size. */
import { CheckpointError } from '../error.js';
import type { TowerSpec, VisionSource } from './spec.js';
import {
  describeLayers,
  ggufLayerNames,
  type LayerNames,
  layerNorm,
  patchConvolution,
  readTowerSizes,
  visionSettings,
} from './transformer.js';

export const longestEdge = 4096;

const folderLayerNames: Omit<LayerNames, 'layers'> = {
  attentionNorm: 'layer_norm1',
  query: 'self_attn.q_proj',
  key: 'self_attn.k_proj',
  value: 'self_attn.v_proj',
  output: 'self_attn.out_proj',
  ffnNorm: 'layer_norm2',
  up: 'mlp.fc1',
  down: 'mlp.fc2',
};

function layerNamesOf({ format, tensors }: VisionSource, start: string, width: number): LayerNames {
  if (format !== 'gguf') return { ...folderLayerNames, layers: `${start}encoder.layers` };
  const isExchanged = (tensors.columnsOf('v.blk.0.ffn_up.weight') ?? width) !== width;
  // Old files have the two names the wrong way round.
  return isExchanged ? { ...ggufLayerNames, up: 'ffn_down', down: 'ffn_up' } : ggufLayerNames;
}

/** In pixels. */
export function readSide(source: VisionSource): number {
  const settings = visionSettings(source);
  return settings.integer('image_size', 1, longestEdge) ?? settings.missing('image_size');
}

/** Up to its final norm. In a folder, its names begin with `start`. */
export function describeSiglip(source: VisionSource, start: string, merge: number): Omit<TowerSpec, 'projector'> {
  const { format, tensors, maxTokens = Number.POSITIVE_INFINITY } = source;
  const [settings, sizes, side] = [visionSettings(source), readTowerSizes(source), readSide(source)];
  const { width, heads, patchSize, normEpsilon } = sizes;
  if ((settings.text('hidden_act') ?? 'gelu_pytorch_tanh') !== 'gelu_pytorch_tanh') {
    settings.refuse('hidden_act', 'but only gelu_pytorch_tanh is supported');
  }
  if (side % (patchSize * merge) !== 0) settings.refuse('image_size', 'which is not a whole number of merged patches');
  const mostRows = (side / patchSize / merge) ** 2;
  if (maxTokens < mostRows) {
    throw new CheckpointError(`--max-image-tokens is ${maxTokens}, but an image takes at least ${mostRows}`);
  }
  const named = (inFolder: string, inGguf: string): string => (format === 'gguf' ? inGguf : start + inFolder);
  const patch = named('embeddings.patch_embedding', 'v.patch_embd');
  const positions = named('embeddings.position_embedding', 'v.position_embd');
  return {
    heads,
    patchSize,
    merge,
    mostRows,
    normEpsilon,
    activation: 'gelu_tanh',
    patch: { weight: patchConvolution(tensors, patch, sizes), bias: tensors.vector(`${patch}.bias`, width) },
    positions: tensors.matrix(`${positions}.weight`, width, (side / patchSize) ** 2),
    positionOrder: 'rows',
    layers: describeLayers(tensors, sizes, layerNamesOf(source, start, width), () => false),
    finalNorm: layerNorm(tensors, named('post_layernorm', 'v.post_ln'), width),
  };
}
