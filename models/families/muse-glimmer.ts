import { requireWindows, withPeriod } from '../blocks/windows.js';
import { describeDecoder } from '../decoder.js';
import type { Family, ModelSource } from '../family.js';
import type { Settings } from '../settings.js';
import { readSizes } from '../sizes.js';
import type { ModelSpec, Norm } from '../spec.js';

const period = 4;
const postNormEpsilon = 1e-8;

function readCap(settings: Settings): number | undefined {
  const key = 'final_logit_softcapping';
  return settings.value(key) === 0 ? 0 : settings.positive(key);
}

/** The converter adds 1 to the layers' gains, puts rotated pairs side by side, and writes out the heads' gains. */
function fromGguf(source: ModelSource): ModelSpec {
  const { tensors } = source;
  // Only the sliding layers rotate.
  const base = source.settings.positive('rope.freq_base_swa') ?? source.settings.positive('rope.freq_base');
  const settings = source.settings.with({ 'rope.freq_base': base });
  const { width, layers } = readSizes(source);
  const windows = requireWindows(source, layers, withPeriod(period));
  const gateName = tensors.has('blk.0.attn_output_gate.weight') ? 'attn_output_gate' : 'attn_gate';
  const spec = describeDecoder(
    { ...source, settings },
    {
      pairing: 'adjacent',
      hasHeadNorms: true,
      attention: ({ index, prefix }, { rope, query }) => ({
        window: windows[index],
        rope: windows[index] === undefined ? undefined : rope,
        gate: tensors.linear(prefix + gateName, width, query.weight.rows),
      }),
    },
  );
  return {
    ...spec,
    layers: spec.layers.map((layer, index) => ({
      ...layer,
      mixerPostNorm: tensors.norm(`blk.${index}.post_attention_norm`, width, postNormEpsilon),
      ffnPostNorm: tensors.norm(`blk.${index}.post_ffw_norm`, width, postNormEpsilon),
    })),
    logitScale: settings.positive('logit_scale') ?? settings.missing('logit_scale'),
    logitCap: readCap(settings),
  };
}

/** Which layers rotate, if the config says. */
function readRotations(settings: Settings, layers: number): boolean[] | undefined {
  const bases = settings.numbers('layer_rope_theta');
  const base = settings.object('rope_parameters')?.positive('rope_theta') ?? settings.positive('rope_theta') ?? 10_000;
  if (bases && (bases.length !== layers || bases.some((own) => own !== 0 && own !== base))) {
    settings.refuse('layer_rope_theta', `but needs 0 or ${base} for each of ${layers} layers`);
  }
  return bases?.map((own) => own !== 0);
}

function plusOne({ weight, epsilon }: Norm): Norm {
  return { weight: typeof weight === 'number' ? weight + 1 : { ...weight, plus: 1 }, epsilon };
}

/** An absent key has the default that transformers gives it. */
function fromFolder(whole: ModelSource): ModelSpec {
  const { tensors } = whole;
  const settings = whole.settings.object('text_config') ?? whole.settings.missing('text_config');
  if ((settings.text('hidden_activation') ?? 'silu') !== 'silu') {
    settings.refuse('hidden_activation', 'but only silu is supported');
  }
  const source = { ...whole, settings };
  const start = 'model.language_model.';
  const { width, layers, normEpsilon: epsilon } = readSizes(source);
  const isLocal = (layer: number): boolean => (layers - 1 - layer) % period !== 0;
  const windows = requireWindows(source, layers, isLocal);
  const rotations = readRotations(settings, layers);
  const spec = describeDecoder(source, {
    pairing: 'halves',
    names: {
      embedding: `${start}embed_tokens`,
      finalNorm: `${start}norm`,
      layers: `${start}layers`,
      ffnNorm: 'pre_feedforward_layernorm',
    },
    attention: ({ index, prefix }, { rope, query }) => ({
      window: windows[index],
      rope: (rotations?.[index] ?? isLocal(index)) ? rope : undefined,
      queryNorm: { weight: settings.positive('qk_scale_factor') ?? 3.87, epsilon },
      keyNorm: { weight: 1, epsilon },
      gate: tensors.linear(`${prefix}self_attn.gate_proj`, width, query.weight.rows),
    }),
  });
  const postNorm = (layer: number, name: string): Norm =>
    plusOne(
      tensors.norm(`${start}layers.${layer}.${name}`, width, settings.positive('post_norm_eps') ?? postNormEpsilon),
    );
  tensors.ignore(/^model\.vision_(tower|adapter|projection)\./);
  return {
    ...spec,
    layers: spec.layers.map((layer, index) => ({
      ...layer,
      mixerNorm: plusOne(layer.mixerNorm),
      mixerPostNorm: postNorm(index, 'post_attention_layernorm'),
      ffnNorm: plusOne(layer.ffnNorm),
      ffnPostNorm: postNorm(index, 'post_feedforward_layernorm'),
    })),
    logitScale: settings.positive('output_multiplier') ?? 1 / Math.sqrt(26),
    logitCap: readCap(settings) ?? 20,
  };
}

/** The text model of Meta's Muse Glimmer. */
export const museGlimmer: Family = {
  architectures: ['muse_glimmer', 'muse-glimmer'],
  chatProfiles: [{ marker: '<|eot|>', stopTokens: ['<|eot|>', '<|end_of_text|>'], neverStop: ['<|eom|>'] }],
  samplingAdvice: { temperature: 1, topP: 0.95, topK: 64 },
  describe(source) {
    const spec = source.format === 'gguf' ? fromGguf(source) : fromFolder(source);
    return { ...spec, embeddingNorm: { weight: 1, epsilon: spec.finalNorm.epsilon } };
  },
};
