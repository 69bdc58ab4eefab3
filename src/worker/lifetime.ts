import { fstatSync, writeSync } from 'node:fs';
import type { Respell } from '../settings/respell.js';

function stdinIsPipe(): boolean {
  const stdin = fstatSync(0);
  return stdin.isFIFO() || stdin.isSocket();
}

/** Decides when the worker exits, and with what status. */
export class Lifetime {
  private cleanUp?: () => Promise<void>;
  private stopping = false;

  /**
   * A parent holds the worker's standard input open, so the end of that pipe tells of its death with no polling.
   * Such a parent also owns Ctrl-C: the signal reaches the whole process group, but requests have yet to drain.
   */
  constructor(private readonly respell?: Respell) {
    const stop = (): void => this.stop(0);
    const hasParent = stdinIsPipe();
    process.on('SIGTERM', stop);
    process.on('SIGINT', hasParent ? () => {} : stop);
    if (hasParent) process.stdin.on('end', stop).on('error', stop).resume();
  }

  beforeExit(cleanUp: () => Promise<void>): void {
    this.cleanUp = cleanUp;
  }

  /** Writes the cause as one line, and exits with status 1. */
  fail(cause: string): void {
    if (this.stopping) return;
    const line = (this.respell?.(cause) ?? cause).trim().replace(/\s*\n\s*/g, ' ');
    try {
      writeSync(2, `rekindle worker: ${line}\n`);
    } finally {
      this.stop(1);
    }
  }

  private stop(status: number): void {
    if (this.stopping) return;
    this.stopping = true;
    void Promise.resolve(this.cleanUp?.()).finally(() => process.exit(status));
  }
}
