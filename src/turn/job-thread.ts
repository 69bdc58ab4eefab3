import { parentPort, Worker } from 'node:worker_threads';
import { compiledPath } from '../paths.js';
import { messageOf } from './errors.js';
import { Lock } from './lock.js';

const HEAP_MEGABYTES = 1024;
/** Starting a thread on a busy machine is not a job's fault, so it has a limit of its own. */
const START_MS = 60_000;

/** The job went past a limit. The message says which, and lacks a subject. */
export class Overrun extends Error {}

/** The job threw. */
export class JobFailure extends Error {}

export interface TimeLimit {
  ms: number;
  flag?: string;
}

type Answer<T> = { value: T } | { error: string };

/** `program` is a file under `src/` that calls `serveJobs`. It loads now, and then waits for its setup. */
export function bootThread(program: string): Worker {
  const resourceLimits = { maxOldGenerationSizeMb: HEAP_MEGABYTES, maxYoungGenerationSizeMb: 16 };
  return new Worker(compiledPath(program), { resourceLimits });
}

/** Runs jobs one at a time on a thread that can be killed, so that none stalls the streams or ends the server. */
export class JobThread<Order, Result, Greeting = undefined> {
  private thread: Worker | undefined;
  private readonly oneAtATime = new Lock();

  constructor(
    private readonly program: string,
    private readonly setup: unknown,
    private readonly limit: TimeLimit,
  ) {}

  /** The first job does this by itself, as does the one after an overrun. */
  start(thread = bootThread(this.program)): Promise<Greeting> {
    thread.postMessage(this.setup);
    thread.on('error', () => this.discard(thread));
    this.thread = thread;
    return this.nextAnswer(thread, { ms: START_MS });
  }

  /** `signal` ends only the wait for the jobs ahead. */
  async run(order: Order, signal: AbortSignal): Promise<Result> {
    const release = await this.oneAtATime.acquire(signal);
    try {
      if (!this.thread) await this.start();
      const thread = this.thread as Worker;
      thread.postMessage(order);
      return await this.nextAnswer(thread, this.limit);
    } finally {
      release();
    }
  }

  close(): void {
    if (this.thread) this.discard(this.thread);
  }

  private discard(thread: Worker): void {
    if (this.thread === thread) this.thread = undefined;
    void thread.terminate();
  }

  private nextAnswer<T>(thread: Worker, { ms, flag }: TimeLimit): Promise<T> {
    return new Promise((resolve, reject) => {
      const settle = (answer: Answer<T> | Error): void => {
        clearTimeout(timer);
        thread.off('message', settle).off('error', onError).unref();
        if (answer instanceof Error) reject(answer);
        else if ('error' in answer) reject(new JobFailure(answer.error));
        else resolve(answer.value);
      };
      const onError = (error: NodeJS.ErrnoException): void => {
        const isMemory = error.code === 'ERR_WORKER_OUT_OF_MEMORY';
        settle(isMemory ? new Overrun(`needed more than ${HEAP_MEGABYTES} MiB of memory`) : error);
      };
      const timer = setTimeout(() => {
        this.discard(thread);
        settle(new Overrun(`did not finish within the limit of ${ms / 1000} s${flag ? ` (${flag})` : ''}`));
      }, ms);
      thread.on('message', settle).on('error', onError);
    });
  }
}

function answer<T>(compute: () => T): void {
  let message: Answer<T>;
  try {
    message = { value: compute() };
  } catch (error) {
    message = { error: messageOf(error) };
  }
  parentPort?.postMessage(message);
}

/** The thread's side of a `JobThread`. */
export function serveJobs<Setup, Order, Result, Greeting = undefined>(
  setUp: (setup: Setup) => { greeting?: Greeting; run(order: Order): Result },
): void {
  parentPort?.once('message', (setup: Setup) =>
    answer(() => {
      const { greeting, run } = setUp(setup);
      parentPort?.on('message', (order: Order) => answer(() => run(order)));
      return greeting;
    }),
  );
}
