/** What the mixtures of experts share. */
import type { ModelSource } from '../family.js';
import type { LayerTensors } from '../layer-tensors.js';
import type { ExpertsSpec, FeedForwardSpec, Linear, Tensor } from '../spec.js';
import { rowsOfGroups, stack } from '../tensor-table.js';

export interface ExpertSizes extends Pick<ExpertsSpec, 'experts' | 'used'> {
  width: number;
  expertWidth: number;
}

export type ExpertWeights = Pick<ExpertsSpec, 'router' | 'gate' | 'up' | 'down'>;

/** The engine's limit. */
const mostExperts = 1024;

/** The last two are the family's keys in `config.json`, for an expert's width and for how many a token uses. */
export function readExpertSizes(
  { format, settings, tensors }: ModelSource,
  width: number,
  configWidthKey: string,
  configUsedKey: string = 'num_experts_per_tok',
): ExpertSizes {
  const configCountKey = settings.value('num_local_experts') === undefined ? 'num_experts' : 'num_local_experts';
  const [countKey, usedKey, widthKey] =
    format === 'gguf'
      ? (['expert_count', 'expert_used_count', 'expert_feed_forward_length'] as const)
      : ([configCountKey, configUsedKey, configWidthKey] as const);
  const required = (key: string, most?: number): number => settings.integer(key, 1, most) ?? settings.missing(key);
  const experts = required(countKey, mostExperts);
  // Early GGUF files have no key for the width.
  const expertWidth = settings.integer(widthKey) ?? tensors.columnsOf('blk.0.ffn_down_exps.weight');
  return { experts, used: required(usedKey, experts), width, expertWidth: expertWidth ?? settings.missing(widthKey) };
}

/** Each expert has the rows of its gate, and then those of `up`. */
function splitGateUp(fused: Tensor, { experts, expertWidth }: ExpertSizes): Pick<ExpertWeights, 'gate' | 'up'> {
  const half = (first: number): Linear => ({ weight: stack(rowsOfGroups(fused, experts, first, expertWidth)) });
  return { gate: half(0), up: half(expertWidth) };
}

/** A folder has three tensors for each expert, or two for all of them. */
export function folderExperts(
  { table: tensors, prefix }: LayerTensors,
  sizes: ExpertSizes,
  routerName: string,
  expertsName: string,
): ExpertWeights {
  const { experts, width, expertWidth } = sizes;
  const router = tensors.linear(prefix + routerName, width, experts);
  const indices = Array.from({ length: experts }, (_, expert) => expert);
  const start = `${prefix}${expertsName}.`;
  if (!tensors.has(`${start}gate_up_proj`)) {
    const gathered = (part: string, inputs: number, outputs: number): Linear => ({
      weight: stack(indices.map((expert) => tensors.matrix(`${start}${expert}.${part}_proj.weight`, inputs, outputs))),
    });
    const [gate, up] = [gathered('gate', width, expertWidth), gathered('up', width, expertWidth)];
    return { router, gate, up, down: gathered('down', expertWidth, width) };
  }
  const fused = tensors.matrix(`${start}gate_up_proj`, width, experts * 2 * expertWidth);
  const down = { weight: tensors.matrix(`${start}down_proj`, expertWidth, experts * width) };
  return { router, ...splitGateUp(fused, sizes), down };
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
  const isFused = !hasBiases && tensors.has(`${prefix}ffn_gate_up_exps.weight`);
  return {
    router: tensors.linear(`${prefix}ffn_gate_inp`, width, experts, hasBiases),
    ...(isFused
      ? splitGateUp(stacked('gate_up', width, 2 * expertWidth).weight, sizes)
      : { gate: stacked('gate', width, expertWidth), up: stacked('up', width, expertWidth) }),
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
