/** The vision towers on the CUDA back end. `npm run test:cuda` runs these. */
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { scratchFolders } from '../checkpoint/scratch.js';
import { bitsOf, cases, expectAgreement, expected, read, withModel } from '../images/reading.js';
import { tinyVisionFolder, tinyVisionGgufs } from '../support/tiny-vision.js';
import { cudaAddon } from './addons.js';

describe.skipIf(!cudaAddon)('with CUDA', () => {
  const scratch = scratchFolders();
  const onGpu = { device: 'cuda', maxImageTokens: 160 } as const;
  beforeAll(() => {
    vi.stubEnv('REKINDLE_ADDON', cudaAddon);
  });
  afterAll(() => {
    vi.unstubAllEnvs();
  });

  describe.each([
    'smolvlm, enlarged into tiles',
    'muse, windows with ragged edges',
    'qwen, a wide image and a tall one that is enlarged',
  ] as const)('%s', (name) => {
    const { kind, content } = cases[name];

    test('agrees with transformers, from a folder', () =>
      withModel(scratch(tinyVisionFolder(kind)), { ...onGpu, quantize: 'none' }, async (model) => {
        expectAgreement(await read(model, await content()), expected()[name]);
      }));

    test('agrees with transformers from GGUF, and has the same bits warm', () =>
      withModel(scratch(tinyVisionGgufs(kind)), onGpu, async (model) => {
        expectAgreement(await read(model, await content()), expected()[name]);
        const prompt = await model.encode(['Again: ', ...(await content())]);
        const [cold, warm] = [
          await model.generate(prompt, { maxTokens: 3 }),
          await model.generate(prompt, { maxTokens: 3 }),
        ];
        expect([warm.cachedTokens, bitsOf(warm)]).toEqual([prompt.ids.length - 1, bitsOf(cold)]);
        expect(model.engine.stats().encodedPictures).toBe(prompt.pictures.length);
      }));
  });
});
