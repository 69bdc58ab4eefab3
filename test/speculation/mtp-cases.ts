/** The MTP heads whose logits are compared with those of test/oracles/mtp.py. */
import { join } from 'node:path';
import { packageRoot } from '../../src/paths.js';
import type { TinyOptions } from '../support/tiny-model.js';

export const mtpPath = join(packageRoot, 'test/fixtures/numerics/mtp.json');
export const mtpDraftLength = 3;

/** Every expert is in use, so that rounding cannot swap two. */
export const mtpCases: Record<string, TinyOptions> = {
  dense: { family: 'qwen3_5', mtp: true },
  experts: { family: 'qwen3_5_moe', mtp: true, fusedExperts: true, experts: 3 },
};
