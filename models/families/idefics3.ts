import { describeDecoder } from '../decoder.js';
import type { Family } from '../family.js';
import { idefics3Vision } from '../vision/idefics3.js';

const start = 'model.text_model.';

/** The text model in a SmolVLM folder. Its GGUF file is a plain `llama`. */
export const idefics3: Family = {
  architectures: ['idefics3'],
  chatProfiles: [],
  describe(whole) {
    const settings = whole.settings.object('text_config') ?? whole.settings.missing('text_config');
    if ((settings.text('model_type') ?? 'llama') !== 'llama')
      settings.refuse('model_type', 'but only llama is supported');
    whole.tensors.ignore(idefics3Vision.tensorNames);
    const names = { embedding: `${start}embed_tokens`, finalNorm: `${start}norm`, layers: `${start}layers` };
    return describeDecoder({ ...whole, settings }, { pairing: 'halves', names });
  },
};
