import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { compiledPath } from '../paths.js';
import { workerArguments } from '../settings/flags.js';
import { respeller, UNDER_SERVE } from '../settings/respell.js';
import type { WorkerSettings } from '../settings/types.js';
import { startTimer } from '../time-limit.js';
import type { WorkerLink } from './link.js';
import { tether } from './tether.js';
import { Watchdog, watchLoad } from './watchdog.js';

const POLL_MS = 10;
/** How long a dead worker's last words may take, where a child of its own keeps the pipe open. */
const LAST_WORDS_MS = 500;

export interface ProcessOptions {
  /** In place of our own worker. */
  executable?: string;
  /** 0 lets a worker hang for ever. */
  hangTimeoutMs: number;
  /** From SIGTERM to SIGKILL. The worker saves its KV in this time. */
  stopTimeoutMs: number;
}

export async function acceptsConnections(socket: string): Promise<boolean> {
  const connection = connect(socket);
  try {
    await once(connection, 'connect');
    return true;
  } catch {
    return false;
  } finally {
    connection.destroy();
  }
}

/** Only its owner can enter the folder. A socket's path must stay under about 104 bytes. */
function makeSocketFolder(): string {
  const parent = Buffer.byteLength(tmpdir()) < 70 ? tmpdir() : '/tmp';
  return mkdtempSync(join(parent, 'rekindle-'));
}

function spawnWorker(executable: string | undefined, args: string[]): ChildProcess {
  // The worker takes the end of its input to mean that its parent is gone.
  const stdio: ['pipe', 'ignore', 'pipe'] = ['pipe', 'ignore', 'pipe'];
  const env: NodeJS.ProcessEnv = { ...process.env, [UNDER_SERVE]: '1' };
  if (executable) return spawn(executable, args, { stdio, env });
  // Node takes about 60 ms to read extra certificates at its start, and our worker opens no connection.
  env.NODE_EXTRA_CA_CERTS = undefined;
  return spawn(process.execPath, [compiledPath('cli/main.js'), 'worker', ...args], { stdio, env });
}

/** One run of the worker's executable. */
export class WorkerProcess {
  /** Resolves to one line that says why it ended. */
  readonly ended: Promise<string>;
  /** The same, but without waiting for one that was killed for a hang: a thread that is stuck in a driver outlives that. */
  readonly lost: Promise<string>;
  /** Set once it has been killed for a hang. */
  hang: string | undefined;
  /** A new one for each run, since temporary folders get swept over the months. */
  private readonly folder = makeSocketFolder();
  private readonly socket = join(this.folder, 'worker.sock');
  private readonly child: ChildProcess;
  private giveUp: (cause: string) => void = () => {};
  private isRunning = true;
  private isStopping = false;
  private onOutput: ((line: string) => void) | undefined;
  private readonly earlyLines: string[] = [];

  constructor(
    settings: Partial<WorkerSettings>,
    private readonly options: ProcessOptions,
  ) {
    const child = spawnWorker(options.executable, workerArguments({ ...settings, socket: this.socket }));
    this.child = child;
    this.ended = new Promise<string>((resolve) => {
      child.on('error', (error) => resolve(`the worker ${child.spawnfile} cannot be run: ${error.message}`));
      child.on('exit', async (status, signal) => {
        if (!child.stderr?.closed) await Promise.race([once(child, 'close'), sleep(LAST_WORDS_MS)]);
        resolve(this.describeExit(status, signal));
      });
    }).finally(() => {
      this.isRunning = false;
      rmSync(this.folder, { recursive: true, force: true });
    });
    this.lost = new Promise<string>((resolve) => {
      this.giveUp = resolve;
      void this.ended.then(resolve);
    });
    // A spawn that ran out of file descriptors has no pipes.
    if (!child.stderr) return;
    tether(child, options.stopTimeoutMs, this.folder);
    // A `--worker-bin`, or the worker's own parser of flags, names them with underscores.
    const respell = respeller('serve', settings);
    createInterface({ input: child.stderr }).on('line', (written) => {
      const line = respell(written);
      if (this.onOutput) this.onOutput(line);
      else if (line.trim() !== '' && this.earlyLines.push(line) > 100) this.earlyLines.shift();
    });
  }

  get pid(): number | undefined {
    return this.child.pid;
  }

  /** Rejects with the worker's own message if it ends first. From then on a worker that hangs is killed. */
  async whenReady(onOutput: (line: string) => void): Promise<WorkerLink> {
    const { executable, hangTimeoutMs } = this.options;
    const onHang = (symptom: string): void => {
      // It answers nothing while it saves its KV.
      if (this.isStopping) return;
      this.hang = `the worker ${symptom} for ${hangTimeoutMs / 1000} s (--hang-timeout), and was killed`;
      this.child.kill('SIGKILL');
      this.giveUp(this.hang);
    };
    const endWatch = hangTimeoutMs > 0 ? watchLoad(this.pid, Boolean(executable), hangTimeoutMs, onHang) : undefined;
    const link = await this.connect().finally(endWatch);
    if (hangTimeoutMs > 0) {
      const watchdog = new Watchdog(link, hangTimeoutMs, onHang);
      link.onDemand = () => watchdog.wake();
    }
    this.onOutput = onOutput;
    for (const line of this.earlyLines.splice(0)) onOutput(line);
    return link;
  }

  async stop(): Promise<void> {
    this.isStopping = true;
    this.child.kill('SIGTERM');
    // A stopped process would sit on that signal.
    this.child.kill('SIGCONT');
    const stopTimer = startTimer(this.options.stopTimeoutMs, () => this.child.kill('SIGKILL'));
    await this.ended;
    stopTimer();
  }

  /** Polls the socket itself, because gRPC would back off for seconds after its first miss. */
  private async connect(): Promise<WorkerLink> {
    // gRPC loads while the worker does.
    const { WorkerLink } = await import('./link.js');
    while (this.isRunning && !(await acceptsConnections(this.socket))) await sleep(POLL_MS);
    if (!this.isRunning) throw new Error(await this.ended);
    try {
      return await WorkerLink.connect(this.socket);
    } catch (error) {
      const lastWords = await Promise.race([this.ended, sleep(2 * LAST_WORDS_MS)]);
      await this.stop();
      throw lastWords ? new Error(lastWords) : error;
    }
  }

  private describeExit(status: number | null, signal: NodeJS.Signals | null): string {
    if (this.hang) return this.hang;
    const lastLine = this.earlyLines.at(-1)?.replace(/^rekindle worker: /, '');
    if (!signal) return lastLine ?? `the worker exited with status ${status}`;
    const hint = signal === 'SIGKILL' ? ', perhaps for lack of memory' : '';
    return `the worker was ended by ${signal}${hint}${lastLine ? `: ${lastLine}` : ''}`;
  }
}
