import { describeDecoder } from '../decoder.js';
import type { Family, ModelSource } from '../family.js';
import type { RopeSpec } from '../spec.js';
import { chatMl, llama3Chat } from './chat-profiles.js';

/** The GGUF converter reorders the rows of each query and key head so that a rotated pair is adjacent. */
export function llamaPairing({ format }: ModelSource): RopeSpec['pairing'] {
  return format === 'gguf' ? 'adjacent' : 'halves';
}

/** Llama 2 and 3, SmolLM2 and their like. */
export const llama: Family = {
  architectures: ['llama'],
  chatProfiles: [llama3Chat, chatMl],
  describe(source) {
    if (source.settings.integer('expert_count', 0)) {
      source.settings.refuse('expert_count', 'so it is a mixture of experts (Mixtral), which is not supported');
    }
    return describeDecoder(source, { pairing: llamaPairing(source) });
  },
};
