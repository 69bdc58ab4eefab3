import { Worker } from 'node:worker_threads';
import { compiledPath } from '../../paths.js';
import { invalidValue, limitExceeded, messageOf } from '../errors.js';
import { Lock } from '../lock.js';
import type { BuiltPrompt, PromptOrder, TemplateSetup } from './builder.js';
import type { TemplateFacts, ThreadAnswer } from './thread.js';

const HEAP_MEGABYTES = 1024;
/** Starting a thread on a busy machine is not the template's fault, so it has a limit of its own. */
const START_MS = 60_000;

class Overrun extends Error {}

/** Builds prompts on a thread that can be killed, so that no template stalls the streams or takes the server down. */
export class PromptRenderer {
  private thread: Worker | undefined;
  private readonly oneAtATime = new Lock();

  constructor(
    private readonly setup: TemplateSetup,
    private readonly timeoutMs: number,
  ) {}

  start(): Promise<TemplateFacts> {
    const thread = new Worker(compiledPath('turn/prompt/thread.js'), {
      workerData: this.setup,
      resourceLimits: { maxOldGenerationSizeMb: HEAP_MEGABYTES, maxYoungGenerationSizeMb: 16 },
    });
    thread.on('error', () => this.discard(thread));
    this.thread = thread;
    return this.nextAnswer(thread, START_MS);
  }

  async build(order: PromptOrder, signal: AbortSignal): Promise<BuiltPrompt> {
    const release = await this.oneAtATime.acquire(signal);
    try {
      if (!this.thread) await this.start();
      const thread = this.thread as Worker;
      thread.postMessage(order);
      return await this.nextAnswer(thread, this.timeoutMs);
    } catch (error) {
      if (error instanceof Overrun) throw limitExceeded('messages', `The chat template ${error.message}.`);
      throw invalidValue('messages', `The chat template failed on this request: ${messageOf(error)}`);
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

  private nextAnswer<T>(thread: Worker, limitMs: number): Promise<T> {
    return new Promise((resolve, reject) => {
      const settle = (answer: ThreadAnswer<T> | Error): void => {
        clearTimeout(timer);
        thread.off('message', settle).off('error', onError);
        if (answer instanceof Error) reject(answer);
        else if ('error' in answer) reject(new Error(answer.error));
        else resolve(answer.value);
      };
      const onError = (error: NodeJS.ErrnoException): void => {
        const isMemory = error.code === 'ERR_WORKER_OUT_OF_MEMORY';
        settle(isMemory ? new Overrun(`needed more than ${HEAP_MEGABYTES} MiB of memory`) : error);
      };
      const timer = setTimeout(() => {
        this.discard(thread);
        settle(new Overrun(`did not finish within the limit of ${limitMs / 1000} s (--template-timeout)`));
      }, limitMs);
      thread.on('message', settle).on('error', onError);
    });
  }
}
