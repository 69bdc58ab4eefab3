/** Holds the committed expected values to transformers. With REKINDLE_UPDATE=1 it rewrites them. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { scratchFolders } from '../checkpoint/scratch.js';
import { peerFolder, runOracle } from '../support/peer.js';
import { realModel } from '../support/real-model.js';
import { tinyVisionFolder } from '../support/tiny-vision.js';
import { noisy, png } from './pictures.js';
import {
  type Content,
  cases,
  expectAgreement,
  expected,
  expectedPath,
  gridSizes,
  inputsOf,
  read,
  STRIDE,
  withModel,
} from './reading.js';

const peer = peerFolder('the oracle for images') ?? '';
const real = peer && (await realModel('HuggingFaceTB/SmolVLM-256M-Instruct'));
const scratch = scratchFolders();

const jobOf = (name: string, folder: string, content: Content) => ({
  name,
  folder,
  stride: STRIDE,
  content: content.map((part) => (typeof part === 'string' ? part : { file: part.toString('base64') })),
});
const ask = async (jobs: object[]) =>
  JSON.parse(await runOracle(peer, 'images.py', [], JSON.stringify({ jobs, sizes: gridSizes })));

describe.skipIf(!peer)('tiny models', () => {
  test('the expected values are what transformers computes', async () => {
    const jobs = [];
    for (const [name, { kind, content }] of Object.entries(cases)) {
      jobs.push(jobOf(name, scratch(tinyVisionFolder(kind)), await content()));
    }
    const fresh = await ask(jobs);
    const lines = Object.entries(fresh).map(([name, value]) => `${JSON.stringify(name)}: ${JSON.stringify(value)}`);
    if (process.env.REKINDLE_UPDATE) writeFileSync(expectedPath, `{\n${lines.join(',\n')}\n}\n`);
    expect(expected()).toMatchObject({ grids: fresh.grids, qwenSizes: fresh.qwenSizes });
    for (const name of Object.keys(cases)) expectAgreement(expected()[name], fresh[name], 2e-4);
  });

  test("the model and projector files of llama.cpp's converter agree with them", async () => {
    const converted = { smolvlm: scratch(), muse: scratch(), qwen: scratch() };
    const jobs = (['smolvlm', 'muse', 'qwen'] as const).flatMap((kind) => {
      const folder = scratch(tinyVisionFolder(kind));
      return [
        [folder, '--outfile', join(converted[kind], 'model.gguf')],
        [folder, '--mmproj', '--outfile', join(converted[kind], 'mmproj-model.gguf')],
      ];
    });
    await runOracle(peer, 'convert.py', [join(peer, 'source')], JSON.stringify(jobs));
    for (const [name, { kind, content }] of Object.entries(cases)) {
      await withModel(converted[kind], {}, async (model) => {
        expectAgreement(await read(model, await content()), expected()[name]);
      });
    }
  });
});

test.skipIf(!real)('the real SmolVLM agrees with transformers', async () => {
  const contents = {
    wide: [await png(noisy(640, 480)), 'What is this?'],
    tall: ['Look: ', await png(noisy(701, 2300)), '\n'],
  };
  const wanted = await ask([
    ...Object.entries(contents).map(([name, content]) => ({ ...jobOf(name, real, content), inputsOnly: true })),
    { ...jobOf('one tile', real, contents.wide), edge: 512 },
  ]);
  await withModel(real, {}, async ({ encode }) => {
    for (const [name, content] of Object.entries(contents)) {
      expect(await inputsOf(await encode(content))).toEqual(wanted[name]);
    }
  });
  await withModel(real, { quantize: 'none', maxImageTokens: 64 }, async (model) => {
    expectAgreement(await read(model, contents.wide), wanted['one tile']);
  });
});
