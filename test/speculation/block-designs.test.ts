/** DFlash2 and DSpark. */
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { scratchFolders } from '../checkpoint/scratch.js';
import { randomTokens } from '../numerics/cases.js';
import { type Run, tolerances } from '../numerics/engine.js';
import { tinyDraft, tinyDraftFiles, tinyDraftGguf } from '../support/tiny-draft.js';
import { tinyModel, tinyTokens } from '../support/tiny-model.js';
import { blockCases, blockPath } from './chain-cases.js';
import { errorOfDrafts, withDrafter } from './chains.js';

const scratch = scratchFolders();

describe.each(Object.entries(blockCases))('%s', (name, options) => {
  const folder = () => scratch(tinyDraftFiles(options));

  test("in a folder agrees with its publisher's code", async () => {
    expect(await errorOfDrafts(blockPath, name, tinyModel(), folder())).toBeLessThan(tolerances.float);
  });

  test("in a GGUF agrees with its publisher's code", async () => {
    const draft = join(scratch(tinyDraftFiles({ ...options, layout: 'gguf' })), tinyDraftGguf);
    expect(await errorOfDrafts(blockPath, name, tinyModel({ format: 'gguf' }), draft)).toBeLessThan(tolerances.float);
  });

  test('drafts alike alone and in a batch, and changes no logit', async () => {
    const requests = [5, 40, 70].map((length) => ({
      prompt: randomTokens(`batch ${length}`, length),
      // The drafts of one pass differ in length.
      settings: { maxTokens: 4 + length / 5, sampling: { temperature: 1, seed: 3n } },
    }));
    const flags = { draftPath: folder(), dflashDraftArgmax: false };
    const run = (speculate: boolean, isBatch: boolean) =>
      withDrafter(tinyModel(), flags, { draftLength: 8 }, async (generate) => {
        const runs: Array<Promise<Run>> = [];
        for (const { prompt, settings } of requests) {
          runs.push(generate(prompt, { ...settings, speculate }));
          if (!isBatch) await runs.at(-1);
        }
        return Promise.all(runs);
      });
    const [plain, alone, batched] = [await run(false, false), await run(true, false), await run(true, true)];
    for (const runs of [alone, batched])
      expect(runs.map(({ tokens }) => tokens)).toEqual(plain.map(({ tokens }) => tokens));
    expect(batched.map(({ draftLogits }) => draftLogits)).toEqual(alone.map(({ draftLogits }) => draftLogits));
    expect(alone.every(({ draftLogits }) => draftLogits.length > 0)).toBe(true);
  });
});

// At this temperature the noise alone decides. So the target's token is also the selector's, if it is a candidate.
test("DFlash2 samples its candidates with the target's noise", async () => {
  const flags = { draftPath: scratch(tinyDraftFiles(blockCases.DFlash2)), dflashDraftArgmax: false };
  const { tokens, draftLogits } = await withDrafter(tinyModel(), flags, { draftLength: 1 }, (generate) =>
    generate([1], { maxTokens: 250, sampling: { temperature: 1e6, seed: 1n } }),
  );
  const withChance = draftLogits.filter(({ position, logits }) => {
    const wanted = logits[tokens[position - 1].id];
    return logits.subarray(0, tinyTokens.length).filter((logit) => logit > wanted).length < tinyDraft.candidates;
  });
  expect(withChance.length).toBeGreaterThan(2);
  expect(withChance.map(({ token }) => token)).toEqual(withChance.map(({ position }) => tokens[position - 1].id));
});
