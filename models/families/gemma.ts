/** What Gemma 3 and Gemma 4 share: norms on both sides of each half of a layer, and local layers among global ones. */
import { readRope } from '../blocks/rope.js';
import type { DecoderTraits } from '../decoder.js';
import type { ModelSource, SamplingDefaults } from '../family.js';
import { type LayerTensors, textModelNames } from '../layer-tensors.js';
import type { Settings } from '../settings.js';
import { readSizes } from '../sizes.js';
import type { LayerSpec, ModelSpec, RopeSpec } from '../spec.js';

/** Where a file does not say, every sixth layer is global. */
export const usualPeriod = 6;
export const gemmaSampling: SamplingDefaults = { temperature: 1, topP: 0.95, topK: 64 };

const sharedDefaults = {
  hidden_size: 2304,
  intermediate_size: 9216,
  num_attention_heads: 8,
  num_key_value_heads: 4,
  head_dim: 256,
  max_position_embeddings: 131_072,
  rms_norm_eps: 1e-6,
  tie_word_embeddings: true,
};

/** The text model's keys. A folder's absent ones have the defaults that transformers gives them. */
export function textSource(whole: ModelSource, defaults: Record<string, unknown>): ModelSource {
  const isGguf = whole.format === 'gguf';
  const own = isGguf ? whole.settings : (whole.settings.object('text_config') ?? whole.settings);
  const settings = isGguf ? own : own.withDefaults({ ...sharedDefaults, ...defaults });
  if ((settings.text('hidden_activation') ?? 'gelu_pytorch_tanh') !== 'gelu_pytorch_tanh') {
    settings.refuse('hidden_activation', 'but only gelu_pytorch_tanh is supported');
  }
  return { ...whole, settings: settings.with({ hidden_act: 'gelu_pytorch_tanh' }) };
}

/** The source as if all its layers were local, which is how `describeDecoder` must see it. */
export function asLocal(source: ModelSource, configRope: object): ModelSource {
  const { settings } = source;
  const keys =
    source.format === 'gguf'
      ? {
          'rope.freq_base': settings.positive('rope.freq_base_swa') ?? 10_000,
          'rope.dimension_count': settings.integer('rope.dimension_count_swa'),
          'rope.scaling.type': 'none',
          'attention.key_length':
            settings.integer('attention.key_length_swa') ?? settings.value('attention.key_length'),
        }
      : { rope_scaling: undefined, rope_parameters: configRope };
  return { ...source, settings: settings.with(keys) };
}

/** One entry of `rope_parameters`. */
export function configRope(settings: Settings, kind: 'full_attention' | 'sliding_attention'): object {
  const all = settings.object('rope_parameters');
  return all?.object(kind) ? (all.value(kind) as object) : {};
}

/** It must be read before the local one, since it takes a GGUF's table of divisors. */
export function globalRope(source: ModelSource, config: object, headSize: number): RopeSpec {
  const settings = source.settings
    .withDefaults({ 'rope.freq_base': 1e6 })
    .with({ rope_scaling: undefined, rope_parameters: config });
  return readRope({ ...source, settings }, { ...readSizes(source), headSize }, { pairing: 'halves' });
}

export function gemmaNames({ format, tensors }: ModelSource): DecoderTraits['names'] {
  return format === 'gguf' ? {} : { ...textModelNames(tensors), ffnNorm: 'pre_feedforward_layernorm' };
}

export function postNorms({ format }: ModelSource, layer: LayerTensors, width: number): Partial<LayerSpec> {
  return {
    mixerPostNorm: layer.normNamed(format === 'gguf' ? 'post_attention_norm' : 'post_attention_layernorm', width),
    ffnPostNorm: layer.normNamed(format === 'gguf' ? 'post_ffw_norm' : 'post_feedforward_layernorm', width),
  };
}

export function withScales(spec: ModelSpec, settings: Settings): ModelSpec {
  const capKey = 'final_logit_softcapping';
  const logitCap = settings.value(capKey) ? settings.positive(capKey) : undefined;
  return { ...spec, embeddingScale: Math.sqrt(spec.embedding.columns), logitCap };
}
