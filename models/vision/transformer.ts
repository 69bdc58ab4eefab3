/** The pre-norm vision transformer that the towers share. */
import type { Settings } from '../settings.js';
import type { Linear, Tensor } from '../spec.js';
import { sliceOutputs, type TensorTable } from '../tensor-table.js';
import type { LayerNorm, PlainTowerLayer, TowerLayer, VisionSource } from './spec.js';

export interface TowerSizes {
  layers: number;
  width: number;
  ffnWidth: number;
  heads: number;
  patchSize: number;
  normEpsilon: number;
}

export type LayerNames = Record<keyof PlainTowerLayer | 'layers', string>;

export const ggufLayerNames: LayerNames = {
  layers: 'v.blk',
  attentionNorm: 'ln1',
  query: 'attn_q',
  key: 'attn_k',
  value: 'attn_v',
  output: 'attn_out',
  ffnNorm: 'ln2',
  up: 'ffn_up',
  down: 'ffn_down',
};

/** A folder's source whose `vision_config` has these values where it has none of its own. */
export function withVisionDefaults(source: VisionSource, defaults: object): VisionSource {
  if (source.format === 'gguf') return source;
  const own = visionSettings(source) && (source.settings.value('vision_config') as object);
  return { ...source, settings: source.settings.with({ vision_config: { ...defaults, ...own } }) };
}

export function visionSettings({ format, settings }: VisionSource): Settings {
  if (format === 'gguf') return settings.under('vision.');
  return settings.object('vision_config') ?? settings.missing('vision_config');
}

/** The engine maps a byte to a value from -1 to 1, and knows no other way. */
function checkNormalisation(settings: Settings): void {
  for (const key of ['image_mean', 'image_std']) {
    if (settings.numbers(key)?.some((value) => value !== 0.5)) settings.refuse(key, 'but only 0.5 is supported');
  }
}

export function readTowerSizes(source: VisionSource): TowerSizes {
  const settings = visionSettings(source);
  const isGguf = source.format === 'gguf';
  checkNormalisation(isGguf ? settings : source.preprocessor);
  const count = (most: number, ...keys: [folder: string, gguf: string]): number => {
    const key = keys[isGguf ? 1 : 0];
    return settings.integer(key, 1, most) ?? settings.missing(key);
  };
  const epsilonKey = isGguf ? 'attention.layer_norm_epsilon' : 'layer_norm_eps';
  return {
    layers: count(1024, 'num_hidden_layers', 'block_count'),
    width: count(1 << 16, 'hidden_size', 'embedding_length'),
    ffnWidth: count(1 << 16, 'intermediate_size', 'feed_forward_length'),
    heads: count(1024, 'num_attention_heads', 'attention.head_count'),
    patchSize: count(64, 'patch_size', 'patch_size'),
    normEpsilon: settings.positive(epsilonKey) ?? settings.missing(epsilonKey),
  };
}

export function layerNorm(tensors: TensorTable, name: string, width: number): LayerNorm {
  return { weight: tensors.vector(`${name}.weight`, width), bias: tensors.vector(`${name}.bias`, width) };
}

/** A convolution whose stride is its size, read as the matrix that it is. */
export function patchConvolution(tensors: TensorTable, name: string, { width, patchSize }: TowerSizes): Tensor {
  const kernels = tensors.matrix(`${name}.weight`, patchSize, width * 3 * patchSize);
  return { ...kernels, rows: width, columns: 3 * patchSize ** 2 };
}

export function describeLayers(
  tensors: TensorTable,
  { layers, width, ffnWidth }: TowerSizes,
  names: LayerNames,
  isWindowed: (index: number) => boolean,
  fusedQkv?: string,
): TowerLayer[] {
  return Array.from({ length: layers }, (_, index) => {
    const nameOf = (part: keyof LayerNames): string => `${names.layers}.${index}.${names[part]}`;
    const linear = (part: keyof LayerNames, inputs: number, outputs: number): Linear => ({
      weight: tensors.matrix(`${nameOf(part)}.weight`, inputs, outputs),
      bias: tensors.vector(`${nameOf(part)}.bias`, outputs),
    });
    const fused = fusedQkv && tensors.linear(`${names.layers}.${index}.${fusedQkv}`, width, 3 * width, true);
    const projection = (part: keyof LayerNames, place: number): Linear =>
      fused ? sliceOutputs(fused, place * width, width) : linear(part, width, width);
    return {
      windowed: isWindowed(index),
      attentionNorm: layerNorm(tensors, nameOf('attentionNorm'), width),
      query: projection('query', 0),
      key: projection('key', 1),
      value: projection('value', 2),
      output: linear('output', width, width),
      ffnNorm: layerNorm(tensors, nameOf('ffnNorm'), width),
      up: linear('up', width, ffnWidth),
      down: linear('down', ffnWidth, width),
    };
  });
}
