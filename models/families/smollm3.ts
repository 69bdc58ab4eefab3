import { describeDecoder } from '../decoder.js';
import type { Family } from '../family.js';
import { readSizes } from '../sizes.js';
import { chatMl } from './chat-profiles.js';
import { llamaPairing } from './llama.js';

/** A GGUF has no key for it. */
const defaultInterval = 4;

/** Llama, but every fourth layer has no position encoding. */
export const smolLm3: Family = {
  architectures: ['smollm3'],
  chatProfiles: [chatMl],
  // The model card advises these.
  samplingAdvice: { temperature: 0.6, topP: 0.95 },
  describe(source) {
    const { settings } = source;
    if (settings.flag('use_sliding_window'))
      settings.refuse('use_sliding_window', 'which this family does not support');
    const { layers } = readSizes(source);
    const interval = settings.integer('no_rope_layer_interval') ?? defaultInterval;
    // Despite its name, the list has a 1 for each layer that rotates.
    const rotates = settings.numbers('no_rope_layers');
    if (rotates && rotates.length < layers) settings.refuse('no_rope_layers', `but there are ${layers} layers`);
    // Unlike in Llama, transformers ties the head unless the config says otherwise.
    const withDefaults = settings.with({ tie_word_embeddings: settings.flag('tie_word_embeddings') ?? true });
    return describeDecoder(
      { ...source, settings: withDefaults },
      {
        pairing: llamaPairing(source),
        attention: ({ index }) => ((rotates?.[index] ?? (index + 1) % interval) ? {} : { rope: undefined }),
      },
    );
  },
};
