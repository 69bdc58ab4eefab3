/** Starts Rekindle or llama.cpp's server on a loopback port. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { bundledPath } from '../../src/paths.js';

export interface Server {
  url: string;
  pid: number;
  stop(): Promise<void>;
}

export interface Setup {
  model: string;
  threads: number;
  /** How many requests may run at once, and the tokens that each may hold. */
  slots: number;
  context: number;
}

export interface Contender {
  name: string;
  start(setup: Setup): Promise<Server>;
}

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}

/** Both servers take these two flags, and answer `/health` with 200 once the model is loaded. */
export async function start(program: string, args: string[]): Promise<Server> {
  const port = await freePort();
  const url = `http://127.0.0.1:${port}`;
  const address = ['--host', '127.0.0.1', '--port', `${port}`];
  const child = spawn(program, [...args, ...address], { stdio: ['ignore', 'ignore', 'pipe'] });
  let log = '';
  child.stderr.on('data', (text) => {
    log = `${log}${text}`.slice(-2000);
  });
  await once(child, 'spawn');
  const closed = once(child, 'close');
  while (!(await fetch(`${url}/health`).catch(() => undefined))?.ok) {
    if (child.exitCode !== null || child.signalCode !== null) throw new Error(`${program} did not start:\n${log}`);
    await sleep(10);
  }
  const stop = async (): Promise<void> => {
    child.kill();
    await closed;
  };
  return { url, pid: child.pid as number, stop };
}

export function rekindle(flags: string[] = ['--no-speculate']): Contender {
  const command = [bundledPath('cli/main.js'), 'serve', '--device', 'cpu', '--log-level', 'warn'];
  // Saved KV would make a second run's prompts warm.
  command.push('--kv-disk', '0');
  return {
    name: ['rekindle', ...flags].join(' '),
    start: ({ model, threads }) => start(process.execPath, [...command, model, '--threads', `${threads}`, ...flags]),
  };
}

/** On Linux. */
export function childrenOf(pid: number): number[] {
  return readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').split(' ').filter(Boolean).map(Number);
}

/** The server has other children too, such as the shell that ends the worker if the server is killed. */
export function workerPidOf({ pid }: Server): number {
  const worker = childrenOf(pid).find((child) =>
    readFileSync(`/proc/${child}/cmdline`, 'utf8').includes('--model_path'),
  );
  if (!worker) throw new Error('the server has no worker');
  return worker;
}

/** `folder` holds the programs of llama.cpp, or of a fork. */
export function llamaCpp(folder: string, flags: string[], engine = 'llama.cpp'): Contender {
  return {
    name: [engine, ...flags].join(' '),
    start: ({ model, threads, slots, context }) =>
      start(join(folder, 'llama-server'), [
        ...['-m', model, '-t', `${threads}`, '-np', `${slots}`, '-c', `${slots * context}`],
        // Copying old prompts aside would count against it.
        ...['--cache-ram', '0', ...flags],
      ]),
  };
}

/** Which of these is fastest depends on the file and the work. */
export const LLAMA_CPP_SETTINGS: string[][] = ['--repack', '--no-repack'].flatMap((repack) =>
  ['on', 'off'].map((flashAttention) => [repack, '-fa', flashAttention]),
);

export const IK_LLAMA_CPP_SETTINGS: string[][] = [[], ['-rtr'], ['-rtr', '-thp']];
