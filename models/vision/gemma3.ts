/** Gemma 3's tower, which reads one square view of the whole image. */
import { describeSiglip, readSide } from './siglip.js';
import type { VisionFamily, VisionSource } from './spec.js';
import { readTowerSizes, visionSettings, withVisionDefaults } from './transformer.js';

function readMerge(source: VisionSource): number {
  if (source.format === 'gguf') return visionSettings(source).integer('projector.scale_factor', 1, 8) ?? 4;
  const key = 'mm_tokens_per_image';
  const merge = readSide(source) / readTowerSizes(source).patchSize / Math.sqrt(source.settings.integer(key) ?? 256);
  return Number.isInteger(merge) ? merge : source.settings.refuse(key, 'which is not a square that tiles the patches');
}

export const gemma3Vision: VisionFamily = {
  architectures: ['gemma3'],
  textArchitectures: ['gemma3'],
  tensorNames: /^(model\.)?(vision_tower|multi_modal_projector)\./,
  describe(given) {
    const source = withVisionDefaults(given, { layer_norm_eps: 1e-6 });
    const { tensors, text } = source;
    const isGguf = source.format === 'gguf';
    // The names differ by the release of transformers that saved them.
    const outer = tensors.has('model.multi_modal_projector.mm_soft_emb_norm.weight') ? 'model.' : '';
    const inner = tensors.has(`${outer}vision_tower.post_layernorm.weight`) ? '' : 'vision_model.';
    const tower = describeSiglip(source, `${outer}vision_tower.${inner}`, readMerge(source));
    const width = tower.positions.columns;
    const [normName, projectionName] = isGguf
      ? ['mm.soft_emb_norm.weight', 'mm.input_projection.weight']
      : ['soft_emb_norm.weight', 'input_projection_weight'].map((name) => `${outer}multi_modal_projector.mm_${name}`);
    const normGain = { ...tensors.vector(normName as string, width), ...(!isGguf && { plus: 1 }) };
    // Both formats store it with a row for each input.
    const stored = tensors.matrix(projectionName as string, text.width, width);
    const view = { width: readSide(source), height: readSide(source) };
    return {
      tower: {
        ...tower,
        pooling: { normGain, epsilon: tower.normEpsilon },
        projector: [{ weight: { ...stored, rows: text.width, columns: width, transposedWidth: text.width } }],
      },
      recipe: {
        placeholder: '<start_of_image>',
        mostTokens: tower.mostRows,
        layOut: () => ({
          resizes: [view],
          filter: 'bilinear',
          pieces: ['\n\n<start_of_image>', view, '<end_of_image>\n\n'],
        }),
      },
    };
  },
};
