import { readdirSync, readFileSync } from 'node:fs';
import { expect, onTestFinished } from 'vitest';
import { eventually, type Server, serve } from '../support/server/serve.js';

export async function serveForTest(...args: Parameters<typeof serve>) {
  const server = await serve(...args);
  onTestFinished(() => server.stop());
  return server;
}

export const health = async (server: Server) => (await fetch(`${server.url}/health`)).status;

/** Of the worker that has been ready after this many restarts. */
export function workerPid(server: Server, restarts = 0): Promise<number> {
  return eventually(() => [...server.log('server_ready'), ...server.log('worker_restarted')][restarts].worker_pid);
}

function readProc(pid: number | string, file: string) {
  try {
    return readFileSync(`/proc/${pid}/${file}`, 'utf8');
  } catch {
    return '';
  }
}

/** A zombie has no command line. */
export const commandOf = (pid: number) => readProc(pid, 'cmdline').replaceAll('\0', ' ');

export function descendantsOf(parent: number): number[] {
  const isChild = (pid: string) => readProc(pid, 'status').includes(`\nPPid:\t${parent}\n`);
  const children = readdirSync('/proc').filter((name) => /^\d+$/.test(name) && isChild(name));
  return children.map(Number).flatMap((pid) => [pid, ...descendantsOf(pid)]);
}

/** Returns the worker's statistics once nothing runs, and every page is either free or cached. */
export function idleAndWhole(server: Server) {
  return eventually(async () => {
    const stats = await server.workerStats();
    const freePages = stats.totalPages - stats.cachedPages;
    expect(stats).toMatchObject({ waiting: 0, running: 0, heldPages: 0, freePages });
    return stats;
  });
}
