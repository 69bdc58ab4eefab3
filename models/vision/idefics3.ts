/** SmolVLM's tower, which reads square tiles one at a time. */
import { CheckpointError } from '../error.js';
import type { ImageLayout, Size, VisionFamily, VisionSource } from './spec.js';
import {
  describeLayers,
  ggufLayerNames,
  type LayerNames,
  layerNorm,
  patchConvolution,
  readTowerSizes,
  visionSettings,
} from './transformer.js';

const around = '<fake_token_around_image>';
const longestEdge = 4096;

const folderLayerNames: LayerNames = {
  layers: 'model.vision_model.encoder.layers',
  attentionNorm: 'layer_norm1',
  query: 'self_attn.q_proj',
  key: 'self_attn.k_proj',
  value: 'self_attn.v_proj',
  output: 'self_attn.out_proj',
  ffnNorm: 'layer_norm2',
  up: 'mlp.fc1',
  down: 'mlp.fc2',
};

const namesByFormat = {
  safetensors: {
    patch: 'model.vision_model.embeddings.patch_embedding',
    positions: 'model.vision_model.embeddings.position_embedding',
    finalNorm: 'model.vision_model.post_layernorm',
    connector: 'model.connector.modality_projection.proj',
  },
  gguf: { patch: 'v.patch_embd', positions: 'v.position_embd', finalNorm: 'v.post_ln', connector: 'mm.model.fc' },
};

/** Gives the long side this length. The short one follows, truncated and then raised by `raise`. */
function withLongSide({ width, height }: Size, long: number, raise: (short: number) => number): Size {
  const ratio = width / height;
  if (width >= height) return { width: long, height: Math.max(1, raise(Math.trunc(long / ratio))) };
  return { width: Math.max(1, raise(Math.trunc(long * ratio))), height: long };
}

function layOut(size: Size, edge: number, tile: number): ImageLayout {
  const toTiles = (length: number): number => Math.max(1, Math.ceil(length / tile)) * tile;
  const scaled = withLongSide(size, edge, (short) => short + (short % 2));
  const stretched = withLongSide(scaled, toTiles(edge), toTiles);
  const pieces: ImageLayout['pieces'] = [];
  if (edge > tile) {
    for (let row = 0; row < stretched.height / tile; row++) {
      for (let column = 0; column < stretched.width / tile; column++) {
        const corner = { left: column * tile, top: row * tile };
        pieces.push(`${around}<row_${row + 1}_col_${column + 1}>`, { width: tile, height: tile, corner });
      }
      pieces.push('\n');
    }
    pieces.push('\n');
  }
  pieces.push(`${around}<global-img>`, { width: tile, height: tile }, around);
  return { resizes: [scaled, stretched], pieces };
}

/** Undefined for a processor that does not cut images into tiles. */
function readEdge(source: VisionSource): number | undefined {
  if (source.format === 'gguf') return visionSettings(source).integer('preproc_image_size', 1, longestEdge);
  if (source.preprocessor.flag('do_image_splitting') === false) return undefined;
  return source.preprocessor.object('size')?.integer('longest_edge', 1, longestEdge);
}

function readMerge(source: VisionSource): number {
  const settings = source.format === 'gguf' ? visionSettings(source).under('projector.') : source.settings;
  return settings.integer('scale_factor', 1, 8) ?? settings.missing('scale_factor');
}

function layerNamesOf({ format, tensors }: VisionSource, width: number): LayerNames {
  if (format !== 'gguf') return folderLayerNames;
  const isExchanged = (tensors.columnsOf('v.blk.0.ffn_up.weight') ?? width) !== width;
  // Old files have the two names the wrong way round.
  return isExchanged ? { ...ggufLayerNames, up: 'ffn_down', down: 'ffn_up' } : ggufLayerNames;
}

export const idefics3Vision: VisionFamily = {
  architectures: ['idefics3'],
  tensorNames: /^model\.(vision_model|connector)\./,
  describe(source) {
    const { tensors, maxTokens = Number.POSITIVE_INFINITY } = source;
    const [settings, names, sizes] = [visionSettings(source), namesByFormat[source.format], readTowerSizes(source)];
    const { width, heads, patchSize, normEpsilon } = sizes;
    if ((settings.text('hidden_act') ?? 'gelu_pytorch_tanh') !== 'gelu_pytorch_tanh') {
      settings.refuse('hidden_act', 'but only gelu_pytorch_tanh is supported');
    }
    const merge = readMerge(source);
    const tile = settings.integer('image_size', 1, longestEdge) ?? settings.missing('image_size');
    if (tile % (patchSize * merge) !== 0)
      settings.refuse('image_size', 'which is not a whole number of merged patches');
    const tileRows = (tile / patchSize / merge) ** 2;
    if (maxTokens < tileRows) {
      throw new CheckpointError(`--max-image-tokens is ${maxTokens}, but an image takes at least ${tileRows}`);
    }
    const tokensAt = (across: number): number => tileRows * (across > 1 ? across ** 2 + 1 : 1);
    let edge = readEdge(source) ?? tile;
    while (tokensAt(Math.ceil(edge / tile)) > maxTokens) edge = (Math.ceil(edge / tile) - 1) * tile;

    return {
      tower: {
        heads,
        patchSize,
        merge,
        mostRows: tileRows,
        normEpsilon,
        activation: 'gelu_tanh',
        patch: {
          weight: patchConvolution(tensors, names.patch, sizes),
          bias: tensors.vector(`${names.patch}.bias`, width),
        },
        positions: tensors.matrix(`${names.positions}.weight`, width, (tile / patchSize) ** 2),
        positionOrder: 'rows',
        layers: describeLayers(tensors, sizes, layerNamesOf(source, width), () => false),
        finalNorm: layerNorm(tensors, names.finalNorm, width),
        mergeOrder: 'patches',
        projector: [{ weight: tensors.matrix(`${names.connector}.weight`, width * merge ** 2, source.text.width) }],
      },
      recipe: {
        placeholder: '<image>',
        mostTokens: tokensAt(Math.ceil(edge / tile)),
        layOut: (size) => layOut(size, edge, tile),
      },
    };
  },
};
