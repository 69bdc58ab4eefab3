/** The settings that only some families of tiny networks have. */
import type { Settled } from './network.js';

export const classNames = {
  llama: 'LlamaForCausalLM',
  smollm3: 'SmolLM3ForCausalLM',
  mistral: 'MistralForCausalLM',
  ministral3: 'Mistral3ForConditionalGeneration',
  granite: 'GraniteForCausalLM',
  granitemoehybrid: 'GraniteMoeHybridForCausalLM',
  qwen2: 'Qwen2ForCausalLM',
  qwen3: 'Qwen3ForCausalLM',
  qwen2_moe: 'Qwen2MoeForCausalLM',
  qwen3_moe: 'Qwen3MoeForCausalLM',
  qwen3_5: 'Qwen3_5ForConditionalGeneration',
  qwen3_5_moe: 'Qwen3_5MoeForConditionalGeneration',
  qwen3_next: 'Qwen3NextForCausalLM',
  gpt_oss: 'GptOssForCausalLM',
  muse_glimmer: 'MuseGlimmerForConditionalGeneration',
};

export const ggufArchitectures: Record<string, string> = {
  granitemoehybrid: 'granite',
  mistral: 'llama',
  ministral3: 'mistral3',
  qwen2_moe: 'qwen2moe',
  qwen3_moe: 'qwen3moe',
  qwen3_5: 'qwen35',
  qwen3_5_moe: 'qwen35moe',
  qwen3_next: 'qwen3next',
  gpt_oss: 'gpt-oss',
  muse_glimmer: 'muse-glimmer',
};

/** The converter puts each rotated pair of these side by side. */
export const withAdjacentPairs = [
  'llama',
  'smollm3',
  'mistral',
  'ministral3',
  'granite',
  'granitemoehybrid',
  'muse_glimmer',
];

/** These have a vision tower, so the text model's tensors start with another name than `model.`. */
export const textModelNames: Record<string, string> = {
  muse_glimmer: 'model.language_model.',
  ministral3: 'language_model.model.',
};

export const tinyQueryGain = 1.75;
export const sharedExpertWidth = 160;
/** The cap is low enough to bend most logits. */
const [logitScale, logitCap] = [1.25, 4.5];

const granite = { embedding: 6, attention: 0.2, residual: 0.6, logits: 1.5 };

export function ownConfig(model: Settled, slides: boolean[], theta: number): Record<string, unknown> {
  const { family, window, experts, usedExperts } = model;
  if (family === 'muse_glimmer') {
    return {
      model_type: 'muse_glimmer_text',
      hidden_act: undefined,
      rope_theta: undefined,
      rope_scaling: undefined,
      rope_parameters: { rope_type: 'default', rope_theta: theta },
      layer_rope_theta: slides.map((local) => (local ? theta : 0)),
      sliding_window: window,
      qk_scale_factor: tinyQueryGain,
      output_multiplier: logitScale,
      final_logit_softcapping: logitCap,
    };
  }
  if (family.startsWith('granite')) {
    return {
      embedding_multiplier: granite.embedding,
      attention_multiplier: granite.attention,
      residual_multiplier: granite.residual,
      logits_scaling: granite.logits,
      ...(family === 'granitemoehybrid' && {
        layer_types: slides.map(() => 'attention'),
        position_embedding_type: 'rope',
        shared_intermediate_size: model.ffnWidth,
        num_local_experts: 0,
        num_experts_per_tok: 0,
        ...{ mamba_d_conv: 4, mamba_d_state: 16, mamba_expand: 2, mamba_n_groups: 1, mamba_n_heads: 4 },
      }),
    };
  }
  if (family === 'smollm3') return { pad_token_id: null };
  if (family === 'mistral') return { sliding_window: window ?? null, layer_types: undefined };
  if (family === 'ministral3') {
    return {
      model_type: family,
      rope_theta: undefined,
      rope_scaling: undefined,
      rope_parameters: { ...model.ropeScaling, rope_theta: theta },
    };
  }
  if (family === 'gpt_oss') {
    return {
      num_local_experts: experts,
      num_experts_per_tok: usedExperts,
      sliding_window: window,
      ...(model.expertType === 'MXFP4' && { quantization_config: { quant_method: 'mxfp4' } }),
    };
  }
  if (!model.hasExperts) return {};
  return {
    num_experts: experts,
    num_experts_per_tok: usedExperts,
    intermediate_size: model.denseLayers ? model.ffnWidth : 8,
    mlp_only_layers: model.denseLayers,
    moe_intermediate_size: model.ffnWidth,
    norm_topk_prob: !model.softmaxOverAll && family !== 'qwen2_moe',
    ...(family === 'qwen2_moe' && { shared_expert_intermediate_size: sharedExpertWidth }),
  };
}

/** Those that llama.cpp's converter writes, and no others. */
export function ownGgufKeys(model: Settled): Record<string, unknown> {
  const { family, headSize } = model;
  if (family === 'muse_glimmer') {
    const headSizes = { 'attention.key_length': headSize, 'attention.value_length': headSize };
    return { ...headSizes, logit_scale: logitScale, final_logit_softcapping: logitCap };
  }
  if (family.startsWith('granite')) {
    return {
      embedding_scale: granite.embedding,
      'attention.scale': granite.attention,
      residual_scale: granite.residual,
      logit_scale: granite.logits,
      ...(family === 'granitemoehybrid' && { 'attention.head_count_kv': Array(model.layers).fill(model.kvHeads) }),
    };
  }
  if (family === 'ministral3') {
    return {
      'rope.scaling.yarn_log_multiplier': model.ropeScaling.mscale_all_dim,
      'attention.temperature_scale': model.ropeScaling.llama_4_scaling_beta,
    };
  }
  if (!model.hasExperts) return {};
  return {
    expert_count: model.experts,
    expert_used_count: model.usedExperts,
    expert_feed_forward_length: model.ffnWidth,
    expert_shared_feed_forward_length: family === 'qwen2_moe' ? sharedExpertWidth : undefined,
    'attention.sliding_window_pattern': undefined,
    'rope.scaling.yarn_truncate': undefined,
  };
}
