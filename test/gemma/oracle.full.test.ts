/** Holds the committed expected values to transformers. With REKINDLE_UPDATE=1 it rewrites them. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { scratchFolders } from '../checkpoint/scratch.js';
import { cudaAddon } from '../cuda/addons.js';
import { expectAgreement, gridSizes, STRIDE } from '../images/reading.js';
import { errorAgainst } from '../numerics/engine.js';
import { peerFolder, runOracle } from '../support/peer.js';
import { type TinyGemma, tinyGemmaFolder, tinyGemmas } from '../support/tiny-gemma/index.js';
import { gemmaTokenizerJson } from '../support/tiny-gemma/tokenizer.js';
import { expected, expectedPath, expectSameSight, expectSameText, illustrated, probe } from './cases.js';

const peer = peerFolder('the oracle for Gemma') ?? '';
const scratch = scratchFolders();
const models = Object.entries<TinyGemma>(tinyGemmas).map(([name, model]) => ({
  name,
  ...model,
  folder: scratch(tinyGemmaFolder(model)),
  // The converter refuses a token that has no row, unless it reads a SentencePiece file.
  convertible: scratch({ ...tinyGemmaFolder(model), 'tokenizer.json': gemmaTokenizerJson([]) }),
}));

test.skipIf(!peer)('the expected values are what transformers computes', { timeout: 600_000 }, async () => {
  const ask = async (script: string, order: object) =>
    JSON.parse(await runOracle(peer, script, [], JSON.stringify(order)));
  const content = (await illustrated()).map((part) =>
    typeof part === 'string' ? part : { file: part.toString('base64') },
  );
  const texts = await ask(
    'logits.py',
    models.map(({ name, folder }) => ({ name, folder, hasTower: true, ...probe })),
  );
  const jobs = models
    .filter(({ sight }) => sight)
    .map(({ name, folder }) => ({ name: `${name}, with images`, folder, stride: STRIDE, content }));
  const sights = await ask('images.py', { jobs, sizes: gridSizes });
  const fresh = {
    ...texts,
    ...Object.fromEntries(jobs.map(({ name }) => [name, sights[name]])),
    sizes: sights.gemmaSizes,
  };
  const lines = Object.entries(fresh).map(([name, value]) => `${JSON.stringify(name)}: ${JSON.stringify(value)}`);
  if (process.env.REKINDLE_UPDATE) writeFileSync(expectedPath, `{\n${lines.join(',\n')}\n}\n`);
  for (const { name } of models) expect(errorAgainst(name, expected()[name], fresh[name])).toBeLessThan(2e-4);
  for (const { name } of jobs) expectAgreement(expected()[name], fresh[name], 2e-4);
  expect(expected().sizes).toEqual(fresh.sizes);
});

describe.skipIf(!peer)("the files of llama.cpp's converter", () => {
  const converted = Object.fromEntries(models.map(({ name }) => [name, scratch()]));

  beforeAll(async () => {
    const jobs = models.flatMap(({ name, convertible: folder, sight }) => [
      [folder, '--outfile', join(converted[name], 'model.gguf')],
      ...(sight ? [[folder, '--mmproj', '--outfile', join(converted[name], 'mmproj-model.gguf')]] : []),
    ]);
    await runOracle(peer, 'convert.py', [join(peer, 'source')], JSON.stringify(jobs));
  }, 600_000);

  describe.each(models)('$name', ({ name, folder, sight, type }) => {
    test.for(['cpu', 'cuda'] as const)(
      'agrees with transformers on the %s',
      { timeout: 600_000 },
      async (device, { skip }) => {
        if (device === 'cuda' && !cudaAddon) skip('REKINDLE_CUDA_ADDON is not set');
        if (device === 'cuda') vi.stubEnv('REKINDLE_ADDON', cudaAddon);
        onTestFinished(() => void vi.unstubAllEnvs());
        // Without a SentencePiece file, the converter takes Gemma 3's tokenizer for a byte-level one.
        const settings = { device, tokenizerPath: type === 'gemma3' ? folder : undefined };
        await expectSameText(name, converted[name], settings);
        if (sight) await expectSameSight(name, converted[name], settings);
      },
    );

    test.skipIf(type === 'gemma3')('has the control tokens and the stop tokens of its folder', () => {
      const [fromGguf, fromFolder] = [converted[name], folder].map((path) => {
        const { tokenizerJson, stopTokenIds } = openCheckpoint(path);
        const markup = JSON.parse(tokenizerJson).added_tokens.filter(({ content }) => content.includes('|'));
        return [stopTokenIds, markup.map(({ id, special }) => [id, special])];
      });
      expect(fromGguf).toEqual(fromFolder);
    });
  });
});
