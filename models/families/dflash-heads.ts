/** What DFlash2 and DSpark add to a DFlash draft. */

import { CheckpointError } from '../error.js';
import type { ModelSource } from '../family.js';
import type { Settings } from '../settings.js';
import type { ConvolutionSpec, LayerSpec, MarkovHeadSpec, ModelSpec, SelectorSpec, Tensor } from '../spec.js';
import { byteSize } from '../tensor-table.js';

/** The most alternatives that the engine's sampler returns. */
const mostCandidates = 20;

const namesByFormat = {
  safetensors: {
    convolution: (layer: number, half: 'mixer' | 'ffn'): [base: string, projection: string] => {
      const prefix = `layers.${layer}.${half === 'mixer' ? 'attention_conv' : 'mlp_conv'}`;
      return [`${prefix}.base_kernel`, `${prefix}.kernel_projection`];
    },
    predecessors: 'candidate_selector.predecessor_codebook',
    successors: 'candidate_selector.successor_codebook',
    gate: 'candidate_selector.hidden_projection',
    logitScale: 'output_multiplier',
    markovEmbedding: 'markov_head.markov_w1.weight',
    markovBias: 'markov_head.markov_w2',
    confidence: 'confidence_head.proj',
    head: 'lm_head.weight',
  },
  gguf: {
    convolution: (layer: number, half: 'mixer' | 'ffn'): [base: string, projection: string] => {
      const prefix = `blk.${layer}.${half === 'mixer' ? 'attn' : 'ffn'}_conv`;
      return [`${prefix}_base`, `${prefix}_proj`];
    },
    predecessors: 'selector_predecessor',
    successors: 'selector_successor',
    gate: 'selector_hidden',
    logitScale: 'logit_scale',
    markovEmbedding: 'markov_w1.weight',
    markovBias: 'markov_w2',
    confidence: 'conf_proj',
    head: 'output.weight',
  },
};

export function readConvolutions(
  { format, tensors }: ModelSource,
  own: Settings,
  layer: number,
  width: number,
): Pick<LayerSpec, 'mixerConvolution' | 'ffnConvolution'> {
  const taps = own.integer('conv_kernel_size', 1, 16) ?? own.missing('conv_kernel_size');
  const groupSize = own.integer('conv_group_size') ?? own.missing('conv_group_size');
  if (width % groupSize !== 0) own.refuse('conv_group_size', `which does not divide the width of ${width}`);
  const around = (half: 'mixer' | 'ffn'): ConvolutionSpec => {
    const [base, projection] = namesByFormat[format].convolution(layer, half);
    return {
      taps,
      groupSize,
      base: tensors.vector(base, width, 2 * taps),
      projection: tensors.linear(projection, width, (2 * taps * width) / groupSize),
    };
  };
  return { mixerConvolution: around('mixer'), ffnConvolution: around('ffn') };
}

/** A selector adds its scores to the logits, so their scale matters to it alone. */
export function readLogitShape({ format }: ModelSource, own: Settings): Pick<ModelSpec, 'logitScale' | 'logitCap'> {
  const unlessZero = (key: string): number | undefined => (own.value(key) ? own.positive(key) : undefined);
  return { logitScale: unlessZero(namesByFormat[format].logitScale), logitCap: unlessZero('final_logit_softcapping') };
}

export function readSelector({ format, tensors }: ModelSource, own: Settings, embedding: Tensor): SelectorSpec {
  const names = namesByFormat[format];
  const rank = own.integer('selector_rank') ?? own.missing('selector_rank');
  // z-lab's files leave the ending out, and transformers adds it when it saves them again.
  const table = (name: string): Tensor =>
    tensors.matrix(tensors.has(name) ? name : `${name}.weight`, rank, embedding.rows);
  return {
    candidates: own.integer('selector_top_k', 1, mostCandidates) ?? own.missing('selector_top_k'),
    predecessors: table(names.predecessors),
    successors: table(names.successors),
    gate: tensors.linear(names.gate, embedding.columns, rank),
  };
}

/** The head of a draft with a smaller vocabulary, and the target's id for each of its rows. */
export function readSmallerHead(source: ModelSource, embedding: Tensor): { head?: Tensor; headTokens?: number[] } {
  const stored = source.readTokenMap();
  if (stored === undefined) return {};
  // A folder holds each id less its row.
  const headTokens = source.format === 'gguf' ? stored : stored.map((offset, row) => row + offset);
  const stray = headTokens.find((token) => token < 0 || token >= embedding.rows);
  if (stray !== undefined) {
    throw new CheckpointError(`the draft's d2t has the id ${stray}, but the target has ${embedding.rows} embeddings`);
  }
  const head = source.tensors.matrix(namesByFormat[source.format].head, embedding.columns, headTokens.length);
  return { head, headTokens };
}

/** The confidence head reads the hidden row, and then may read the previous token's row of the Markov head. */
function readConfidence(
  { format, tensors }: ModelSource,
  width: number,
  rank: number,
): Pick<MarkovHeadSpec, 'confidence' | 'previousConfidence'> {
  const name = namesByFormat[format].confidence;
  if (!tensors.has(`${name}.weight`)) return {};
  if (tensors.columnsOf(`${name}.weight`) === width) return { confidence: tensors.linear(name, width, 1) };
  const { weight, bias } = tensors.linear(name, width + rank, 1);
  const hidden = { ...weight, columns: width };
  return {
    confidence: { weight: hidden, bias },
    previousConfidence: { weight: { ...weight, offset: weight.offset + byteSize(hidden), columns: rank } },
  };
}

/** Undefined if the draft has none. */
export function readMarkovHead(source: ModelSource, embedding: Tensor, headRows: number): MarkovHeadSpec | undefined {
  const { tensors } = source;
  const names = namesByFormat[source.format];
  const rank = tensors.columnsOf(names.markovEmbedding);
  if (rank === undefined) return undefined;
  return {
    embedding: tensors.matrix(names.markovEmbedding, rank, embedding.rows),
    bias: tensors.linear(names.markovBias, rank, headRows),
    ...readConfidence(source, embedding.columns, rank),
  };
}
