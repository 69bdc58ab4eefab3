import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { connect } from 'node:net';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { WorkerLink } from './link.js';

const POLL_MS = 20;
const STOP_GRACE_MS = 5000;
/** How long a dead worker's last words may take, where a child of its own keeps the pipe open. */
const LAST_WORDS_MS = 500;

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

/** One run of the worker's executable. */
export class WorkerProcess {
  /** Resolves to one line that says why it ended. */
  readonly ended: Promise<string>;
  private readonly child: ChildProcess;
  private isRunning = true;
  private isReady = false;
  private readonly earlyLines: string[] = [];

  constructor(
    [executable, ...args]: [string, ...string[]],
    private readonly onOutput: (line: string) => void,
  ) {
    // The worker takes the end of its input to mean that its parent is gone.
    const child = spawn(executable, args, { stdio: ['pipe', 'ignore', 'pipe'] });
    this.child = child;
    createInterface({ input: child.stderr }).on('line', (line) => {
      if (this.isReady) onOutput(line);
      else if (line.trim() !== '' && this.earlyLines.push(line) > 100) this.earlyLines.shift();
    });
    this.ended = new Promise<string>((resolve) => {
      child.on('error', (error) => resolve(`the worker ${executable} cannot be run: ${error.message}`));
      child.on('exit', async (status, signal) => {
        if (!child.stderr.closed) await Promise.race([once(child, 'close'), sleep(LAST_WORDS_MS)]);
        resolve(this.describeExit(status, signal));
      });
    }).finally(() => {
      this.isRunning = false;
    });
  }

  get pid(): number | undefined {
    return this.child.pid;
  }

  /** Polls the socket itself, because gRPC would back off for seconds after its first miss. */
  async whenReady(socket: string): Promise<WorkerLink> {
    while (this.isRunning && !(await acceptsConnections(socket))) await sleep(POLL_MS);
    if (!this.isRunning) throw new Error(await this.ended);
    try {
      const link = await WorkerLink.connect(socket);
      this.isReady = true;
      for (const line of this.earlyLines.splice(0)) this.onOutput(line);
      return link;
    } catch (error) {
      const lastWords = await Promise.race([this.ended, sleep(2 * LAST_WORDS_MS)]);
      await this.stop();
      throw lastWords ? new Error(lastWords) : error;
    }
  }

  async stop(): Promise<void> {
    this.child.kill('SIGTERM');
    const timer = setTimeout(() => this.child.kill('SIGKILL'), STOP_GRACE_MS);
    await this.ended;
    clearTimeout(timer);
  }

  private describeExit(status: number | null, signal: NodeJS.Signals | null): string {
    const lastLine = this.earlyLines.at(-1)?.replace(/^rekindle worker: /, '');
    if (!signal) return lastLine ?? `the worker exited with status ${status}`;
    const hint = signal === 'SIGKILL' ? ', perhaps for lack of memory' : '';
    return `the worker was ended by ${signal}${hint}${lastLine ? `: ${lastLine}` : ''}`;
  }
}
