import fc from 'fast-check';
import { afterEach, beforeEach, expect, it, vi } from 'vitest';
import { IDLE_BEFORE_SWAP_MS, ModelPool, PATIENCE_MS } from '../../src/library/pool.js';

beforeEach(() => void vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'performance'] }));
afterEach(() => void vi.useRealTimers());

const [LOAD_MS, STOP_MS] = [1000, 500];
const sleep = (ms: number) => new Promise((done) => setTimeout(done, ms));
const pass = (ms: number) => vi.advanceTimersByTimeAsync(ms);
const never = new AbortController().signal;

/** Models are letters. `P` is pinned, and `X` fails to load. It notes every rule that is broken. */
function world({ maxLoaded = 1, maxWaiting = 256, keepAliveMs = 600_000 } = {}) {
  const journal: string[] = [];
  const broken: string[] = [];
  const inMemory = new Set<string>();
  let isBusy = false;
  let stopping = 0;
  const pool = new ModelPool({
    maxLoaded,
    maxWaiting,
    async unload(model, reason) {
      journal.push(`stop ${model.key} ${reason}`);
      if (reason !== 'shutdown' && (model.leases > 0 || model.key === 'P'))
        broken.push(`${model.key} was stopped in use`);
      model.isStopped = true;
      stopping++;
      await sleep(STOP_MS);
      stopping--;
      inMemory.delete(model.key);
    },
  });
  const load = async (key: string) => {
    journal.push(`load ${key}`);
    if (isBusy || stopping > 0 || inMemory.has(key)) broken.push(`${key} started beside a start or a stop`);
    inMemory.add(key);
    if ([...inMemory].filter((each) => each !== 'P').length > maxLoaded) broken.push('too many are loaded');
    isBusy = true;
    await sleep(LOAD_MS);
    isBusy = false;
    if (key !== 'X') return { key, leases: 0, isStopped: false };
    inMemory.delete(key);
    throw new Error('X is damaged');
  };
  /** Resolves, after its end, to how long it waited. */
  const request = async (key: string, ms: number, signal = never, keepAlive?: number) => {
    const start = performance.now();
    const loadable = { key, isPinned: key === 'P', keepAliveMs, load: () => load(key) };
    const { value, release } = await pool.lease(loadable, signal, keepAlive);
    const waited = performance.now() - start;
    if (value.key !== key || value.isStopped) broken.push(`a request for ${key} got no working ${key}`);
    value.leases++;
    await sleep(ms);
    value.leases--;
    release();
    release();
    return waited;
  };
  return { pool, journal, broken, inMemory, request };
}

it('shares one load among its waiters, and swaps only after the idle time', async () => {
  const { journal, request } = world();
  const waits = Promise.all([request('A', 100), request('B', 100), request('A', 300)]);
  await pass(10_000);
  expect(await waits).toEqual([LOAD_MS, LOAD_MS + 300 + IDLE_BEFORE_SWAP_MS + STOP_MS + LOAD_MS, LOAD_MS]);
  expect(journal).toEqual(['load A', 'stop A swap', 'load B']);
});

it('lets an agent keep its model, until another request has waited too long', async () => {
  const { journal, request } = world();
  const waits: number[] = [];
  void (async () => {
    for (let turn = 0; turn < 12; turn++) {
      waits.push(await request('A', 3000));
      await sleep(500);
    }
  })();
  const other = request('B', 100);
  await pass(100_000);
  // A's ninth turn runs from 29 s to 32 s.
  expect(await other).toBe(32_000 + STOP_MS + LOAD_MS);
  expect(waits.slice(1, 9)).toEqual(Array(8).fill(0));
  expect(journal).toEqual(['load A', 'stop A swap', 'load B', 'stop B swap', 'load A']);
});

it('opens a draining model again when the overdue request leaves', async () => {
  const { journal, request } = world();
  const leave = new AbortController();
  void request('A', 100_000);
  const overdue = request('B', 1, leave.signal).catch((error) => error.code);
  await pass(PATIENCE_MS);
  const queued = request('A', 1);
  await pass(700);
  leave.abort();
  await pass(10);
  expect([await overdue, await queued, journal]).toEqual(['cancelled', 700, ['load A']]);
});

it('swaps out the least recently used, and neither counts nor stops a pinned model', async () => {
  const { pool, journal, request } = world({ maxLoaded: 2 });
  for (const key of 'PABAC') await Promise.all([request(key, 10), pass(5000)]);
  await pool.unload('P');
  expect(journal).toEqual(['load P', 'load A', 'load B', 'stop B swap', 'load C']);
  await pass(10 ** 9);
  expect(pool.residents).toMatchObject([{ value: { key: 'P' }, remainingMs: Number.POSITIVE_INFINITY }]);
});

it("counts the keep-alive from the last lease, and a request's own never blocks a swap", async () => {
  const { journal, request } = world({ keepAliveMs: 5000 });
  void request('A', 60_000);
  await pass(LOAD_MS + 60_000 + 4999);
  expect(journal).toEqual(['load A']);
  await pass(1);
  expect(journal.splice(0)).toEqual(['load A', 'stop A idle']);
  await Promise.all([request('A', 1, never, Number.POSITIVE_INFINITY), pass(10 ** 7)]);
  await Promise.all([request('B', 1, never, 0), pass(STOP_MS + LOAD_MS + 1)]);
  expect(journal).toEqual(['load A', 'stop A swap', 'load B', 'stop B idle']);
});

it("fails a failed load's own waiters, and refuses those past the limit", async () => {
  const { journal, request } = world({ maxWaiting: 3 });
  const outcomes = Promise.all([...'XAXB'].map((key) => request(key, 1).catch(({ code, message }) => code ?? message)));
  await pass(5000);
  expect(await outcomes).toEqual(['X is damaged', 2 * LOAD_MS, 'X is damaged', 'queue_full']);
  expect(journal).toEqual(['load X', 'load A']);
});

it('keeps a held model past its lease, and unloads it after that', async () => {
  const { pool, journal, request } = world();
  void request('A', 100);
  await pass(LOAD_MS);
  const release = pool.hold(pool.residents[0].value);
  await pool.unload('A');
  await pass(10 ** 7);
  expect(journal).toEqual(['load A']);
  release();
  expect(journal).toEqual(['load A', 'stop A request']);
});

it('closes with a load under way', async () => {
  const { pool, inMemory, request } = world();
  const outcome = request('A', 1).catch(({ status }) => status);
  await Promise.all([pool.close(), pass(LOAD_MS + STOP_MS)]);
  expect([await outcome, inMemory.size, vi.getTimerCount()]).toEqual([503, 0, 0]);
});

it('keeps its rules under random traffic, and no request starves', async () => {
  const LONGEST_MS = 8000;
  const step = fc.record({
    key: fc.constantFrom(...'AAAABBBCCPX'),
    ms: fc.integer({ min: 0, max: LONGEST_MS }),
    pause: fc.integer({ min: 0, max: 2500 }),
    cancelAfter: fc.option(fc.integer({ min: 0, max: 40_000 }), { freq: 2 }),
    keepAlive: fc.constantFrom(undefined, undefined, 0, Number.POSITIVE_INFINITY),
    unloads: fc.constantFrom(false, false, false, true),
  });
  const clients = fc.array(fc.array(step, { minLength: 5, maxLength: 20 }), { minLength: 16, maxLength: 16 });
  let longestWait = 0;
  const holds = async (scripts, maxLoaded: number) => {
    const { pool, broken, inMemory, request } = world({ maxLoaded, keepAliveMs: 3000 });
    let ended = 0;
    for (const script of scripts) {
      void (async () => {
        for (const { key, ms, pause, cancelAfter, keepAlive, unloads } of script) {
          const leave = new AbortController();
          if (cancelAfter !== null) setTimeout(() => leave.abort(), cancelAfter);
          const waited = await request(key, ms, leave.signal, keepAlive).catch(({ code, message }) => {
            if (code !== 'cancelled' && !(key === 'X' && message === 'X is damaged')) broken.push(message);
            return 0;
          });
          longestWait = Math.max(longestWait, waited);
          if (unloads) void pool.unload(key);
          await sleep(pause);
        }
        ended++;
      })();
    }
    await pass(10 ** 7);
    expect({ ended, broken, waiting: pool.waiting }).toEqual({ ended: 16, broken: [], waiting: 0 });
    await Promise.all([pool.close(), pass(STOP_MS)]);
    expect(inMemory.size).toBe(0);
  };
  await fc.assert(fc.asyncProperty(clients, fc.integer({ min: 1, max: 2 }), holds), { seed: 19, numRuns: 25 });
  // After the patience, each of the five models ahead costs at most one request, one stop and one load.
  expect(longestWait).toBeGreaterThan(PATIENCE_MS);
  expect(longestWait).toBeLessThanOrEqual(PATIENCE_MS + 5 * (LONGEST_MS + STOP_MS + LOAD_MS));
});
