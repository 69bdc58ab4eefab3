/** Compares a drafter's tokens, confidences and logits with those that an oracle has recorded. */
import { readFileSync } from 'node:fs';
import { expect, onTestFinished, vi } from 'vitest';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import type { EngineOptions } from '../../src/worker/addon.js';
import { type DraftSettings, planDrafting } from '../../src/worker/drafting.js';
import { cudaAddon } from '../cuda/addons.js';
import { type Generate, withEngine } from '../numerics/engine.js';
import { replyLengths } from './chain-cases.js';
import { prompt, stride } from './dflash-cases.js';

export function withDrafter<T>(
  modelPath: string,
  flags: Partial<DraftSettings>,
  options: Partial<EngineOptions>,
  use: (generate: Generate) => Promise<T>,
) {
  const checkpoint = openCheckpoint(modelPath, modelPath.endsWith('.gguf') ? {} : { quantize: 'none' });
  const { draft } = planDrafting({ modelPath, quantize: 'none', speculate: true, ...flags }, checkpoint);
  if (options.device === 'cuda') {
    vi.stubEnv('REKINDLE_ADDON', cudaAddon);
    onTestFinished(() => void vi.unstubAllEnvs());
  }
  return withEngine(checkpoint, { draft, ...options }, use);
}

/** The tokens must be equal. Returns the worst error of a confidence, or of a row as a share of the size of its logits. */
export async function errorOfDrafts(
  fixture: string,
  name: string,
  modelPath: string,
  draftPath: string,
  device = 'cpu',
) {
  const expected: number[][] = JSON.parse(readFileSync(fixture, 'utf8'))[name];
  const draftLength = expected.length / replyLengths.length;
  const { draftLogits } = await withDrafter(modelPath, { draftPath }, { device, draftLength }, (generate) =>
    generate(prompt, { maxTokens: Math.max(...replyLengths) + draftLength + 1, sampling: { temperature: 0 } }),
  );
  const rows = draftLogits.filter(({ position }) => replyLengths.includes(position - prompt.length));
  expect(rows.map(({ token }) => token)).toEqual(expected.map(([token]) => token));
  const errors = expected.flatMap(([_token, confidence, ...logits], at) => [
    Math.abs(rows[at].confidence - confidence),
    Math.hypot(...logits.map((value, id) => value - rows[at].logits[id * stride])) / Math.hypot(...logits),
  ]);
  if (process.env.REKINDLE_SHOW_ERRORS) console.log(name, device, Math.max(...errors).toPrecision(2));
  return Math.max(...errors);
}
