/** The pre-norm decoder with a gated feed-forward block, which all families build on. */

import { type AttentionTraits, attentionBlock } from './blocks/attention.js';
import { denseBlock, readActivation } from './blocks/dense.js';
import { type RopeTraits, readRope } from './blocks/rope.js';
import { readWindows } from './blocks/windows.js';
import type { ModelSource } from './family.js';
import { LayerTensors, type Names, namesByFormat } from './layer-tensors.js';
import { readSizes } from './sizes.js';
import type { AttentionSpec, DeltaNetSpec, FeedForwardSpec, LayerSpec, ModelSpec } from './spec.js';

export interface DecoderTraits extends AttentionTraits, RopeTraits {
  mayHaveWindows?: boolean;
  /** The file holds each gain less 1. */
  hasCentredGains?: boolean;
  /** Replaces any of the usual names. */
  names?: Partial<Names>;
  /** Replaces a layer's attention, unless it returns nothing. */
  mixer?(layer: LayerTensors): AttentionSpec | DeltaNetSpec | undefined;
  /** What a layer's attention has in place of the usual, or beside it. */
  attention?(layer: LayerTensors, usual: AttentionSpec): Partial<AttentionSpec>;
  /** Replaces the dense block, unless it returns nothing. */
  feedForward?(layer: LayerTensors): FeedForwardSpec[] | undefined;
  /** What a layer has beside its two halves. */
  layer?(layer: LayerTensors): Partial<LayerSpec>;
}

/** `indices` are those in the tensors' names. Default: all layers. */
export function describeLayers(source: ModelSource, traits: DecoderTraits, indices?: number[]): LayerSpec[] {
  const { layers } = readSizes(source);
  const names = { ...namesByFormat[source.format], ...traits.names };
  const rope = readRope(source, readSizes(source), traits);
  const activation = readActivation(source.settings);
  const windows = traits.mayHaveWindows ? readWindows(source, layers) : [];
  return (indices ?? [...Array(layers).keys()]).map((index) => {
    const sizes = readSizes(source, index);
    const layer = new LayerTensors(source.tensors, names, index, sizes.normEpsilon, traits.hasCentredGains);
    const mixerNorm = layer.norm('attentionNorm', sizes.width);
    const attention = (): AttentionSpec => {
      const usual = { ...attentionBlock(layer, sizes, traits), rope, window: windows[index] };
      return { ...usual, ...traits.attention?.(layer, usual) };
    };
    const mixer = traits.mixer?.(layer) ?? attention();
    const ffnNorm = layer.norm('ffnNorm', sizes.width);
    const blocks = traits.feedForward?.(layer) ?? [denseBlock(layer, sizes)];
    const feedForward = blocks.map((block) => ({ ...block, activation }));
    return { mixerNorm, mixer, ffnNorm, feedForward, ...traits.layer?.(layer) };
  });
}

export function describeDecoder(source: ModelSource, traits: DecoderTraits): ModelSpec {
  const { format, settings, tensors } = source;
  const names = { ...namesByFormat[format], ...traits.names };
  const sizes = readSizes(source);
  const embedding = tensors.matrix(`${names.embedding}.weight`, sizes.width);
  const headName = `${names.head}.weight`;
  const isTied = format === 'gguf' ? !tensors.has(headName) : settings.flag('tie_word_embeddings');
  const spec: ModelSpec = {
    trainedContext: sizes.context,
    embedding,
    layers: describeLayers(source, traits),
    finalNorm: tensors.norm(names.finalNorm, sizes.width, sizes.normEpsilon, traits.hasCentredGains),
    ...(!isTied && { head: tensors.matrix(headName, sizes.width, embedding.rows) }),
  };
  // Some folders store a copy of a tied head, and old ones store the rope table.
  tensors.ignore(/^lm_head\.weight$|\.rotary_emb\.inv_freq$/);
  return spec;
}
