import {
  type ExpertSizes,
  type ExpertWeights,
  expertsBlock,
  ggufExperts,
  readExpertSizes,
  stack,
} from '../blocks/experts.js';
import { describeDecoder } from '../decoder.js';
import type { Family } from '../family.js';
import type { LayerTensors } from '../layer-tensors.js';
import type { Settings } from '../settings.js';
import { readSizes } from '../sizes.js';
import type { Linear } from '../spec.js';
import { sliceRows } from '../tensor-table.js';
import { chatMl } from './chat-profiles.js';

/** A folder has three tensors for each expert, or two for all of them. */
function folderExperts(
  { table: tensors, prefix }: LayerTensors,
  { experts, width, expertWidth }: ExpertSizes,
): ExpertWeights {
  const router = tensors.linear(`${prefix}mlp.gate`, width, experts);
  const indices = Array.from({ length: experts }, (_, expert) => expert);
  const start = `${prefix}mlp.experts.`;
  if (!tensors.has(`${start}gate_up_proj`)) {
    const gathered = (part: string, inputs: number, outputs: number): Linear => ({
      weight: stack(indices.map((expert) => tensors.matrix(`${start}${expert}.${part}_proj.weight`, inputs, outputs))),
    });
    const [gate, up] = [gathered('gate', width, expertWidth), gathered('up', width, expertWidth)];
    return { router, gate, up, down: gathered('down', expertWidth, width) };
  }
  const fused = tensors.matrix(`${start}gate_up_proj`, width, experts * 2 * expertWidth);
  const half = (which: number): Linear => ({
    weight: stack(indices.map((expert) => sliceRows(fused, (2 * expert + which) * expertWidth, expertWidth))),
  });
  const down = { weight: tensors.matrix(`${start}down_proj`, expertWidth, experts * width) };
  return { router, gate: half(0), up: half(1), down };
}

function refuseVariants(config: Settings): void {
  const dense = 'but dense layers among those with experts are not supported';
  if (config.numbers('mlp_only_layers')?.length) config.refuse('mlp_only_layers', dense);
  if ((config.integer('decoder_sparse_step') ?? 1) > 1) config.refuse('decoder_sparse_step', dense);
  if (config.flag('use_sliding_window')) config.refuse('use_sliding_window', 'which this family does not support');
}

/** Qwen3-30B-A3B, Qwen3-Coder and their like. */
export const qwen3Moe: Family = {
  architectures: ['qwen3_moe', 'qwen3moe'],
  chatProfiles: [chatMl],
  describe(source) {
    const { settings } = source;
    const isGguf = source.format === 'gguf';
    refuseVariants(settings);
    const sizes = readExpertSizes(source, readSizes(source).width, 'moe_intermediate_size');
    const softmaxOverAll = !isGguf && !settings.flag('norm_topk_prob');
    return describeDecoder(source, {
      pairing: 'halves',
      hasHeadNorms: true,
      feedForward(layer) {
        const weights = isGguf ? ggufExperts(layer, sizes, false) : folderExperts(layer, sizes);
        return [{ ...expertsBlock(sizes, weights), softmaxOverAll }];
      },
    });
  },
};
