import { expertsBlock, folderExperts, ggufExperts, readExpertSizes, sharedExpert } from '../blocks/experts.js';
import { describeDecoder } from '../decoder.js';
import type { Family, ModelSource } from '../family.js';
import type { LayerTensors } from '../layer-tensors.js';
import { readSizes } from '../sizes.js';
import type { ExpertsSpec } from '../spec.js';
import { chatMl } from './chat-profiles.js';
import { qwen3 } from './qwen3.js';

/**
 * Gives a layer's experts, or nothing for a dense layer among them.
 * A GGUF does not record `norm_topk_prob`, so the family says which softmax its GGUF files need.
 */
export function routedExperts(
  source: ModelSource,
  ggufSoftmaxOverAll: boolean,
): (layer: LayerTensors) => ExpertsSpec | undefined {
  const { settings } = source;
  const isGguf = source.format === 'gguf';
  if (settings.flag('use_sliding_window')) settings.refuse('use_sliding_window', 'which this family does not support');
  const sizes = readExpertSizes(source, readSizes(source).width, 'moe_intermediate_size');
  const softmaxOverAll = isGguf ? ggufSoftmaxOverAll : !settings.flag('norm_topk_prob');
  return (layer) => {
    if (layer.has('gate')) return undefined;
    const weights = isGguf ? ggufExperts(layer, sizes, false) : folderExperts(layer, sizes, 'mlp.gate', 'mlp.experts');
    return { ...expertsBlock(sizes, weights), softmaxOverAll };
  };
}

/** Qwen3-30B-A3B, Qwen3-Coder and their like. */
export const qwen3Moe: Family = {
  architectures: ['qwen3_moe', 'qwen3moe'],
  chatProfiles: [chatMl],
  samplingAdvice: qwen3.samplingAdvice,
  describe(source) {
    const expertsOf = routedExperts(source, false);
    return describeDecoder(source, {
      pairing: 'halves',
      hasHeadNorms: true,
      feedForward(layer) {
        const experts = expertsOf(layer);
        return experts && [experts];
      },
    });
  },
};

/** Qwen1.5-MoE-A2.7B and Qwen2-57B-A14B. */
export const qwen2Moe: Family = {
  architectures: ['qwen2_moe', 'qwen2moe'],
  chatProfiles: [chatMl],
  describe(source) {
    const expertsOf = routedExperts(source, true);
    return describeDecoder(source, {
      pairing: 'halves',
      needsQkvBias: true,
      feedForward(layer) {
        const experts = expertsOf(layer);
        return experts && [experts, sharedExpert(source, layer, readSizes(source).width)];
      },
    });
  },
};
