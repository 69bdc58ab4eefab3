import { requireWindows, withPeriod } from '../blocks/windows.js';
import { describeDecoder } from '../decoder.js';
import type { Family, ModelSource } from '../family.js';
import type { Settings } from '../settings.js';
import { readSizes } from '../sizes.js';
import { gemma3Vision } from '../vision/gemma3.js';
import {
  asLocal,
  configRope,
  gemmaNames,
  gemmaSampling,
  globalRope,
  postNorms,
  textSource,
  usualPeriod,
  withScales,
} from './gemma.js';
import { gemma3OllamaMends } from './gemma-ollama.js';

const defaults = { num_hidden_layers: 26, sliding_window: 4096 };
/** A GGUF has no key for the scale of the scores. The 27B, which has this many layers, is the one with its own. */
const layersOf27B = 62;

function scoreScale(source: ModelSource): number {
  const { layers, width, heads, headSize } = readSizes(source);
  if (source.format === 'gguf') return (layers === layersOf27B ? width / heads : headSize) ** -0.5;
  return (source.settings.positive('query_pre_attn_scalar') ?? 256) ** -0.5;
}

function refuseOtherAttention(settings: Settings): void {
  for (const key of ['attn_logit_softcapping', 'use_bidirectional_attention']) {
    if (settings.value(key)) settings.refuse(key, 'which is not supported');
  }
}

/** The text model of Google's Gemma 3. */
export const gemma3: Family = {
  architectures: ['gemma3', 'gemma3_text'],
  chatProfiles: [{ marker: '<end_of_turn>', stopTokens: ['<eos>', '<end_of_turn>'], completesFolders: true }],
  tokenMends: {
    control: ['turn', 'image'].flatMap((name) => [`<start_of_${name}>`, `<end_of_${name}>`]),
    // The 270M and the 1B have this token in their tokenizer, and no row for it.
    omitted: ['<image_soft_token>'],
  },
  ollamaMends: gemma3OllamaMends,
  samplingAdvice: gemmaSampling,
  describe(whole) {
    const source = textSource(whole, defaults);
    const { format, settings, tensors } = source;
    refuseOtherAttention(settings);
    tensors.ignore(gemma3Vision.tensorNames);
    const { width, layers, headSize } = readSizes(source);
    const hasWindow = format !== 'gguf' || settings.value('attention.sliding_window') !== undefined;
    const period = withPeriod(settings.integer('sliding_window_pattern') ?? usualPeriod);
    const windows = hasWindow ? requireWindows(source, layers, period) : [];
    const scaling = settings.object('rope_scaling') && (settings.value('rope_scaling') as object);
    const full = { rope_theta: settings.positive('rope_theta') ?? 1e6, ...configRope(settings, 'full_attention') };
    const rope = globalRope(source, { ...full, ...scaling }, headSize);
    const localTheta = settings.positive('rope_local_base_freq') ?? 1e4;
    const local = asLocal(source, { rope_theta: localTheta, ...configRope(settings, 'sliding_attention') });
    const spec = describeDecoder(local, {
      pairing: 'halves',
      hasHeadNorms: true,
      hasCentredGains: format !== 'gguf',
      names: gemmaNames(source),
      attention: ({ index }) => ({
        scale: scoreScale(source),
        wholeImages: true,
        ...(windows[index] === undefined ? { rope } : { window: windows[index] }),
      }),
      layer: (layer) => postNorms(source, layer, width),
    });
    return withScales(spec, settings);
  },
};
