import { describeDecoder } from '../decoder.js';
import type { Family } from '../family.js';
import { chatMl } from './chat-profiles.js';

/** The dense Qwen3 models. */
export const qwen3: Family = {
  architectures: ['qwen3'],
  chatProfiles: [chatMl],
  describe: (source) => describeDecoder(source, { pairing: 'halves', hasHeadNorms: true, mayHaveWindows: true }),
};
