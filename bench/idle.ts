/** The memory and CPU time of a loaded server with nothing to do, on Linux. `node dist/bench/idle.js MODEL.gguf` */
import { readFileSync, statSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { childrenOf, rekindle } from './peer/servers.js';
import { warmUp } from './peer/works.js';

const SETTLE_SECONDS = 15;
const WATCH_SECONDS = 15;
const MS_PER_TICK = 10;

const read = (pid: number, file: string): string => readFileSync(`/proc/${pid}/${file}`, 'utf8');

function residentBytes(pid: number): number {
  return 1024 * Number(/^Rss:\s*(\d+)/m.exec(read(pid, 'smaps_rollup'))?.[1]);
}

function cpuMs(pid: number): number {
  const [user, system] = read(pid, 'stat')
    .replace(/^.*\) /, '')
    .split(' ')
    .slice(11, 13);
  return MS_PER_TICK * (Number(user) + Number(system));
}

const model = process.argv[2];
if (!model) throw new Error('name a GGUF file');
const server = await rekindle([]).start({ model, threads: availableParallelism(), slots: 1, context: 0 });
try {
  await warmUp(server);
  const pids = [server.pid, ...childrenOf(server.pid)];
  const total = (of: (pid: number) => number): number => pids.reduce((sum, pid) => sum + of(pid), 0);
  await sleep(1000 * SETTLE_SECONDS);
  const before = total(cpuMs);
  await sleep(1000 * WATCH_SECONDS);
  const megabytes = (bytes: number): number => Math.round(bytes / 1e6);
  console.log(`resident: ${pids.map((pid) => megabytes(residentBytes(pid))).join(' + ')} MB`);
  console.log(`beyond the file: ${megabytes(total(residentBytes) - statSync(model).size)} MB`);
  console.log(`CPU time in ${WATCH_SECONDS} s: ${total(cpuMs) - before} ms`);
} finally {
  await server.stop();
}
