/** What the engine is told about a network. It parses no file format, so all of this is checked before. */

export type TensorType =
  | 'F32'
  | 'F16'
  | 'BF16'
  | 'Q8_0'
  | 'Q4_0'
  | 'Q4_1'
  | 'Q5_0'
  | 'Q5_1'
  | 'IQ4_NL'
  | 'MXFP4'
  | 'Q4_K'
  | 'Q5_K'
  | 'Q6_K'
  | 'IQ4_XS';

/** Rows that lie one after another in a file, in ggml's block layout. A vector is one row. */
export interface Tensor {
  /** For error messages. */
  name: string;
  file: string;
  offset: number;
  type: TensorType;
  rows: number;
  columns: number;
  /** Quantises a float matrix as it is loaded. Its columns must be a multiple of 32. */
  quantizeTo?: 'Q8_0' | 'Q4_0';
}

export interface Linear {
  weight: Tensor;
  bias?: Tensor;
}

export interface LayerSpec {
  /** A token sees this many positions, itself included. Absent: all of them. */
  window?: number;
  attentionNorm: Tensor;
  query: Linear;
  key: Linear;
  value: Linear;
  /** Gains of a norm over each head, before the rotation. */
  queryNorm?: Tensor;
  keyNorm?: Tensor;
  output: Linear;
  ffnNorm: Tensor;
  gate: Linear;
  up: Linear;
  down: Linear;
}

export interface RopeSpec {
  /** Radians for each position, one for each pair of a head, with any scaling applied. */
  frequencies: number[];
  /** Multiplies cosine and sine. */
  scale: number;
  /** Pair j is (2j, 2j + 1), or (j, j + headSize / 2). */
  pairing: 'adjacent' | 'halves';
}

export interface ModelSpec {
  heads: number;
  kvHeads: number;
  headSize: number;
  normEpsilon: number;
  trainedContext: number;
  rope: RopeSpec;
  embedding: Tensor;
  layers: LayerSpec[];
  finalNorm: Tensor;
  /** Absent when the head is the embedding. */
  head?: Tensor;
}

/** A DFlash draft as its files describe it. Its network has the target's embedding, and uses the target's head. */
export interface DflashCheckpoint {
  network: ModelSpec;
  /** Projects a position's tapped streams, side by side, to the vector from which each layer makes its KV. */
  context: Tensor;
  contextNorm: Tensor;
  /** The target's layers after which the residual stream is read. */
  taps: number[];
  maskToken: number;
  trainedBlock: number;
}

/** A second network, which guesses the target's tokens. */
export interface DraftSpec {
  network: ModelSpec;
  /** Absent for a language model of its own. */
  dflash?: Omit<DflashCheckpoint, 'network' | 'trainedBlock'> & {
    /** The rows of a pass: the last token, then masks. */
    blockLength: number;
    /** The most of its guesses that are checked. */
    guesses: number;
    /** False: a request that samples also samples its guesses. */
    argmax: boolean;
  };
}
