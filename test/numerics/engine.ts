/** Drives the addon directly, and compares what it computes with the expected values. */
import { readFileSync } from 'node:fs';
import { expect, vi } from 'vitest';
import { type Checkpoint, openCheckpoint } from '../../src/checkpoint/open.js';
import {
  type EngineOptions,
  type EngineRequest,
  type EngineToken,
  type FinishEvent,
  loadAddon,
} from '../../src/worker/addon.js';
import { expectedPath, type Probe, type Reading } from './cases.js';

export interface Run extends FinishEvent {
  tokens: EngineToken[];
}

export type Generate = (prompt: number[], request?: Partial<EngineRequest>) => Promise<Run>;

export async function withEngine<T>(
  { spec, tokenCount }: Checkpoint,
  options: Partial<EngineOptions>,
  use: (generate: Generate) => Promise<T>,
) {
  const runs: Array<{ tokens: EngineToken[]; resolve(run: Run): void; reject(error: Error): void }> = [];
  const settings: EngineOptions = {
    device: 'cpu',
    tokenCount,
    threads: 1,
    maxContext: 256,
    kvBytes: 64 << 20,
    ...options,
  };
  const engine = await loadAddon().loadEngine(spec, settings, (events) => {
    for (const event of events) {
      if (event.kind === 'tokens') runs[event.id].tokens.push(...event.tokens);
      if (event.kind !== 'finish') continue;
      const { tokens, resolve, reject } = runs[event.id];
      if (event.finish === 'failed') reject(new Error(event.error));
      else resolve({ ...event, tokens });
    }
  });
  const generate: Generate = (prompt, request) =>
    new Promise((resolve, reject) => {
      const id = runs.push({ tokens: [], resolve, reject }) - 1;
      engine.submit({ id, prompt: Uint32Array.from(prompt), maxTokens: 1, returnLogits: true, ...request });
    });
  try {
    return await use(generate);
  } finally {
    engine.close();
  }
}

export function read(
  checkpoint: Checkpoint,
  { tokens, tokenCount, lengths, stride }: Probe,
  options: Partial<EngineOptions> = {},
): Promise<Reading> {
  return withEngine(checkpoint, options, async (generate) => {
    const logits = [];
    for (const length of lengths) {
      const [token] = (await generate(tokens.slice(0, length))).tokens;
      logits.push([...(token.logits ?? [])].filter((_, id) => id < tokenCount && id % stride === 0));
    }
    const scored = await generate(tokens, { maxTokens: 0, scorePrompt: true, topLogprobs: 0, returnLogits: false });
    return { logits, logprobs: scored.tokens.map(({ logprob }) => logprob ?? Number.NaN) };
  });
}

/** With the plain kernels, which multiply dequantised weights by inputs that are not rounded. */
export async function readUnrounded(checkpoint: Checkpoint, probe: Probe) {
  vi.stubEnv('REKINDLE_CPU', 'portable');
  try {
    return await read(checkpoint, probe);
  } finally {
    vi.unstubAllEnvs();
  }
}

/** In the file's own precision. Quantised experts take the plain kernels, since rounded inputs would swap some. */
export function readExactly(path: string, probe: Probe) {
  const checkpoint = openCheckpoint(path, path.endsWith('.gguf') ? {} : { quantize: 'none' });
  return (checkpoint.weights.includes('MXFP4') ? readUnrounded : read)(checkpoint, probe);
}

function rootMeanSquare(values: number[]) {
  return Math.sqrt(values.reduce((sum, value) => sum + value * value, 0) / values.length);
}

/** Each row's root-mean-square error, as a share of the deviation of the expected logits. */
function errorsAgainst(
  name: string,
  actual: Reading,
  expected: Reading = JSON.parse(readFileSync(expectedPath, 'utf8'))[name],
) {
  const [actualRows, expectedRows] = [actual, expected].map(({ logits, logprobs }) => [...logits, logprobs]);
  expect(actualRows.map((row) => row.length)).toEqual(expectedRows.map((row) => row.length));
  const deviation = rootMeanSquare(
    expected.logits.flatMap((row) => {
      const mean = row.reduce((a, b) => a + b) / row.length;
      return row.map((value) => value - mean);
    }),
  );
  const errors = expectedRows.map(
    (row, index) => rootMeanSquare(row.map((value, at) => value - actualRows[index][at])) / deviation,
  );
  if (process.env.REKINDLE_SHOW_ERRORS) console.log(name, Math.max(...errors).toPrecision(2));
  return errors;
}

/** The worst row's error. */
export const errorAgainst = (name: string, actual: Reading, expected?: Reading) =>
  Math.max(...errorsAgainst(name, actual, expected));

/**
 * A real model's 30 layers amplify rounding by chance. With every set of kernels the error is 0.07 on average, but
 * passes 0.1 at one position in seven and reaches 0.24, so the worst row gets a limit of its own.
 */
export function expectRoundedRealModel(name: string, actual: Reading) {
  const errors = errorsAgainst(name, actual);
  expect(errors.reduce((a, b) => a + b) / errors.length).toBeLessThan(tolerances.roundedWeights);
  expect(Math.max(...errors)).toBeLessThan(3 * tolerances.roundedWeights);
}

export const tolerances = {
  /** Keys and values are kept in 16 bits, which is an error of 2^-11 in each. */
  float: 0.003,
  /**
   * Rounding a block of inputs to 8 bits adds (peak / rms) / (127 √12). That is 0.7% for normal values, and up to 3.5%
   * for 256 heavy-tailed ones after the gate. One layer and the head make five such steps, and attention amplifies one.
   */
  roundedInputs: 0.06,
  /** The same over several layers, whose weights are rounded to 8 bits too. */
  roundedWeights: 0.1,
};
