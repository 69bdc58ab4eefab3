import { setImmediate as nextTurn } from 'node:timers/promises';
import { status } from '@grpc/grpc-js';
import { afterEach, beforeAll, expect, it } from 'vitest';
import { Closing_Finish } from '../../proto/generated/worker.js';
import { tinyModel } from '../support/tiny-model.js';
import { literal, promptOf, tokenIds } from './segments.js';
import { type SpawnedWorker, startWorker } from './spawned-worker.js';

const { CANCELLED, LENGTH } = Closing_Finish;
/** Filling this context takes many minutes, so only a cancel ends these. */
const CONTEXT = 400_000;
const endless = (requestId: string, first = 3) => ({
  requestId,
  prompt: promptOf(tokenIds([first, 4])),
  ignoreEos: true,
});
const patient = { timeout: 30_000 };

let worker: SpawnedWorker;

beforeAll(async () => {
  worker = await startWorker(tinyModel({ context: CONTEXT }));
});

afterEach(async () => {
  await expect.poll(worker.stats, patient).toMatchObject({ waiting: 0, running: 0 });
  const { totalPages, freePages, cachedPages } = await worker.stats();
  expect(freePages + cachedPages).toBe(totalPages);
});

it('ends one decoding generation alone, and keeps what it computed', async () => {
  const [stream, other] = [worker.open(endless('decode', 10)), worker.open(endless('other', 11))];
  await Promise.all([stream.until('piece'), other.until('piece')]);
  await worker.cancel('decode');
  const { tokens, closing } = await stream.reply;
  expect(closing).toMatchObject({ finish: CANCELLED, generatedIds: tokens.map((token) => token.id) });
  expect((await worker.stats()).running).toBe(1);
  await worker.cancel('other');
  const again = await worker.generate({
    prompt: promptOf(tokenIds([10, 4, ...(closing?.generatedIds ?? []), 5])),
    maxTokens: 1,
  });
  expect(again.closing?.cachedTokens).toBeGreaterThanOrEqual(1 + tokens.length);
});

it('ends a generation in prefill', async () => {
  const prompt = promptOf(tokenIds(Array(CONTEXT - 10).fill(12)));
  const stream = await worker.open({ requestId: 'prefill', prompt }).until('admission');
  await expect.poll(worker.stats, patient).toMatchObject({ running: 1 });
  await worker.cancel('prefill');
  expect((await stream.reply).closing).toMatchObject({ finish: CANCELLED, completionTokens: 0 });
});

it.each([
  ['tokenising', { prompt: promptOf(literal(Array.from({ length: 50_000 }, (_, index) => index).join(' '))) }],
  [
    'compiling',
    { grammar: JSON.stringify({ type: 'structural_tag', format: { type: 'regex', pattern: 'a{2000}b*' } }) },
  ],
])('ends a generation that is %s', async (requestId, request) => {
  const stream = worker.open({ ...endless(requestId), ...request });
  await expect.poll(async () => worker.stats().then(({ waiting, running }) => waiting + running), patient).toBe(1);
  await worker.cancel(requestId);
  expect((await stream.reply).closing?.finish).toBe(CANCELLED);
});

it.each(['admission', 'piece'] as const)('treats a call dropped after its %s as a cancel', async (kind) => {
  const stream = await worker.open(endless(`dropped after ${kind}`)).until(kind);
  stream.call.cancel();
  await expect(stream.reply).rejects.toMatchObject({ code: status.CANCELLED });
});

it('leaves nothing of calls that are dropped as they arrive', async () => {
  for (let index = 0; index < 40; index++) {
    const stream = worker.open(endless(`dropped ${index}`));
    // A grpc-js client loses a cancel in the tick that made the call: it sends the request all the same.
    for (let turn = 0; turn <= index % 4; turn++) await nextTurn();
    stream.call.cancel();
    await expect(stream.reply).rejects.toMatchObject({ code: status.CANCELLED });
  }
});

it('honours a cancel that overtook its request', async () => {
  await worker.cancel('early');
  expect(await worker.generate(endless('early'))).toMatchObject({ kinds: ['closing'], closing: { finish: CANCELLED } });
});

it('ignores a cancel that comes after the closing record', async () => {
  const request = { ...endless('late'), maxTokens: 1 };
  await worker.generate(request);
  await worker.cancel('late');
  expect((await worker.generate(request)).closing?.finish).toBe(LENGTH);
});

it('refuses a request id that is running, and leaves its owner alone', async () => {
  const stream = await worker.open(endless('twin')).until('piece');
  await expect(worker.generate(endless('twin'))).rejects.toMatchObject({ code: status.INVALID_ARGUMENT });
  await worker.cancel('twin');
  expect((await stream.reply).closing?.finish).toBe(CANCELLED);
});

it('resets a session after its running generation and before its next', async () => {
  const request = { ...endless('first', 20), sessionId: 'raced' };
  const first = await worker.open(request).until('piece');
  const reset = worker.forgetSession('raced');
  // One connection delivers calls in order, so this answer shows that the reset has arrived.
  await worker.stats();
  const second = worker.open({ ...request, requestId: 'second', maxTokens: 1 });
  await expect.poll(worker.stats, patient).toMatchObject({ waiting: 1, running: 1 });
  await worker.cancel('first');
  await Promise.all([first.reply, reset]);
  expect((await second.reply).closing).toMatchObject({ finish: LENGTH, cachedTokens: 0, reuse: { reason: 'new' } });
  expect((await worker.stats()).sessions).toBe(1);
});
