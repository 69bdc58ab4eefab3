/** The prompts on which the tiny Gemma networks are compared with transformers. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { packageRoot } from '../../src/paths.js';
import type { WorkerSettings } from '../../src/settings/types.js';
import { noisy, png } from '../images/pictures.js';
import { expectAgreement, read as readImages, withModel } from '../images/reading.js';
import { type Probe, tinyProbe } from '../numerics/cases.js';
import { errorAgainst, read, tolerances } from '../numerics/engine.js';
import { gemmaTokens } from '../support/tiny-gemma/tokenizer.js';

export const expectedPath = join(packageRoot, 'test/fixtures/gemma/expected.json');
export const expected = () => JSON.parse(readFileSync(expectedPath, 'utf8'));

/** It is four windows long. */
export const probe: Probe = { ...tinyProbe, tokenCount: gemmaTokens.length };
/** The first is shrunk, and the second enlarged. Each has more rows than a window. */
export const illustrated = async () => ['Is ', await png(noisy(310, 170)), ' or ', await png(noisy(23, 61)), ' ripe?'];
/** The fewest that the real processor takes. A GGUF has no key for it. */
export const imageTokens = { maxImageTokens: 70 };

type Settings = Partial<Pick<WorkerSettings, 'device' | 'quantize' | 'tokenizerPath'>>;

export async function expectSameText(
  name: string,
  path: string,
  { device = 'cpu', ...options }: Settings,
  tolerance = tolerances.float,
) {
  const reading = await read(openCheckpoint(path, options), probe, { device });
  expect(errorAgainst(name, reading, expected()[name])).toBeLessThan(tolerance);
}

export async function expectSameSight(name: string, path: string, settings: Settings, tolerance?: number) {
  const reading = await withModel(path, { ...imageTokens, ...settings }, async (model) =>
    readImages(model, await illustrated()),
  );
  expectAgreement(reading, expected()[`${name}, with images`], tolerance);
}
