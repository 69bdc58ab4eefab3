/** How a model sees: the tower that the engine runs, and the recipe by which the worker prepares an image for it. */
import type { ModelSource } from '../family.js';
import type { Settings } from '../settings.js';
import type { Linear, RopeSpec, Tensor } from '../spec.js';

/** Without a bias it is an RMS norm. */
export type LayerNorm = Linear;

export interface Bounds {
  low: number;
  high: number;
}

/** Its inputs and its outputs may be clamped. */
export interface TowerLinear extends Linear {
  inputBounds?: Bounds;
  outputBounds?: Bounds;
}

/** What the layers of every tower have. */
export interface PlainTowerLayer {
  attentionNorm: LayerNorm;
  query: TowerLinear;
  key: TowerLinear;
  value: TowerLinear;
  output: TowerLinear;
  ffnNorm: LayerNorm;
  up: TowerLinear;
  down: TowerLinear;
}

export interface TowerLayer extends PlainTowerLayer {
  /** Patches see only those of their window, which is a square as large as the position table. */
  windowed: boolean;
  /** Over each head, before the rotation. Scores are still divided by the root of the head's size. */
  queryNorm?: LayerNorm;
  keyNorm?: LayerNorm;
  /** By an RMS norm without a gain. */
  normsValues?: boolean;
  /** With it, the activation is of the gate, and multiplies `up`. */
  gate?: TowerLinear;
  attentionPostNorm?: LayerNorm;
  ffnPostNorm?: LayerNorm;
}

/** A cell becomes norm((mean * scale - bias) * gain), with an RMS norm. */
export interface Pooling {
  scale?: number;
  bias?: Tensor;
  gain?: Tensor;
  normGain?: Tensor;
  epsilon: number;
}

export interface TowerSpec {
  heads: number;
  /** In pixels. */
  patchSize: number;
  /** A cell of this many patches on each side becomes one row of the prompt. */
  merge: number;
  /** Of one picture. */
  mostRows: number;
  normEpsilon: number;
  activation: 'gelu' | 'gelu_tanh';
  /** Its columns are ordered by frame, channel, y and x. Each of `frames` has a row for each output and channel. */
  patch: Linear | { frames: Tensor[]; bias: Tensor };
  /** Its columns are ordered by y, x and channel. */
  channelsLast?: boolean;
  /** Over a patch's pixels, as values from 0 to 1. */
  pixelNorm?: LayerNorm;
  /** Over the result of `patch`, before its position is added. */
  patchNorm?: LayerNorm;
  /** A square table, row by row, which is stretched over the grid of patches. */
  positions: Tensor;
  /**
   * With `columns` it is stretched over the transposed grid, and still read in the patches' order.
   * With `corners` its corner entries lie on the corner patches.
   * With `axes` it is not square: a patch gets its column's entry of the first half, and its row's of the second.
   */
  positionOrder: 'rows' | 'columns' | 'corners' | 'axes';
  inputNorm?: LayerNorm;
  /** Half of a head's pairs turn with the patch's column, and half with its row. With `quarters`, each half pairs up within itself. */
  rope?: { base: number; pairing: RopeSpec['pairing'] | 'quarters'; rowsFirst?: boolean };
  layers: TowerLayer[];
  finalNorm?: LayerNorm;
  /** Whether a cell's patches lie end to end, or interleaved channel by channel. */
  mergeOrder?: 'patches' | 'channels';
  /** In place of that. */
  pooling?: Pooling;
  projector: Linear[];
  /** Between them. Absent: that of the layers. */
  projectorActivation?: TowerSpec['activation'];
  /** Of a last RMS norm without a gain. */
  outputEpsilon?: number;
}

export interface Size {
  width: number;
  height: number;
}

/** One run of the tower. */
export interface View extends Size {
  /** Where it is cut from the resized image. Absent: all of that image, resized once more. */
  corner?: { left: number; top: number };
}

export interface ImageLayout {
  /** Each starts from the result of the one before. */
  resizes: Size[];
  /** Absent: Lanczos. */
  filter?: 'bicubic' | 'bilinear';
  /** What stands in the prompt: template text, and the rows of each view. */
  pieces: Array<string | View>;
}

export interface ImageRecipe {
  /** The token that the chat template writes for an image, and that stands in for each of its rows. */
  placeholder: string;
  /** Of one image, without the text around them. */
  mostTokens: number;
  /** Of the long side to the short one. */
  mostRatio?: number;
  layOut(size: Size): ImageLayout;
}

export interface Vision {
  tower: TowerSpec;
  recipe: ImageRecipe;
}

export interface VisionSource extends ModelSource {
  /** A folder's settings for its image processor. A GGUF file has none. */
  preprocessor: Settings;
  /** The width and the norm's epsilon of the model that reads the rows. */
  text: { width: number; normEpsilon: number };
  maxTokens?: number;
}

export interface VisionFamily {
  /** Its `model_type` in `config.json`, and its projector type in GGUF. */
  architectures: string[];
  /** The `general.architecture` of the GGUF models that its projectors are made for. */
  textArchitectures: string[];
  /** The names of its tensors in a folder. */
  tensorNames: RegExp;
  describe(source: VisionSource): Vision;
}
