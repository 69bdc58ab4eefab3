import { parentPort, Worker } from 'node:worker_threads';
import { compiledPath } from '../paths.js';
import { Thread } from '../thread.js';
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
type AnyThread = Thread<unknown, Answer<unknown>>;

/** `program` is a file under `src/` that calls `serveJobs`. It loads now, and then waits for its setup. */
export function bootThread(program: string): Worker {
  const resourceLimits = { maxOldGenerationSizeMb: HEAP_MEGABYTES, maxYoungGenerationSizeMb: 16 };
  return new Worker(compiledPath(program), { resourceLimits });
}

async function ask<T>(thread: AnyThread, message: unknown, { ms, flag }: TimeLimit): Promise<T> {
  const reason = (): Error =>
    new Overrun(`did not finish within the limit of ${ms / 1000} s${flag ? ` (${flag})` : ''}`);
  const answer = await thread.ask(message, { ms, reason }).catch((error: NodeJS.ErrnoException) => {
    const isMemory = error.code === 'ERR_WORKER_OUT_OF_MEMORY';
    throw isMemory ? new Overrun(`needed more than ${HEAP_MEGABYTES} MiB of memory`) : error;
  });
  if ('error' in answer) throw new JobFailure(answer.error);
  return answer.value as T;
}

/** Runs jobs one at a time on a thread that can be killed, so that none stalls the streams or ends the server. */
export class JobThread<Order, Result, Greeting = undefined> {
  private thread: AnyThread | undefined;
  private readonly oneAtATime = new Lock();

  constructor(
    private readonly program: string,
    private readonly setup: unknown,
    private readonly limit: TimeLimit,
  ) {}

  /** The first job does this by itself, as does the one after an overrun. */
  start(worker = bootThread(this.program)): Promise<Greeting> {
    this.thread = new Thread(worker);
    return ask(this.thread, this.setup, { ms: START_MS });
  }

  /** `signal` ends only the wait for the jobs ahead. */
  async run(order: Order, signal: AbortSignal): Promise<Result> {
    const release = await this.oneAtATime.acquire(signal);
    try {
      if (!this.thread?.alive) await this.start();
      return await ask(this.thread as AnyThread, order, this.limit);
    } finally {
      release();
    }
  }

  close(): void {
    void this.thread?.stop();
  }
}

async function answer<T>(compute: () => T | Promise<T>): Promise<void> {
  let message: Answer<T>;
  try {
    message = { value: await compute() };
  } catch (error) {
    message = { error: messageOf(error) };
  }
  parentPort?.postMessage(message);
}

/** The thread's side of a `JobThread`. */
export function serveJobs<Setup, Order, Result, Greeting = undefined>(
  setUp: (setup: Setup) => { greeting?: Greeting; run(order: Order): Result | Promise<Result> },
): void {
  parentPort?.once('message', (setup: Setup) =>
    answer(() => {
      const { greeting, run } = setUp(setup);
      parentPort?.on('message', (order: Order) => answer(() => run(order)));
      return greeting;
    }),
  );
}
