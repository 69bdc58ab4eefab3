/** The tiny Gemma networks on the CUDA back end. `npm run test:cuda` runs these. */
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { scratchFolders } from '../checkpoint/scratch.js';
import { expectSameSight, expectSameText, illustrated, imageTokens } from '../gemma/cases.js';
import { bitsOf, withModel } from '../images/reading.js';
import { type TinyGemma, tinyGemmaFolder, tinyGemmaGgufs, tinyGemmas } from '../support/tiny-gemma/index.js';
import { cudaAddon } from './addons.js';

const isFull = Boolean(process.env.REKINDLE_FULL);

describe.skipIf(!cudaAddon)('with CUDA', { timeout: 600_000 }, () => {
  const scratch = scratchFolders();
  beforeAll(() => {
    vi.stubEnv('REKINDLE_ADDON', cudaAddon);
  });
  afterAll(() => {
    vi.unstubAllEnvs();
  });

  // The op cases reach all that the other networks have, and the oracle's test runs the GGUF files.
  describe.each(Object.entries<TinyGemma>(tinyGemmas).slice(0, isFull ? undefined : 1))('%s', (name, model) => {
    const settings = { device: 'cuda', quantize: 'none' } as const;

    test('agrees with transformers', () => expectSameText(name, scratch(tinyGemmaFolder(model)), settings));

    test.skipIf(!isFull || !model.sight)('agrees with transformers on images', () =>
      expectSameSight(name, scratch(tinyGemmaFolder(model)), settings),
    );
  });

  test.skipIf(!isFull).each(['Gemma 4 with shared layers', 'Gemma 4 without a tower'] as const)(
    '%s has the same bits cold and warm, and in small chunks of a batch without graphs',
    async (name) => {
      const path = scratch(tinyGemmaGgufs(tinyGemmas[name]));
      const run = (settings: object, contents: Array<Array<string | Buffer>>) =>
        withModel(path, { device: 'cuda', ...imageTokens, ...settings }, async ({ encode, generate }) => {
          const prompts = await Promise.all(contents.map(encode));
          const all = () => Promise.all(prompts.map((prompt) => generate(prompt, { maxTokens: 4 })));
          return [await all(), await all()].map((runs) => runs.at(-1));
        });
      const content = (await illustrated()).slice(2);
      const runs = [
        ...(await run({}, [content])),
        ...(await run({ chunkTokens: 13, cudaGraph: false }, [['Hi'], content])),
      ];
      expect(runs.map(({ cachedTokens }) => cachedTokens > 60)).toEqual([false, true, false, true]);
      expect(runs.map(bitsOf)).toEqual(runs.map(() => bitsOf(runs[0])));
    },
  );
});
