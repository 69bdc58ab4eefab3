import type { Logger } from 'pino';
import type { ModelFacts } from '../../proto/generated/worker.js';
import type { WorkerSettings } from '../settings/types.js';
import { WorkerFailure } from './failures.js';
import type { WorkerLink } from './link.js';
import { type ProcessOptions, WorkerProcess } from './process.js';

const FIRST_BACK_OFF_MS = 250;
/** A worker that has run this long starts the back-off afresh. */
const STABLE_MS = 60_000;

export interface SupervisorOptions extends ProcessOptions {
  longestBackOffMs: number;
}

/** What the server keeps from the first worker to build prompts with. */
const promptFacts = ({ tokenCount, addedTokens, chatTemplate, toolChatTemplate }: ModelFacts): string =>
  JSON.stringify([tokenCount, addedTokens, chatTemplate, toolChatTemplate]);

/** Starts the worker, and starts it again whenever it dies or hangs. */
export class Supervisor {
  /** By what became of the worker before. */
  readonly restarts = { exited: 0, hung: 0 };
  private process: WorkerProcess;
  private current: WorkerLink | undefined;
  private latestFacts: ModelFacts | undefined;
  private isStopping = false;
  private backOffMs = FIRST_BACK_OFF_MS;
  private restartTimer: NodeJS.Timeout | undefined;

  /** Spawns the worker at once, so that it loads while the rest of the server does. */
  constructor(
    private readonly settings: Partial<WorkerSettings>,
    private readonly options: SupervisorOptions,
  ) {
    this.process = new WorkerProcess(settings, options);
  }

  get isUp(): boolean {
    return this.current !== undefined;
  }

  get workerPid(): number | undefined {
    return this.process.pid;
  }

  /** Of the last worker that was ready. A new one may have found other free memory, and so another context. */
  get facts(): ModelFacts {
    return this.latestFacts ?? this.link.facts;
  }

  get link(): WorkerLink {
    if (this.current) return this.current;
    throw new WorkerFailure(this.isStopping ? 'The server is shutting down.' : 'The worker is down and is restarting.');
  }

  /** Waits for the worker, and rejects with its own message if it ends before it is ready. */
  async attach(log: Logger): Promise<void> {
    const worker = this.process;
    const link = await worker.whenReady((line) => log.warn({ line }, 'worker_output'));
    if (promptFacts(link.facts) !== promptFacts(this.latestFacts ?? link.facts)) {
      link.close();
      await worker.stop();
      throw new Error("the model's tokenizer or template has changed since the server started: restart the server");
    }
    const readyAt = performance.now();
    this.current = link;
    this.latestFacts = link.facts;
    void worker.lost.then((cause) => {
      this.current = undefined;
      link.close();
      if (performance.now() - readyAt > STABLE_MS) this.backOffMs = FIRST_BACK_OFF_MS;
      this.restartLater(cause, log);
    });
  }

  /** Asks the worker each time, so that nothing ticks while nobody asks. */
  async isHealthy(): Promise<boolean> {
    const stats = await this.current?.stats().catch(() => undefined);
    return stats !== undefined && this.isUp;
  }

  async stop(): Promise<void> {
    this.isStopping = true;
    clearTimeout(this.restartTimer);
    await this.process.stop();
  }

  private restartLater(cause: string, log: Logger): void {
    if (this.isStopping) return;
    this.restarts[this.process.hang ? 'hung' : 'exited']++;
    const delayMs = Math.min(this.backOffMs, this.options.longestBackOffMs);
    log.error({ cause, restart_in_ms: delayMs }, 'worker_down');
    this.restartTimer = setTimeout(() => void this.restart(log), delayMs);
    this.backOffMs = 2 * delayMs;
  }

  private async restart(log: Logger): Promise<void> {
    // The old one holds the model's memory until it has gone.
    await this.process.ended;
    if (this.isStopping) return;
    try {
      this.process = new WorkerProcess(this.settings, this.options);
      await this.attach(log);
      log.info({ worker_pid: this.workerPid }, 'worker_restarted');
    } catch (error) {
      this.restartLater((error as Error).message, log);
    }
  }
}
