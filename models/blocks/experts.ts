/** What the mixtures of experts share. */
import { CheckpointError } from '../error.js';
import type { ModelSource } from '../family.js';
import type { LayerTensors } from '../layer-tensors.js';
import type { ExpertsSpec, FeedForwardSpec, Linear, Tensor } from '../spec.js';

export interface ExpertSizes extends Pick<ExpertsSpec, 'experts' | 'used'> {
  width: number;
  expertWidth: number;
}

export type ExpertWeights = Pick<ExpertsSpec, 'router' | 'gate' | 'up' | 'down'>;

/** The engine's limit. */
const mostExperts = 1024;

/** `configWidthKey` is the family's key for an expert's width in `config.json`. */
export function readExpertSizes(
  { format, settings, tensors }: ModelSource,
  width: number,
  configWidthKey: string,
): ExpertSizes {
  const configCountKey = settings.value('num_local_experts') === undefined ? 'num_experts' : 'num_local_experts';
  const [countKey, usedKey, widthKey] =
    format === 'gguf'
      ? (['expert_count', 'expert_used_count', 'expert_feed_forward_length'] as const)
      : ([configCountKey, 'num_experts_per_tok', configWidthKey] as const);
  const required = (key: string, most?: number): number => settings.integer(key, 1, most) ?? settings.missing(key);
  const experts = required(countKey, mostExperts);
  // Early GGUF files have no key for the width.
  const expertWidth = settings.integer(widthKey) ?? tensors.columnsOf('blk.0.ffn_down_exps.weight');
  return { experts, used: required(usedKey, experts), width, expertWidth: expertWidth ?? settings.missing(widthKey) };
}

/** Matrices of one shape as one, whose rows are those of each in turn. */
export function stack(parts: Tensor[]): Tensor {
  const [first, ...later] = parts as [Tensor, ...Tensor[]];
  const other = later.find(({ type }) => type !== first.type);
  if (other) throw new CheckpointError(`tensor ${other.name} is ${other.type}, but ${first.name} is ${first.type}`);
  return { ...first, rows: first.rows * parts.length, laterRuns: later.map(({ file, offset }) => ({ file, offset })) };
}

/** GGUF stacks the experts of every family in the same way. */
export function ggufExperts(
  { table: tensors, prefix }: LayerTensors,
  sizes: ExpertSizes,
  hasBiases: boolean,
): ExpertWeights {
  const { experts, width, expertWidth } = sizes;
  const stacked = (part: string, inputs: number, outputs: number): Linear => ({
    weight: tensors.matrix(`${prefix}ffn_${part}_exps.weight`, inputs, experts * outputs),
    ...(hasBiases && { bias: tensors.vector(`${prefix}ffn_${part}_exps.bias`, outputs, experts) }),
  });
  return {
    router: tensors.linear(`${prefix}ffn_gate_inp`, width, experts, hasBiases),
    gate: stacked('gate', width, expertWidth),
    up: stacked('up', width, expertWidth),
    down: stacked('down', expertWidth, width),
  };
}

export function expertsBlock({ experts, used, expertWidth }: ExpertSizes, weights: ExpertWeights): ExpertsSpec {
  return { kind: 'experts', width: expertWidth, experts, used, ...weights };
}

/** Qwen's expert that every token uses, behind a gate of its own. */
export function sharedExpert({ format, settings }: ModelSource, layer: LayerTensors, width: number): FeedForwardSpec {
  const isGguf = format === 'gguf';
  const widthKey = isGguf ? 'expert_shared_feed_forward_length' : 'shared_expert_intermediate_size';
  const ownWidth =
    settings.integer(widthKey) ??
    layer.table.columnsOf(`${layer.prefix}ffn_down_shexp.weight`) ??
    settings.missing(widthKey);
  const linear = (part: string, inputs: number, outputs: number): Linear =>
    layer.table.linear(
      layer.prefix + (isGguf ? `ffn_${part}_shexp` : `mlp.shared_expert.${part}_proj`),
      inputs,
      outputs,
    );
  return {
    kind: 'dense',
    width: ownWidth,
    gate: linear('gate', width, ownWidth),
    up: linear('up', width, ownWidth),
    down: linear('down', ownWidth, width),
    outputGate: layer.table.linear(layer.prefix + (isGguf ? 'ffn_gate_inp_shexp' : 'mlp.shared_expert_gate'), width, 1),
  };
}
