/**
 * The memory of the server and its worker under the soak's load, on Linux. The default model is the soak's.
 * It fails if a heap grows over the second half.
 * `node dist/bench/soak/memory.js [MODEL] [--requests 20000] [--kv-memory 4MiB]`
 */
import { randomBytes } from 'node:crypto';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { rekindle, workerPidOf } from '../peer/servers.js';
import { loadTestSupport } from '../test-support.js';
import { send } from './client.js';
import { Load, SOAK_MODEL } from './load.js';

const CLIENTS = 32;
const STAGES = 8;
/** For the last cancels to end, and again for the other threads to collect. */
const SETTLE_MS = 2000;
/** In the second half of 20,000 requests, this is a leak of 100 bytes a request. */
const MOST_GROWTH_MB = 1;

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: { requests: { type: 'string', default: '20000' }, 'kv-memory': { type: 'string', default: '4MiB' } },
});
const model =
  positionals[0] ?? (await loadTestSupport<{ tinyModel(options: object): string }>('tiny-model')).tinyModel(SOAK_MODEL);

const read = (pid: number, file: string): string => readFileSync(`/proc/${pid}/${file}`, 'utf8');
const residentMegabytes = (pid: number): number =>
  (1024 * Number(/^VmRSS:\s*(\d+)/m.exec(read(pid, 'status'))?.[1])) / 1e6;

// Small caches are full early, so that what grows after that is a leak.
const budgets = [
  '--kv-memory',
  flags['kv-memory'],
  '--transcript-memory',
  '256KiB',
  '--max-sessions',
  '4',
  '--kv-disk',
  '16MiB',
];
const state = mkdtempSync(join(tmpdir(), 'rekindle-soak-'));
const heapFile = join(state, 'heaps');
process.env.SOAK_HEAP_FILE = heapFile;
process.env.NODE_OPTIONS = `${process.env.NODE_OPTIONS ?? ''} --expose-gc --import ${new URL('heap-probe.js', import.meta.url)}`;

function heapReports(): Array<{ pid: number; isMainThread: boolean; bytes: number }> {
  const lines = readFileSync(heapFile, 'utf8').split('\n');
  return lines.slice(0, -1).map((line) => JSON.parse(line));
}

/** For each process, the megabytes of its main thread and of its other threads. */
async function heapsOf(pids: number[]): Promise<number[]> {
  await sleep(SETTLE_MS);
  writeFileSync(heapFile, '');
  for (const pid of pids) process.kill(pid, 'SIGUSR2');
  const mainThreads = (): number => heapReports().filter((each) => each.isMainThread).length;
  for (let waits = 0; mainThreads() < pids.length; waits++) {
    if (waits === 600) throw new Error('a process does not report its heap');
    await sleep(100);
  }
  await sleep(SETTLE_MS);
  const reports = heapReports();
  return pids.flatMap((pid) =>
    [true, false].map((isMain) =>
      reports.reduce((sum, each) => sum + (each.pid === pid && each.isMainThread === isMain ? each.bytes / 1e6 : 0), 0),
    ),
  );
}

const server = await rekindle([...budgets, '--state-dir', state]).start({
  model,
  threads: 1,
  slots: CLIENTS,
  context: 0,
});
try {
  const pids = [server.pid, workerPidOf(server)];
  const load = new Load(server.url);
  const { tally } = load;
  // No flag makes the worker's cache of token ids small, so it is filled with 4.5 million of them.
  for (let text = 0; text < 30; text++) {
    const content = randomBytes(75_000).toString('hex').replaceAll('0', ' ');
    await send(`${server.url}/tokenize`, { content }, AbortSignal.timeout(90_000));
  }
  await load.learn(150);
  const row = (cells: Array<string | number>): void =>
    console.log(cells.map((cell) => (typeof cell === 'number' ? cell.toFixed(1) : cell).padStart(16)).join(''));
  row(['requests', 'server heap MB', 'its threads', 'worker heap MB', 'its threads', 'server RSS MB', 'worker RSS MB']);
  const stages: number[][] = [];
  for (let stage = 1; stage <= STAGES; stage++) {
    await load.run(CLIENTS, () => tally.sent < (Number(flags.requests) * stage) / STAGES);
    const heaps = await heapsOf(pids);
    stages.push(heaps);
    row([`${tally.sent}`, ...heaps, ...pids.map(residentMegabytes)]);
  }
  const growth = stages[STAGES - 1]?.map((end, at) => end - Number(stages[STAGES / 2 - 1]?.[at])) ?? [];
  row(['second half', ...growth]);
  console.log({ ...tally, faults: tally.faults.slice(0, 5) });
  if (tally.faults.length + tally.unavailable > 0 || growth.some((mb) => mb > MOST_GROWTH_MB)) process.exitCode = 1;
} finally {
  await server.stop();
  rmSync(state, { recursive: true });
}
