/** DFlash2, DSpark and the assistant on the CUDA back end. The oracle's test runs every case there, from GGUF. */
import { describe, expect, test } from 'vitest';
import { scratchFolders } from '../checkpoint/scratch.js';
import { tolerances } from '../numerics/engine.js';
import { assistantCases, assistantPath, blockCases, blockPath } from '../speculation/chain-cases.js';
import { errorOfDrafts } from '../speculation/chains.js';
import { tinyDraftFiles } from '../support/tiny-draft.js';
import { tinyAssistantFolder } from '../support/tiny-gemma/assistant.js';
import { tinyGemmaFolder } from '../support/tiny-gemma/index.js';
import { tinyModel } from '../support/tiny-model.js';
import { cudaAddon } from './addons.js';

// Each takes the emulator several seconds, and the op cases reach every kernel that they use.
describe.skipIf(!cudaAddon || !process.env.REKINDLE_FULL)('with CUDA', { timeout: 600_000 }, () => {
  const scratch = scratchFolders();

  test.each(['DFlash2', 'DSpark'])("%s agrees with its publisher's code", async (name) => {
    const draft = scratch(tinyDraftFiles(blockCases[name]));
    expect(await errorOfDrafts(blockPath, name, tinyModel(), draft, 'cuda')).toBeLessThan(tolerances.float);
  });

  test('an assistant agrees with transformers', async () => {
    const [[name, model]] = Object.entries(assistantCases);
    const [target, draft] = [scratch(tinyGemmaFolder(model)), scratch(tinyAssistantFolder(model))];
    expect(await errorOfDrafts(assistantPath, name, target, draft, 'cuda')).toBeLessThan(tolerances.float);
  });
});
