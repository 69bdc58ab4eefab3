/** Muse Glimmer's tower, which reads a whole image at nearly its own size. */
import type { Settings } from '../settings.js';
import type { Tensor } from '../spec.js';
import { nearestGrid } from './nearest-grid.js';
import type { VisionFamily, VisionSource } from './spec.js';
import {
  describeLayers,
  ggufLayerNames,
  type LayerNames,
  layerNorm,
  patchConvolution,
  readTowerSizes,
  type TowerSizes,
  visionSettings,
} from './transformer.js';

const defaultTokens = 4096;
const tower = 'model.vision_tower';

const folderLayerNames: LayerNames = {
  layers: `${tower}.layers`,
  attentionNorm: 'norm1',
  query: 'attn.q_proj',
  key: 'attn.k_proj',
  value: 'attn.v_proj',
  output: 'attn.proj',
  ffnNorm: 'norm2',
  up: 'mlp.fc1',
  down: 'mlp.fc2',
};

const namesByFormat = {
  safetensors: {
    positions: `${tower}.patch_embedder.position_embedding_table`,
    inputNorm: `${tower}.ln_pre`,
    finalNorm: `${tower}.ln_post`,
    layers: folderLayerNames,
  },
  gguf: { positions: 'v.position_embd', inputNorm: 'v.pre_ln', finalNorm: 'v.post_ln', layers: ggufLayerNames },
};

/** Each matrix has one name in a folder, and either of two in GGUF. */
const projectorNames = [
  ['model.vision_adapter.fc1', 'mm.adapter_fc', 'mm.0'],
  ['model.vision_adapter.fc2', 'mm.adapter_proj', 'mm.1'],
  ['model.vision_projection', 'mm.vision_proj', 'mm.2'],
];

function describeProjector({ format, tensors, text }: VisionSource, inputs: number): Tensor[] {
  const matrices: Tensor[] = [];
  for (const [index, [inFolder, alias, usual]] of projectorNames.entries()) {
    const name = format !== 'gguf' ? inFolder : tensors.has(`${alias}.weight`) ? alias : usual;
    const outputs = index === projectorNames.length - 1 ? text.width : undefined;
    matrices.push(tensors.matrix(`${name}.weight`, matrices.at(-1)?.rows ?? inputs, outputs));
  }
  return matrices;
}

function describePatches(source: VisionSource, sizes: TowerSizes): Tensor {
  if (source.format === 'gguf') return patchConvolution(source.tensors, 'v.patch_embd', sizes);
  const frames = visionSettings(source).integer('patch_temporal', 1, 8) ?? 2;
  const name = `${tower}.patch_embedder.patch_embedding.weight`;
  return source.tensors.matrix(name, frames * 3 * sizes.patchSize ** 2, sizes.width);
}

function windowedLayers(settings: Settings, layers: number): (index: number) => boolean {
  const kinds = settings.texts('layer_types');
  if (!kinds) return (index) => (index + 1) % 4 !== 0 && index !== layers - 1;
  if (kinds.length !== layers || kinds.some((kind) => kind !== 'window_attention' && kind !== 'full_attention')) {
    settings.refuse('layer_types', `but each of ${layers} layers needs window_attention or full_attention`);
  }
  return (index) => kinds[index] === 'window_attention';
}

export const museGlimmerVision: VisionFamily = {
  architectures: ['muse_glimmer', 'muse-glimmer'],
  textArchitectures: ['muse-glimmer'],
  tensorNames: /^model\.vision_/,
  describe(source) {
    const { format, tensors, maxTokens = Number.POSITIVE_INFINITY } = source;
    const [settings, names, sizes] = [visionSettings(source), namesByFormat[format], readTowerSizes(source)];
    const { width, heads, patchSize, normEpsilon } = sizes;
    if ((settings.text('hidden_act') ?? 'gelu') !== 'gelu') settings.refuse('hidden_act', 'but only gelu is supported');
    const merge = settings.integer(format === 'gguf' ? 'spatial_merge_size' : 'merge_size', 1, 8) ?? 2;
    const mostTokens = Math.min(maxTokens, source.preprocessor.integer('max_image_tokens') ?? defaultTokens);
    const cell = patchSize * merge;
    return {
      tower: {
        heads,
        patchSize,
        merge,
        mostRows: mostTokens,
        normEpsilon,
        activation: 'gelu',
        patch: { weight: describePatches(source, sizes) },
        positions: tensors.matrix(`${names.positions}.weight`, width),
        positionOrder: 'columns',
        inputNorm: layerNorm(tensors, names.inputNorm, width),
        rope: {
          base: settings.object('rope_parameters')?.positive('rope_theta') ?? 10_000,
          // The GGUF converter reorders the rows of each query and key head so that a rotated pair is adjacent.
          pairing: format === 'gguf' ? 'adjacent' : 'halves',
        },
        layers: describeLayers(tensors, sizes, names.layers, windowedLayers(settings, sizes.layers)),
        finalNorm: layerNorm(tensors, names.finalNorm, width),
        mergeOrder: 'channels',
        projector: describeProjector(source, width * merge ** 2).map((weight) => ({ weight })),
        outputEpsilon: source.text.normEpsilon,
      },
      recipe: {
        placeholder: '<|patch|>',
        mostTokens,
        layOut(size) {
          const [rows, columns] = nearestGrid(size, cell, mostTokens);
          const view = { width: columns * cell, height: rows * cell };
          return { resizes: [view], pieces: ['<|image_start|>', view, '<|image_end|>'] };
        },
      },
    };
  },
};
