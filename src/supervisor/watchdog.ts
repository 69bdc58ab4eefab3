/** Tells a worker that hangs from one that is slow. */
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import type { WorkerLink } from './link.js';

/** A hang is this many bad probes in a row, and not a span of the clock, which jumps when the machine is suspended. */
const PROBES = 12;

/** Probes a ready worker while it has work or does not answer. An idle server has no timer. */
export class Watchdog {
  private isWatching = false;

  constructor(
    private readonly link: WorkerLink,
    private readonly timeoutMs: number,
    private readonly onHang: (symptom: string) => void,
  ) {}

  wake(): void {
    if (this.isWatching) return;
    this.isWatching = true;
    void this.watch();
  }

  private async watch(): Promise<void> {
    const { link } = this;
    const intervalMs = this.timeoutMs / PROBES;
    let [silent, stalled, progress] = [0, 0, -1];
    await sleep(intervalMs, undefined, { ref: false });
    while (!link.isClosed && (link.hasCalls || !link.isAnswering || stalled > 0)) {
      const probe = link.stats(intervalMs).catch(() => undefined);
      const [stats] = await Promise.all([probe, sleep(intervalMs, undefined, { ref: false })]);
      silent = stats ? 0 : silent + 1;
      if (silent === PROBES) return this.onHang('did not answer');
      if (!stats) continue;
      const earlier = progress;
      progress = stats.steps + stats.heartbeats + link.pieces + (stats.disk?.restoredPages ?? 0);
      stalled = progress === earlier && stats.running + link.admitted > 0 ? stalled + 1 : 0;
      if (stalled === PROBES) return this.onHang('made no progress with its requests');
    }
    this.isWatching = false;
  }
}

/** Undefined where there is no /proc. */
function processState(pid: number | undefined): { isStopped: boolean; cpuTicks: number } | undefined {
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, 'utf8');
    const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
    return { isStopped: fields[0] === 'T', cpuTicks: Number(fields[11]) + Number(fields[12]) };
  } catch {
    return undefined;
  }
}

/**
 * A load may take any time as long as it uses some CPU. A foreign executable may be a script that only waits for its
 * child, so it has to be stopped to count as hung. Returns the function that ends the watch.
 */
export function watchLoad(
  pid: number | undefined,
  isForeign: boolean,
  timeoutMs: number,
  onHang: (symptom: string) => void,
): () => void {
  let [idle, cpuTicks] = [0, -1];
  const timer = setInterval(() => {
    const state = processState(pid);
    if (!state) return;
    idle = state.isStopped || (!isForeign && state.cpuTicks === cpuTicks) ? idle + 1 : 0;
    cpuTicks = state.cpuTicks;
    if (idle === PROBES) onHang('made no progress with its load');
  }, timeoutMs / PROBES);
  return () => clearInterval(timer);
}
