/** Gemma 4's two ways to see: a tower, and for the 12B a projection of the pixels themselves. */
import { CheckpointError } from '../error.js';
import type { Tensor } from '../spec.js';
import { byteSize, stack } from '../tensor-table.js';
import type { Bounds, Size, TowerLayer, TowerLinear, TowerSpec, Vision, VisionFamily, VisionSource } from './spec.js';
import {
  layerNorm,
  patchConvolution,
  readTowerSizes,
  type TowerSizes,
  visionSettings,
  withVisionDefaults,
} from './transformer.js';

/** Of one image: the default, and the most that the models were trained with. */
const [usualTokens, mostTrainedTokens] = [280, 1120];
const audioInProjector = /^(mm\.)?a\./;
const folderTower = 'model.vision_tower.';
const largestFloat = 3e38;

const towerDefaults = {
  hidden_size: 768,
  intermediate_size: 3072,
  num_hidden_layers: 16,
  num_attention_heads: 12,
  patch_size: 16,
  layer_norm_eps: 1e-6,
};

/** Scales the image to the area of `tokens` cells, and rounds each side down to whole cells. */
export function fitToArea({ width, height }: Size, cell: number, tokens: number): Size {
  const factor = Math.sqrt((tokens * cell ** 2) / (width * height));
  const cellsOn = (side: number): number => Math.floor((factor * side) / cell);
  const inOneLine = (long: number, short: number): number => Math.min(Math.floor(long / short), tokens) * cell;
  if (cellsOn(height) === 0 && width >= height) return { width: inOneLine(width, height), height: cell };
  if (cellsOn(width) === 0) return { width: cell, height: inOneLine(height, width) };
  return { width: cellsOn(width) * cell, height: cellsOn(height) * cell };
}

function withRecipe({ maxTokens, preprocessor }: VisionSource, tower: Omit<TowerSpec, 'mostRows'>): Vision {
  const wanted = maxTokens ?? preprocessor.integer('max_soft_tokens') ?? usualTokens;
  // The thinnest image lies along one axis of the position table.
  const mostTokens = Math.min(wanted, mostTrainedTokens, Math.floor(tower.positions.rows / 2 / tower.merge));
  return {
    tower: { ...tower, mostRows: mostTokens },
    recipe: {
      placeholder: '<|image|>',
      mostTokens,
      layOut(size) {
        const view = fitToArea(size, tower.patchSize * tower.merge, mostTokens);
        return { resizes: [view], filter: 'bicubic', pieces: ['<|image>', view, '<image|>'] };
      },
    },
  };
}

/** These models take a byte's share of 255, which their files state as a mean of 0 and a deviation of 1. */
function withoutNormalisation(source: VisionSource): VisionSource {
  const { settings, preprocessor } = source;
  if (preprocessor.flag('do_normalize')) preprocessor.refuse('do_normalize', 'which this model was not made for');
  return {
    ...source,
    settings: settings.with({ 'vision.image_mean': undefined, 'vision.image_std': undefined }),
    preprocessor: preprocessor.with({ image_mean: undefined, image_std: undefined }),
  };
}

function describeLayer(source: VisionSource, { width, ffnWidth, heads }: TowerSizes, index: number): TowerLayer {
  const { tensors } = source;
  const isGguf = source.format === 'gguf';
  const named = (inFolder: string, inGguf: string): string =>
    isGguf ? `v.blk.${index}.${inGguf}` : `${folderTower}encoder.layers.${index}.${inFolder}`;
  const gain = (name: string, length: number = width): Tensor => tensors.vector(`${name}.weight`, length);
  const bound = (name: string): number =>
    Math.max(-largestFloat, Math.min(largestFloat, source.readFloats(tensors.vector(name, 1))[0] as number));
  const bounds = (name: string): Bounds | undefined =>
    tensors.has(`${name}_min`) ? { low: bound(`${name}_min`), high: bound(`${name}_max`) } : undefined;
  const linear = (name: string, inputs: number = width, outputs: number = width): TowerLinear => ({
    weight: tensors.matrix(`${name}${isGguf ? '' : '.linear'}.weight`, inputs, outputs),
    inputBounds: bounds(`${name}.input`),
    outputBounds: bounds(`${name}.output`),
  });
  const headSize = width / heads;
  return {
    windowed: false,
    attentionNorm: { weight: gain(named('input_layernorm', 'ln1')) },
    query: linear(named('self_attn.q_proj', 'attn_q')),
    key: linear(named('self_attn.k_proj', 'attn_k')),
    value: linear(named('self_attn.v_proj', 'attn_v')),
    // The model does not scale its scores, so this undoes the engine's scale.
    queryNorm: { weight: { ...gain(named('self_attn.q_norm', 'attn_q_norm'), headSize), times: Math.sqrt(headSize) } },
    keyNorm: { weight: gain(named('self_attn.k_norm', 'attn_k_norm'), headSize) },
    normsValues: true,
    output: linear(named('self_attn.o_proj', 'attn_out')),
    attentionPostNorm: { weight: gain(named('post_attention_layernorm', 'attn_post_norm')) },
    ffnNorm: { weight: gain(named('pre_feedforward_layernorm', 'ln2')) },
    gate: linear(named('mlp.gate_proj', 'ffn_gate'), width, ffnWidth),
    up: linear(named('mlp.up_proj', 'ffn_up'), width, ffnWidth),
    down: linear(named('mlp.down_proj', 'ffn_down'), ffnWidth, width),
    ffnPostNorm: { weight: gain(named('post_feedforward_layernorm', 'ffn_post_norm')) },
  };
}

function projectionOf({ format, tensors, text }: VisionSource, width: number): Tensor {
  const name = format === 'gguf' ? 'mm.input_projection' : 'model.embed_vision.embedding_projection';
  return tensors.matrix(`${name}.weight`, width, text.width);
}

export const gemma4Vision: VisionFamily = {
  architectures: ['gemma4', 'gemma4v'],
  textArchitectures: ['gemma4'],
  tensorNames: /^model\.(vision_tower|embed_vision)\./,
  describe(given) {
    const epsilon = visionSettings(given).positive('rms_norm_eps') ?? towerDefaults.layer_norm_eps;
    const source = withoutNormalisation(withVisionDefaults(given, { ...towerDefaults, layer_norm_eps: epsilon }));
    const { tensors } = source;
    const [settings, sizes, isGguf] = [visionSettings(source), readTowerSizes(source), source.format === 'gguf'];
    const { width, heads, patchSize, normEpsilon } = sizes;
    tensors.ignore(audioInProjector);
    if ((settings.text('hidden_activation') ?? 'gelu_pytorch_tanh') !== 'gelu_pytorch_tanh') {
      settings.refuse('hidden_activation', 'but only gelu_pytorch_tanh is supported');
    }
    const start = isGguf ? 'v.' : folderTower;
    const tableName = isGguf ? 'position_embd.weight' : 'patch_embedder.position_embedding_table';
    const patchWeight = isGguf
      ? patchConvolution(tensors, 'v.patch_embd', sizes)
      : tensors.matrix(`${start}patch_embedder.input_proj.weight`, 3 * patchSize ** 2, width);
    const standard = tensors.has(`${start}std_bias`) && {
      bias: tensors.vector(`${start}std_bias`, width),
      gain: tensors.vector(`${start}std_scale`, width),
    };
    return withRecipe(source, {
      heads,
      patchSize,
      merge: settings.integer(isGguf ? 'projector.scale_factor' : 'pooling_kernel_size', 1, 8) ?? 3,
      normEpsilon,
      activation: 'gelu_tanh',
      patch: { weight: patchWeight },
      channelsLast: !isGguf,
      positions: tensors.matrix(start + tableName, width),
      positionOrder: 'axes',
      rope: { base: settings.object('rope_parameters')?.positive('rope_theta') ?? 100, pairing: 'quarters' },
      layers: Array.from({ length: sizes.layers }, (_, index) => describeLayer(source, sizes, index)),
      pooling: { scale: Math.sqrt(width), ...standard, epsilon: normEpsilon },
      projector: [{ weight: projectionOf(source, width) }],
    });
  },
};

/** A folder's table has the entries of the two axes in turns. */
function axesApart(table: Tensor): Tensor {
  const axis = (which: number): Tensor => ({
    ...table,
    offset: table.offset + byteSize({ ...table, rows: which }),
    rows: table.rows / 2,
    step: 2,
  });
  return stack([axis(0), axis(1)]);
}

export const gemma4UnifiedVision: VisionFamily = {
  architectures: ['gemma4_unified', 'gemma4uv'],
  textArchitectures: ['gemma4'],
  tensorNames: /^model\.(vision_embedder|embed_vision)\./,
  describe(given) {
    const source = withoutNormalisation(given);
    const { tensors } = source;
    const isGguf = source.format === 'gguf';
    tensors.ignore(audioInProjector);
    const named = (inFolder: string, inGguf: string): string => (isGguf ? inGguf : `model.vision_embedder.${inFolder}`);
    const patchName = named('patch_dense', 'v.patch_embd');
    const values = tensors.columnsOf(`${patchName}.weight`) ?? 0;
    const weight = tensors.matrix(`${patchName}.weight`, values);
    const [width, patchSize] = [weight.rows, Math.sqrt(values / 3)];
    if (!Number.isInteger(patchSize)) throw new CheckpointError(`tensor ${weight.name} does not take square patches`);
    const table = tensors.matrix(named('pos_embedding', 'v.position_embd.weight'), width);
    return withRecipe(source, {
      heads: 1,
      patchSize,
      merge: 1,
      normEpsilon: 1e-5,
      activation: 'gelu_tanh',
      pixelNorm: layerNorm(tensors, named('patch_ln1', 'v.patch_norm.1'), values),
      patch: { weight, bias: tensors.vector(`${patchName}.bias`, width) },
      channelsLast: !isGguf,
      patchNorm: layerNorm(tensors, named('patch_ln2', 'v.patch_norm.2'), width),
      positions: isGguf ? table : axesApart(table),
      positionOrder: 'axes',
      layers: [],
      finalNorm: layerNorm(tensors, named('pos_norm', 'v.patch_norm.3'), width),
      pooling: { epsilon: visionSettings(source).positive('rms_norm_eps') ?? 1e-6 },
      projector: [{ weight: projectionOf(source, width) }],
    });
  },
};
