/** The DFlash drafts whose logits are compared with transformers'. */
import { join } from 'node:path';
import { packageRoot } from '../../src/paths.js';
import { randomTokens } from '../numerics/cases.js';
import type { TinyOptions } from '../support/tiny-model.js';

export const expectedPath = join(packageRoot, 'test/fixtures/numerics/dflash.json');
export const prompt = randomTokens('dflash', 59);
/** A bias makes the whole reply this token, so that the text before each block is known beforehand. */
export const replyToken = 77;
export const stride = 11;

export const dflashCases: Record<string, { target: TinyOptions; window?: number; block: number }> = {
  'a whole block': { target: { family: 'qwen3', layers: 3 }, block: 8 },
  'a window, a short block and a target with its own head': { target: { tied: false }, window: 11, block: 5 },
  'a target that norms its embedding and caps its logits': { target: { family: 'muse_glimmer' }, window: 11, block: 4 },
};
