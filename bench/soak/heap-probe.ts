/** Preloaded into the server, its worker and their threads. On SIGUSR2 each collects, and writes what it still holds. */
import { appendFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { BroadcastChannel, isMainThread } from 'node:worker_threads';

async function report(): Promise<void> {
  // Finalizers run between two collections, and buffers are freed a little later.
  for (let round = 0; round < 3; round++) {
    globalThis.gc?.();
    await sleep(30);
  }
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  const line = JSON.stringify({ pid: process.pid, isMainThread, bytes: heapUsed + arrayBuffers });
  appendFileSync(process.env.SOAK_HEAP_FILE as string, `${line}\n`);
}

const channel = new BroadcastChannel('heap-probe');
channel.onmessage = report;
channel.unref();
if (isMainThread) {
  process.on('SIGUSR2', () => {
    channel.postMessage('report');
    void report();
  });
}
