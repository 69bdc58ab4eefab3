import { beforeAll, describe, expect, it } from 'vitest';
import type { Segment } from '../../proto/generated/worker.js';
import { tinyModel } from '../support/tiny-model.js';
import { promptOf, tokenIds } from './segments.js';
import { type SpawnedWorker, startWorker } from './spawned-worker.js';

/** The one generated token never enters the cache, so the prompt alone is left there. */
async function read(worker: SpawnedWorker, segments: Segment[], sessionId = '') {
  const { closing } = await worker.generate({ prompt: promptOf(...segments), maxTokens: 1, sessionId });
  const { reuse, cachedTokens = 0, promptTokens = 0 } = closing ?? {};
  return { ...reuse, reused: cachedTokens, prefilled: promptTokens - cachedTokens };
}

describe('with full attention', () => {
  let worker: SpawnedWorker;
  // Each case starts with a token of its own, so it finds nothing of the others.
  let first = 10;

  beforeAll(async () => {
    worker = await startWorker(tinyModel());
  });

  it.each([
    [[8, 6, 2, 9], { reason: 'exact_prefix', reused: 3, prefilled: 2 }],
    [[8, 6], { reason: 'equal', reused: 2, prefilled: 1 }],
    [[5, 6, 2], { reason: 'mismatch', position: 1, reused: 1, prefilled: 3 }],
  ])('x 8 6 and then x %j gives %j', async (rest, expected) => {
    first++;
    expect(await read(worker, [tokenIds([first, 8, 6])])).toEqual({ reason: 'new', reused: 0, prefilled: 3 });
    expect(await read(worker, [tokenIds([first, ...rest])])).toEqual(expected);
  });

  it.each([
    [[9, 2, 3], 3, 1],
    [[1, 2, 9], 5, 1],
    [[1, 2, 3], 6, 2],
  ])('names the message of a mismatch: %j', async (second, position, messageIndex) => {
    const system = tokenIds([++first, 1, 1], 0);
    await read(worker, [system, tokenIds([1, 2, 3], 1), tokenIds([4, 5], 2)]);
    const edited = await read(worker, [system, tokenIds(second, 1), tokenIds([9, 5], 2)]);
    expect(edited).toMatchObject({ reason: 'mismatch', position, messageIndex });
  });

  it('reuses generated ids that are sent back', async () => {
    const question = tokenIds([++first, 2, 3]);
    const { closing } = await worker.generate({ prompt: promptOf(question), maxTokens: 10, ignoreEos: true });
    const next = await read(worker, [question, tokenIds(closing?.generatedIds ?? []), tokenIds([7, 7])]);
    expect(next).toEqual({ reason: 'exact_prefix', reused: 12, prefilled: 3 });
  });

  it('finds nothing of a forgotten session', async () => {
    const segments = [tokenIds([++first, 2, 3])];
    await read(worker, segments, 'mine');
    expect((await worker.stats()).sessions).toBe(1);
    await worker.forgetSession('unknown');
    await worker.forgetSession('mine');
    expect(await read(worker, segments)).toMatchObject({ reason: 'new', reused: 0 });
    expect((await worker.stats()).sessions).toBe(0);
  });
});

it('reuses nothing with warm resume off', async () => {
  const worker = await startWorker(tinyModel(), ['--warm_resume=false']);
  await read(worker, [tokenIds([4, 8, 6])]);
  expect(await read(worker, [tokenIds([4, 8, 6])])).toEqual({ reason: 'new', reused: 0, prefilled: 3 });
});

it('falls back to the end of the system prompt when an old edit lies outside every kept window', async () => {
  const worker = await startWorker(tinyModel({ family: 'qwen3', window: 8, context: 4096 }));
  const history = (editAt = -1) =>
    Array.from({ length: 10 }, (_, index) =>
      tokenIds(
        Array(200)
          .fill(20 + index)
          .with(150, index === editAt ? 9 : 8),
        index,
      ),
    );
  await read(worker, history());
  const recent = await read(worker, [...history().slice(0, 8), tokenIds([9, 9], 8)]);
  expect(recent).toMatchObject({ reason: 'mismatch', reused: 1600, messageIndex: 8 });
  const old = await read(worker, history(2));
  expect(old.reason).toBe('window_evicted');
  expect(old.reused).toBeGreaterThanOrEqual(200);
  expect(old.reused).toBeLessThan(400);
});
