import { readFileSync } from 'node:fs';
import type { ServerResponse } from 'node:http';
import { afterEach, expect, test, vi } from 'vitest';
import { resolveModel } from '../../src/checkpoint/resolve.js';
import { tinyModel } from '../support/tiny-model.js';
import { startMockHub } from './mock-hub.js';
import { scratchFolders } from './scratch.js';

/** A pause takes no time here, and moves the clock that the back-off reads. */
const pauses = vi.hoisted((): number[] => []);
vi.mock('node:timers/promises', () => ({ setTimeout: async (ms: number) => void pauses.push(ms) }));
const paused = () => pauses.reduce((sum, ms) => sum + ms, 0);
vi.spyOn(performance, 'now').mockImplementation(paused);
afterEach(() => void pauses.splice(0));

const scratch = scratchFolders();
// The padding makes the file large enough for its header to be read by itself.
const model = Buffer.concat([readFileSync(tinyModel({ format: 'gguf' }))], 9 << 20);

/** Fails requests whose path has `stage`, for as long as `lasts` says. */
async function setUp(stage: string, lasts: (range?: string) => boolean, fail: (response: ServerResponse) => unknown) {
  const hub = await startMockHub({ 'tiny.gguf': model });
  hub.fault = (path, response) => path.includes(stage) && lasts(hub.requests.at(-1).range) && Boolean(fail(response));
  const notices: string[] = [];
  const env = { HF_ENDPOINT: hub.url, REKINDLE_CACHE: scratch(), HOME: scratch() };
  return { notices, pull: () => resolveModel('acme/tiny', { env, onNotice: (line) => notices.push(line) }) };
}

const answer =
  (status: number, headers = {}) =>
  (response: ServerResponse) =>
    response.writeHead(status, headers).end();

test.each([
  ['the revision', '/revision/', () => true],
  ['the listing', '/tree/', () => true],
  ['the header', '/resolve/', () => true],
  ['the file', '/resolve/', (range) => !range],
])('an outage of 20 s and a 429 are ridden out for %s', async (_, stage, applies) => {
  for (const fail of [answer(503), (response) => response.destroy()]) {
    await (await setUp(stage, (range) => applies(range) && paused() < 20_000, fail)).pull();
    expect(pauses.splice(0)).toEqual([250, 500, 1000, 2000, 4000, 8000, 8000]);
  }
  const limited = answer(429, { 'retry-after': '90' });
  const { pull, notices } = await setUp(stage, (range) => applies(range) && paused() === 0, limited);
  await pull();
  expect([pauses, notices]).toEqual([[90_000], ['the hub answered 429; trying again in 90 s']]);
});

test.each([
  [{ 'retry-after': 'Tue, 01 Jan 2030 00:00:45 GMT' }, 45_000],
  [{ ratelimit: '"api";r=0;t=55' }, 55_000],
  [{ 'retry-after': 'soon' }, 250],
])('%j is a pause of %d ms', async (headers, ms) => {
  const now = vi.spyOn(Date, 'now').mockReturnValue(Date.UTC(2030, 0, 1));
  await (await setUp('/revision/', () => paused() === 0, answer(429, headers))).pull().finally(() => now.mockRestore());
  expect(pauses).toEqual([ms]);
});

test.each([
  [answer(502), 'answered 502', 63_750],
  [answer(404), 'answered 404', 0],
  [answer(429, { 'retry-after': '3600' }), 'answered 429, and asks for a wait of 3600 s', 0],
])('a failure that stays is given up on: %#', async (fail, message, ms) => {
  await expect((await setUp('/', () => true, fail)).pull()).rejects.toThrow(message);
  expect(paused()).toBe(ms);
});
