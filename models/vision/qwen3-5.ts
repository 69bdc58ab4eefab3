/** Qwen3.5's tower, which reads a whole image at nearly its own size. */
import type { Settings } from '../settings.js';
import type { Tensor } from '../spec.js';
import { sliceRows } from '../tensor-table.js';
import type { Size, VisionFamily, VisionSource } from './spec.js';
import {
  describeLayers,
  ggufLayerNames,
  layerNorm,
  readTowerSizes,
  type TowerSizes,
  visionSettings,
} from './transformer.js';

/** The publisher allows four times as many, for which the tower would set gigabytes aside. */
const defaultTokens = 4096;
/** The publisher's limits, which a GGUF does not record. */
const defaultPixels = { least: 65_536, most: 16_777_216 };
const tower = 'model.visual';

const namesByFormat = {
  safetensors: {
    patch: `${tower}.patch_embed.proj`,
    positions: `${tower}.pos_embed`,
    qkv: 'attn.qkv',
    finalNorm: `${tower}.merger.norm`,
    projector: [`${tower}.merger.linear_fc1`, `${tower}.merger.linear_fc2`],
    layers: {
      ...ggufLayerNames,
      layers: `${tower}.blocks`,
      attentionNorm: 'norm1',
      output: 'attn.proj',
      ffnNorm: 'norm2',
      up: 'mlp.linear_fc1',
      down: 'mlp.linear_fc2',
    },
  },
  gguf: {
    patch: 'v.patch_embd',
    positions: 'v.position_embd',
    qkv: 'attn_qkv',
    finalNorm: 'v.post_ln',
    projector: ['mm.0', 'mm.2'],
    layers: ggufLayerNames,
  },
} as const;

/** As Python rounds. */
function roundHalfToEven(value: number): number {
  return value % 2 === 0.5 ? Math.floor(value) : Math.round(value);
}

/** Whole cells, with an area between the two limits where the shape allows. */
export function fitToCells(size: Size, cell: number, leastPixels: number, mostPixels: number): Size {
  const scaled = (shrink: number, round: (cells: number) => number): Size => ({
    width: round(size.width / shrink / cell) * cell,
    height: round(size.height / shrink / cell) * cell,
  });
  const area = ({ width, height }: Size): number => width * height;
  let fitted = scaled(1, roundHalfToEven);
  if (area(fitted) < leastPixels) {
    const growth = Math.sqrt(leastPixels / area(size));
    fitted = {
      width: Math.ceil((size.width * growth) / cell) * cell,
      height: Math.ceil((size.height * growth) / cell) * cell,
    };
  }
  if (area(fitted) <= mostPixels) return fitted;
  return scaled(Math.sqrt(area(size) / mostPixels), (cells) => Math.max(1, Math.floor(cells)));
}

function refuseDeepstack(settings: Settings): void {
  const reason = 'which belongs to Qwen3-VL, and is not supported';
  if (settings.numbers('deepstack_visual_indexes')?.length) settings.refuse('deepstack_visual_indexes', reason);
  if ([settings.value('is_deepstack_layers')].flat().includes(true)) settings.refuse('is_deepstack_layers', reason);
}

function readSizes(source: VisionSource): TowerSizes {
  if (source.format === 'gguf') return readTowerSizes(source);
  const own = visionSettings(source);
  const config = {
    ...(source.settings.value('vision_config') as object),
    num_hidden_layers: own.integer('depth', 1, 1024) ?? own.missing('depth'),
    num_attention_heads: own.integer('num_heads', 1, 1024) ?? own.missing('num_heads'),
    layer_norm_eps: 1e-6,
  };
  return readTowerSizes({ ...source, settings: source.settings.with({ vision_config: config }) });
}

/** A GGUF has a tensor for each of the two frames. A folder has one, in which they take turns. */
function describeFrames({ format, tensors }: VisionSource, name: string, { width, patchSize }: TowerSizes): Tensor[] {
  const shape = { rows: 3 * width, columns: patchSize ** 2 };
  const take = (suffix: string, frames: number): Tensor => ({
    ...tensors.matrix(name + suffix, patchSize, frames * shape.rows * patchSize),
    ...shape,
  });
  if (format === 'gguf') return [take('.weight', 1), take('.weight.1', 1)];
  const both = take('.weight', 2);
  return [0, 1].map((frame) => ({ ...sliceRows(both, frame, shape.rows), step: 2 }));
}

export const qwen35Vision: VisionFamily = {
  architectures: ['qwen3_5', 'qwen3_5_moe', 'qwen3vl_merger'],
  textArchitectures: ['qwen35', 'qwen35moe'],
  tensorNames: /^model\.visual\./,
  describe(source) {
    const { tensors, preprocessor } = source;
    const [settings, names, sizes] = [visionSettings(source), namesByFormat[source.format], readSizes(source)];
    refuseDeepstack(settings);
    if ((settings.text('hidden_act') ?? 'gelu_pytorch_tanh') !== 'gelu_pytorch_tanh') {
      settings.refuse('hidden_act', 'but only gelu_pytorch_tanh is supported');
    }
    const { width, heads, patchSize, normEpsilon } = sizes;
    const merge = settings.integer('spatial_merge_size', 1, 8) ?? 2;
    const [cell, merged] = [patchSize * merge, width * merge ** 2];
    const limit = (key: string, inSize: string): number | undefined =>
      preprocessor.integer(key) ?? preprocessor.object('size')?.integer(inSize);
    const leastPixels = limit('min_pixels', 'shortest_edge') ?? defaultPixels.least;
    const allowed = limit('max_pixels', 'longest_edge') ?? defaultPixels.most;
    const mostPixels = Math.min(allowed, (source.maxTokens ?? defaultTokens) * cell ** 2);
    const mostTokens = Math.floor(mostPixels / cell ** 2);
    return {
      tower: {
        heads,
        patchSize,
        merge,
        mostRows: mostTokens,
        normEpsilon,
        activation: 'gelu_tanh',
        patch: {
          frames: describeFrames(source, names.patch, sizes),
          bias: tensors.vector(`${names.patch}.bias`, width),
        },
        positions: tensors.matrix(`${names.positions}.weight`, width),
        positionOrder: 'corners',
        rope: { base: 10_000, pairing: 'halves', rowsFirst: true },
        layers: describeLayers(tensors, sizes, names.layers, () => false, names.qkv),
        finalNorm: layerNorm(tensors, names.finalNorm, width),
        mergeOrder: 'patches',
        projector: [
          tensors.linear(names.projector[0], merged, merged, true),
          tensors.linear(names.projector[1], merged, source.text.width, true),
        ],
        projectorActivation: 'gelu',
      },
      recipe: {
        placeholder: '<|image_pad|>',
        mostTokens,
        mostRatio: 200,
        layOut(size) {
          const view = fitToCells(size, cell, leastPixels, mostPixels);
          return { resizes: [view], filter: 'bicubic', pieces: ['<|vision_start|>', view, '<|vision_end|>'] };
        },
      },
    };
  },
};
