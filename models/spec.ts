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
  | 'IQ4_XS'
  | 'Q2_K'
  | 'Q3_K'
  | 'IQ3_S'
  | 'IQ3_XXS'
  | 'IQ2_S'
  | 'IQ2_XS'
  | 'IQ2_XXS'
  | 'IQ1_S'
  | 'IQ1_M'
  | 'TQ1_0'
  | 'TQ2_0'
  | 'Q2_0'
  | 'Q1_0'
  | 'NVFP4';

export interface FilePlace {
  file: string;
  offset: number;
}

export interface Floats extends FilePlace {
  type: 'F32' | 'F16' | 'BF16' | 'F8_E4M3';
}

/** A matrix whose codes and scales lie apart. A weight is `factor * scale * (code - zero point)`. */
export interface Packing {
  rows: number;
  columns: number;
  /** With `awq` and `gptq`, the codes, scales and zero points are transposed, as those libraries save them. */
  layout: 'rows' | 'awq' | 'gptq';
  /** `nvfp4` stands for ggml's blocks, which hold scales of their own. */
  element: 'uint4' | 'uint8' | 'int8' | 'e4m3' | 'e2m1' | 'nvfp4';
  codes: FilePlace;
  /** The weights that share a scale. */
  blockRows: number;
  blockColumns: number;
  scales?: Floats;
  /** Packed like the codes, along the rows. Absent: the middle of the codes' range. */
  zeros?: FilePlace;
  /** Added to each stored zero point. */
  zeroShift?: number;
  /** False: a zero point may differ from the middle of the range. */
  symmetric?: boolean;
  /** Each column's group, as 32-bit integers. Absent: a group's columns are neighbours. */
  groups?: FilePlace;
  /** One value. */
  factor?: Floats;
  /** The factor is a divisor. */
  divides?: boolean;
}

export interface Run extends FilePlace {
  /** The rows are unpacked from this as they are loaded, and `offset` counts bytes of the unpacked rows. */
  packing?: Packing;
}

/** Rows in ggml's block layout, one after another unless a field below says otherwise. A vector is one row. */
export interface Tensor extends Run {
  /** For error messages. */
  name: string;
  type: TensorType;
  rows: number;
  columns: number;
  /** Quantises a float or packed matrix as it is loaded. Its columns must be a multiple of 32. */
  quantizeTo?: 'Q8_0' | 'Q4_0' | 'Q4_1';
  /** The rows come in runs of equal length. The first starts at the tensor's own place. */
  laterRuns?: Run[];
  /** Takes every nth of the stored rows, or of a vector's values. */
  step?: number;
  /** A run's rows are the columns of a stored matrix of this width. */
  transposedWidth?: number;
  /** For MXFP4: the blocks' scales lie here, apart from their codes, and a byte holds two neighbouring codes. */
  scales?: FilePlace;
  /** Added to each value of a vector. */
  plus?: number;
  /** Multiplies each value of a vector, after `plus`. */
  times?: number;
}

export interface Linear {
  weight: Tensor;
  bias?: Tensor;
}

/** An RMS norm. */
export interface Norm {
  /** A number stands for a vector that is full of it. */
  weight: Tensor | number;
  epsilon: number;
}

export interface RopeSpec {
  /** Radians for each position, one for each pair, with any scaling applied. The rest of a head is not rotated. */
  frequencies: number[];
  /** Multiplies cosine and sine. */
  scale: number;
  /** Pair j is (2j, 2j + 1), or (j, j + the number of pairs). */
  pairing: 'adjacent' | 'halves';
  /** For images: how many pairs turn by a row's height, and by its width. The pairs of time, height and width alternate. */
  sections?: { height: number; width: number };
}

export interface AttentionSpec {
  kind: 'attention';
  heads: number;
  kvHeads: number;
  headSize: number;
  /** Multiplies the scores. Absent: 1 / √headSize. */
  scale?: number;
  /** A token sees this many positions, itself included. Absent: all of them. */
  window?: number;
  /** False: a row also sees the later rows of its pass. */
  causal?: boolean;
  /** The rows of an image also see the later rows of that image. */
  wholeImages?: boolean;
  /** It has no keys and values of its own, and reads those of this attention. Only those that keep KV are counted. */
  sharedKv?: number;
  query: Linear;
  /** Absent with `sharedKv`. */
  key?: Linear;
  /** Absent: the keys' matrix gives the values too. */
  value?: Linear;
  /** Over each head, before the rotation. */
  queryNorm?: Norm;
  keyNorm?: Norm;
  valueNorm?: Norm;
  /** Absent: the layer has no position encoding. */
  rope?: RopeSpec;
  /** Queries are multiplied by 1 + rate * ln(1 + floor(position / period)). */
  queryGrowth?: { rate: number; period: number };
  /** For each query head, a score that joins its softmax and has no value. */
  sinks?: Tensor;
  /** Its sigmoid multiplies the results of attention. */
  gate?: Linear;
  output: Linear;
}

/** A Gated DeltaNet, as native/device/delta_net.h states it. All of a network's have the same sizes. */
export interface DeltaNetSpec {
  kind: 'deltaNet';
  keyHeads: number;
  valueHeads: number;
  keySize: number;
  valueSize: number;
  /** Value head h reads key head h mod keyHeads. Otherwise neighbours share one. */
  keysTakeTurns?: boolean;
  /** Its outputs are the channels: all queries, then keys, then values. */
  qkv: Linear;
  gate: Linear;
  /** These two have an output for each value head. */
  beta: Linear;
  alpha: Linear;
  /** Four vectors over the channels. The last is for a row itself. */
  taps: Tensor[];
  /** A state shrinks by exp(decay * softplus(alpha + decayBias)). A file has `decay`, or the logarithm of its negative. */
  decay?: Tensor;
  logDecay?: Tensor;
  decayBias: Tensor;
  /** Over each value head's result, before the gate. */
  norm: Norm;
  output: Linear;
}

/** GELU is the form with tanh. */
export type Activation = 'silu' | 'gelu';

/** Computes down(activation(gate) * up). */
export interface DenseSpec {
  kind: 'dense';
  width: number;
  /** Absent: silu. */
  activation?: Activation;
  gate: Linear;
  up: Linear;
  down: Linear;
}

/** `gate`, `up` and `down` hold the rows and biases of all experts, one after another. */
export interface ExpertsSpec {
  kind: 'experts';
  /** Of one expert. */
  width: number;
  experts: number;
  /** By each token. */
  used: number;
  activation?: Activation;
  /** The experts' shares come from a softmax over all of them, and not over the chosen ones. */
  softmaxOverAll?: boolean;
  /** An expert computes g * sigmoid(sharpness * g) * (u + 1), with g cut off at the limit, and u on both sides. */
  clamp?: { limit: number; sharpness: number };
  /** With these, the router and the experts read the stream through norms of their own, and not through the layer's. */
  routerNorm?: Norm;
  inputNorm?: Norm;
  /** For each expert, a factor of its share. */
  scales?: Tensor;
  router: Linear;
  gate: Linear;
  up: Linear;
  down: Linear;
}

export type FeedForwardSpec = (DenseSpec | ExpertsSpec) & {
  /** Of one output, whose sigmoid multiplies the block's result. A layer's first block has none. */
  outputGate?: Linear;
  /** Over the block's own result. */
  postNorm?: Norm;
};

/**
 * A convolution along a pass's rows before a block, and one behind it, as native/device/ops.h states them. `base` and
 * the projection of the block's input hold the taps of the first, and then those of the second.
 */
export interface ConvolutionSpec {
  taps: number;
  /** This many columns share an output of the projection. */
  groupSize: number;
  base: Tensor;
  projection: Linear;
}

/** Each half of a layer reads the residual stream through a norm, and may add to it through a post-norm. */
export interface LayerSpec {
  mixerNorm: Norm;
  mixer: AttentionSpec | DeltaNetSpec;
  mixerConvolution?: ConvolutionSpec;
  mixerPostNorm?: Norm;
  ffnNorm: Norm;
  /** They read the same input, and their results are added. */
  feedForward: FeedForwardSpec[];
  ffnConvolution?: ConvolutionSpec;
  ffnPostNorm?: Norm;
  /** Multiplies what each half adds. */
  residualScale?: number;
  /** After the feed-forward blocks, the stream gains postNorm(output(gelu(gate(stream)) * the layer's own input)). */
  input?: { gate: Linear; output: Linear; postNorm: Norm };
  /** Multiplies the whole stream at the layer's end. */
  outputScale?: number;
}

/**
 * Each layer's own input is (norm(its piece of the projection) + embeddingScale * its piece of the embedding) * scale.
 * The projection reads the first layer's input. The embedding stays in its file, and an image's rows take its row 0.
 */
export interface LayerInputsSpec {
  /** Of one layer's input. */
  width: number;
  embedding: Tensor;
  embeddingScale: number;
  projection: Linear;
  norm: Norm;
  scale: number;
}

export interface ModelSpec {
  trainedContext: number;
  embedding: Tensor;
  /** A DFlash draft reads the target's embedding without this scale and this norm. */
  embeddingScale?: number;
  embeddingNorm?: Norm;
  layerInputs?: LayerInputsSpec;
  layers: LayerSpec[];
  finalNorm: Norm;
  /** Absent when the head is the embedding. */
  head?: Tensor;
  /** The logits become cap * tanh(scale * logit / cap). */
  logitScale?: number;
  logitCap?: number;
}

/**
 * DFlash2's selector. Of a row's likeliest tokens it takes the one with the highest
 * logit + successors[token] · (predecessors[previous token] * gate(the row behind the final norm)).
 */
export interface SelectorSpec {
  candidates: number;
  predecessors: Tensor;
  successors: Tensor;
  gate: Linear;
}

/** DSpark's Markov head. It adds bias(embedding[previous token]) to a row's logits. */
export interface MarkovHeadSpec {
  embedding: Tensor;
  bias: Linear;
  /** Of the row behind the final norm, and of that row of `embedding`. The sigmoid of their sum is a token's chance. */
  confidence?: Linear;
  previousConfidence?: Linear;
}

export type DflashDesign = 'DFlash' | 'DFlash2' | 'DSpark';

/** A DFlash draft as its files describe it. Its network has the target's embedding, and with no head uses the target's. */
export interface DflashCheckpoint {
  design: DflashDesign;
  network: ModelSpec;
  /** Over a position's tapped streams, side by side. `contextNorm` undoes it: it only keeps huge values within 16 bits. */
  featureNorm: Norm;
  /** Projects them to the vector from which each layer makes its KV. */
  context: Linear;
  contextNorm: Norm;
  /** The target's layers after which the residual stream is read. */
  taps: number[];
  maskToken: number;
  trainedBlock: number;
  /** Each row drafts the token behind its position. Otherwise each mask's row drafts the token at its position. */
  draftsFromAnchor: boolean;
  /** With a head of its own: the target's id for each of its rows. */
  headTokens?: number[];
  selector?: SelectorSpec;
  markovHead?: MarkovHeadSpec;
}

/** A drafter whose layers all read the target's KV: their `sharedKv` counts the target's. Its embedding is only its head. */
export interface AssistantCheckpoint {
  network: ModelSpec;
  /** Makes the first layer's input of the target's embedding of a token and then a hidden row. */
  input: Linear;
  /** Makes the next hidden row of the row behind the final norm. The first is the target's row behind its own. */
  output: Linear;
}

/** A multi-token prediction head. Its network has one layer, whose input is the projection. */
export interface MtpCheckpoint {
  network: ModelSpec;
  /** False: the network has an embedding or a head of its own, so it loads both. */
  borrowsVocabulary: boolean;
  embeddingNorm: Norm;
  hiddenNorm: Norm;
  /** Of a token's embedding and then the target's last hidden row, each behind its norm. */
  projection: Linear;
}

/** A second network, which drafts the target's tokens. */
export interface DraftSpec {
  network: ModelSpec;
  /** A language model of its own has none of these. */
  assistant?: Omit<AssistantCheckpoint, 'network'>;
  mtp?: Omit<MtpCheckpoint, 'network'>;
  dflash?: Omit<DflashCheckpoint, 'design' | 'network' | 'trainedBlock'> & {
    /** The rows of a pass: the last token, then masks. */
    blockLength: number;
    /** The most draft tokens that are checked. */
    draftTokens: number;
    /** False: a request that samples also samples its draft tokens. */
    argmax: boolean;
  };
}
