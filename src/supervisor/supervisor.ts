import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { compiledPath } from '../paths.js';
import { type WorkerSettings, workerArguments } from './arguments.js';
import { WorkerFailure } from './generation.js';
import type { WorkerLink } from './link.js';
import { WorkerProcess } from './process.js';

const FIRST_BACK_OFF_MS = 250;
const LONGEST_BACK_OFF_MS = 30_000;
/** A worker that has run this long starts the back-off afresh. */
const STABLE_MS = 60_000;
/** With requests running and no step for this long, the engine counts as stuck. */
const STUCK_MS = 120_000;

/** Only its owner can enter the folder. A socket's path must stay under about 104 bytes. */
function makeSocketFolder(): string {
  const parent = Buffer.byteLength(tmpdir()) < 70 ? tmpdir() : '/tmp';
  return mkdtempSync(join(parent, 'rekindle-'));
}

/** Starts the worker, and starts it again whenever it dies. */
export class Supervisor {
  private readonly folder = makeSocketFolder();
  private process: WorkerProcess | undefined;
  private current: WorkerLink | undefined;
  private isStopping = false;
  private backOffMs = FIRST_BACK_OFF_MS;
  private restartTimer: NodeJS.Timeout | undefined;
  private progress = { steps: -1, seenAt: 0 };

  constructor(
    private readonly settings: WorkerSettings,
    /** In place of our own worker. */
    private readonly executable: string | undefined,
    private readonly log: Logger,
  ) {}

  get isUp(): boolean {
    return this.current !== undefined;
  }

  get workerPid(): number | undefined {
    return this.process?.pid;
  }

  get link(): WorkerLink {
    if (this.current) return this.current;
    throw new WorkerFailure(this.isStopping ? 'The server is shutting down.' : 'The worker is down and is restarting.');
  }

  /** Rejects with the worker's own message if it ends before it is ready. */
  async start(): Promise<void> {
    const socket = join(this.folder, 'worker.sock');
    rmSync(socket, { force: true });
    const args = workerArguments(this.settings, socket);
    const worker = new WorkerProcess(
      this.executable ? [this.executable, ...args] : [process.execPath, compiledPath('cli/main.js'), 'worker', ...args],
      (line) => this.log.warn({ line }, 'worker_output'),
    );
    this.process = worker;
    const link = await worker.whenReady(socket);
    const readyAt = performance.now();
    this.current = link;
    this.progress.steps = -1;
    void worker.ended.then((cause) => {
      this.current = undefined;
      link.close();
      if (performance.now() - readyAt > STABLE_MS) this.backOffMs = FIRST_BACK_OFF_MS;
      this.restartLater(cause);
    });
  }

  /** Asks the worker each time, so that nothing ticks while nobody asks. */
  async isHealthy(): Promise<boolean> {
    const stats = await this.current?.stats().catch(() => undefined);
    if (!stats) return false;
    const now = performance.now();
    if (stats.running === 0 || stats.steps !== this.progress.steps) this.progress = { steps: stats.steps, seenAt: now };
    return now - this.progress.seenAt < STUCK_MS;
  }

  async stop(): Promise<void> {
    this.isStopping = true;
    clearTimeout(this.restartTimer);
    await this.process?.stop();
    rmSync(this.folder, { recursive: true, force: true });
  }

  private restartLater(cause: string): void {
    if (this.isStopping) return;
    this.log.error({ cause, restart_in_ms: this.backOffMs }, 'worker_down');
    this.restartTimer = setTimeout(() => {
      this.start().then(
        () => this.log.info({ worker_pid: this.workerPid }, 'worker_restarted'),
        (error: Error) => this.restartLater(error.message),
      );
    }, this.backOffMs);
    this.backOffMs = Math.min(2 * this.backOffMs, LONGEST_BACK_OFF_MS);
  }
}
