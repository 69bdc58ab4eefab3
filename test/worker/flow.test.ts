/** Progress, back-pressure and the start of a reply, on a spawned worker. */
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, expect, it } from 'vitest';
import { Closing_Finish } from '../../proto/generated/worker.js';
import { statsOf } from '../../src/turn/stats.js';
import { tinyIds, tinyModel } from '../support/tiny-model.js';
import { promptOf, tokenIds } from './segments.js';
import { type SpawnedWorker, startWorker } from './spawned-worker.js';

const CONTEXT = 400_000;
const ids = (id: number, count: number) => promptOf(tokenIds(Array(count).fill(id)));
const bytes = (text: string) => [...Buffer.from(text)];

let worker: SpawnedWorker;
beforeAll(async () => {
  worker = await startWorker(tinyModel({ context: CONTEXT }));
});

it('tells how far a prompt has been read, but only if asked', async () => {
  const silent = await worker.generate({ prompt: ids(20, 100), maxTokens: 1 });
  expect(silent.kinds).toEqual(['admission', 'piece', 'closing']);
  const stream = worker.open({ prompt: ids(20, 700), maxTokens: 1, progress: true });
  const seen: number[][] = [];
  stream.call.on('data', ({ event }) => {
    if (event.$case === 'progress') seen.push([event.value.cachedTokens, event.value.processedTokens]);
  });
  expect((await stream.reply).kinds.slice(-2)).toEqual(['piece', 'closing']);
  expect(seen).toEqual([356, 612, 700].map((processed) => [100, processed]));
});

it('books a cancelled prefill with what was computed', async () => {
  const stream = await worker
    .open({ requestId: 'cut', prompt: ids(21, CONTEXT - 10), progress: true })
    .until('progress');
  await worker.cancel('cut');
  const { closing } = await stream.reply;
  const { prefill_tokens } = statsOf(closing, 0).timings;
  const again = await worker.generate({ prompt: ids(21, prefill_tokens + 300), maxTokens: 1 });
  expect(prefill_tokens).toBeGreaterThan(0);
  expect(again.closing.cachedTokens).toBe(prefill_tokens);
});

it('computes a cached prompt again on request, with the same result', async () => {
  const request = { prompt: ids(22, 100), maxTokens: 4, topLogprobs: 2 };
  const first = await worker.generate(request);
  const second = await worker.generate({ ...request, noCache: true });
  expect(second.closing.cachedTokens).toBe(0);
  expect(second.tokens).toEqual(first.tokens);
});

it('pauses a generation whose events are not read, and serves others meanwhile', async () => {
  const stream = worker.open({ requestId: 'unread', prompt: ids(23, 2), ignoreEos: true, topLogprobs: 20 });
  stream.call.pause();
  const isStill = async () => {
    const before = await worker.stats();
    await sleep(300);
    return before.running === 1 && (await worker.stats()).steps === before.steps;
  };
  await expect.poll(isStill, { timeout: 60_000 }).toBe(true);
  expect((await worker.generate({ prompt: ids(24, 2), maxTokens: 3, ignoreEos: true })).tokens).toHaveLength(3);
  const { steps } = await worker.stats();
  stream.call.resume();
  await expect.poll(async () => (await worker.stats()).steps, { timeout: 30_000 }).toBeGreaterThan(steps);
  await worker.cancel('unread');
  const { tokens, closing } = await stream.reply;
  expect(tokens.map(({ id }) => id)).toEqual(closing.generatedIds);
});

it('goes on with a reply as though it had written its start', async () => {
  const settings = { prompt: ids(25, 9), maxTokens: 12, ignoreEos: true };
  const { closing, tokens } = await worker.generate({
    ...settings,
    replyStart: { ids: [65, 66], text: 'C<|im_start|>' },
  });
  const start = [65, 66, 67, tinyIds.imStart];
  const plain = await worker.generate({ ...settings, prompt: promptOf(tokenIds([...Array(9).fill(25), ...start])) });
  expect(closing).toMatchObject({
    promptTokens: 9,
    completionTokens: 12,
    generatedIds: [...start, ...plain.closing.generatedIds.slice(0, 8)],
  });
  expect(tokens.slice(0, 2)).toMatchObject([{ text: 'C' }, { text: '<|im_start|>', control: true }]);
  const full = await worker.generate({ ...settings, maxTokens: 3, replyStart: { ids: [65, 66], text: 'CD' } });
  expect(full.closing).toMatchObject({
    finish: Closing_Finish.LENGTH,
    completionTokens: 3,
    generatedIds: [65, 66, 67],
  });
});

it('passes the start of a reply through the grammar', async () => {
  const grammar = JSON.stringify({ type: 'structural_tag', format: { type: 'grammar', grammar: 'root ::= "ABCXY"' } });
  const { closing } = await worker.generate({
    prompt: ids(26, 3),
    grammar,
    replyStart: { ids: bytes('AB'), text: 'C' },
  });
  expect(closing).toMatchObject({ finish: Closing_Finish.STOP, generatedIds: bytes('ABCXY') });
});
