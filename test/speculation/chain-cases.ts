/** Drafts that pick each token by the one before, whose picks are compared with those of their publishers' code. */
import { join } from 'node:path';
import { packageRoot } from '../../src/paths.js';
import type { TinyDraftOptions } from '../support/tiny-draft.js';
import type { TinyGemma } from '../support/tiny-gemma/index.js';

export const blockPath = join(packageRoot, 'test/fixtures/numerics/block-drafts.json');
export const assistantPath = join(packageRoot, 'test/fixtures/numerics/assistant.json');
/** The greedy reply has this many tokens before each draft that is compared. */
export const replyLengths = [1, 9];

export const blockCases: Record<string, TinyDraftOptions> = {
  DFlash2: { design: 'dflash2', layout: 'z-lab', window: 11, causal: false },
  'DFlash2 whose sliding layer is causal': { design: 'dflash2', layout: 'z-lab', window: 11 },
  DSpark: { design: 'dspark', layout: 'deepspec' },
  'DSpark with a smaller head': { design: 'small dspark', layout: 'speculators' },
};

/** The targets. */
export const assistantCases: Record<string, TinyGemma> = {
  'shared layers and per-layer inputs': { type: 'gemma4', layers: 'llglg', sharedLayers: 2, inputWidth: 32 },
  'keys as values': { type: 'gemma4_unified', layers: 'lglg', keysAsValues: true },
};
