import { describeDecoder } from '../decoder.js';
import type { Family } from '../family.js';
import { chatMl } from './chat-profiles.js';

/** Qwen2 and Qwen2.5. */
export const qwen2: Family = {
  architectures: ['qwen2'],
  chatProfiles: [chatMl],
  describe: (source) => describeDecoder(source, { pairing: 'halves', needsQkvBias: true, mayHaveWindows: true }),
};
