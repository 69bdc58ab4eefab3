import { describeDecoder } from '../decoder.js';
import type { Family } from '../family.js';
import { chatMl } from './chat-profiles.js';

/** The dense Qwen3 models. */
export const qwen3: Family = {
  architectures: ['qwen3'],
  chatProfiles: [chatMl],
  // The model cards advise these for thinking, which is on by default.
  samplingAdvice: { temperature: 0.6, topP: 0.95, topK: 20 },
  describe: (source) => describeDecoder(source, { pairing: 'halves', hasHeadNorms: true, mayHaveWindows: true }),
};
