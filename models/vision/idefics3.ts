/** SmolVLM's tower, which reads square tiles one at a time. */
import { describeSiglip, longestEdge, readSide } from './siglip.js';
import type { ImageLayout, Size, VisionFamily, VisionSource } from './spec.js';
import { visionSettings } from './transformer.js';

const around = '<fake_token_around_image>';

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

export const idefics3Vision: VisionFamily = {
  architectures: ['idefics3'],
  textArchitectures: ['llama'],
  tensorNames: /^model\.(vision_model|connector)\./,
  describe(source) {
    const { tensors, maxTokens = Number.POSITIVE_INFINITY } = source;
    const [merge, tile] = [readMerge(source), readSide(source)];
    const tower = describeSiglip(source, 'model.vision_model.', merge);
    const tokensAt = (across: number): number => tower.mostRows * (across > 1 ? across ** 2 + 1 : 1);
    let edge = readEdge(source) ?? tile;
    while (tokensAt(Math.ceil(edge / tile)) > maxTokens) edge = (Math.ceil(edge / tile) - 1) * tile;
    const connector = source.format === 'gguf' ? 'mm.model.fc' : 'model.connector.modality_projection.proj';
    const weight = tensors.matrix(`${connector}.weight`, tower.positions.columns * merge ** 2, source.text.width);

    return {
      tower: { ...tower, mergeOrder: 'patches', projector: [{ weight }] },
      recipe: {
        placeholder: '<image>',
        mostTokens: tokensAt(Math.ceil(edge / tile)),
        layOut: (size) => layOut(size, edge, tile),
      },
    };
  },
};
