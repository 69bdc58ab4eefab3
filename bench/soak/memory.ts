/**
 * The memory of the server and its worker under the soak's load, on Linux. The default model is the soak's.
 * `node dist/bench/soak/memory.js [MODEL] [--requests 10000] [--kv-memory 384KiB]`
 */
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { rekindle } from '../peer/servers.js';
import { loadTestSupport } from '../test-support.js';
import { Load, SOAK_MODEL } from './load.js';

const CLIENTS = 32;
const STAGES = 8;
const SAMPLE_MS = 200;

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: { requests: { type: 'string', default: '10000' }, 'kv-memory': { type: 'string', default: '384KiB' } },
});
const model =
  positionals[0] ?? (await loadTestSupport<{ tinyModel(options: object): string }>('tiny-model')).tinyModel(SOAK_MODEL);

const read = (pid: number, file: string): string => readFileSync(`/proc/${pid}/${file}`, 'utf8');
const residentMegabytes = (pid: number): number =>
  (1024 * Number(/^VmRSS:\s*(\d+)/m.exec(read(pid, 'status'))?.[1])) / 1e6;
const median = (values: number[]): number => values.toSorted((a, b) => a - b)[values.length >> 1] ?? Number.NaN;

// Small caches are full early, so that what grows after that is a leak.
const budgets = [
  '--kv-memory',
  flags['kv-memory'],
  '--transcript-memory',
  '256KiB',
  '--max-sessions',
  '4',
  '--kv-disk',
  '4MiB',
];
const state = mkdtempSync(join(tmpdir(), 'rekindle-soak-'));
const server = await rekindle([...budgets, '--state-dir', state]).start({
  model,
  threads: 1,
  slots: CLIENTS,
  context: 0,
});
try {
  const children = read(server.pid, `task/${server.pid}/children`).trim().split(' ').map(Number);
  const pids = [server.pid, ...children.filter((pid) => read(pid, 'cmdline').includes('--model_path'))];
  const load = new Load(server.url);
  const { tally } = load;
  await load.learn(180);
  console.log('requests  server MB  worker MB');
  for (let stage = 1; stage <= STAGES; stage++) {
    const samples: number[][] = pids.map(() => []);
    const timer = setInterval(() => pids.map((pid, index) => samples[index]?.push(residentMegabytes(pid))), SAMPLE_MS);
    await load.run(CLIENTS, () => tally.sent < (Number(flags.requests) * stage) / STAGES);
    clearInterval(timer);
    console.log([tally.sent, ...samples.map(median)].map((value) => value.toFixed(0).padStart(8)).join('   '));
  }
  console.log({ ...tally, faults: tally.faults.slice(0, 5) });
  if (tally.faults.length + tally.unavailable > 0) process.exitCode = 1;
} finally {
  await server.stop();
  rmSync(state, { recursive: true });
}
