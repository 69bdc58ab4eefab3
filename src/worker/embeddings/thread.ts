import { Worker } from 'node:worker_threads';
import type { EmbeddingModel } from '../../checkpoint/embedding-model.js';
import { compiledPath } from '../../paths.js';
import { messageOf } from '../errors.js';
import type { ThreadAnswer } from './thread-main.js';

/** Hands batches to `thread-main.ts`, and starts that thread again if it has died. */
export class ModelThread {
  private thread: Worker | undefined;
  private readonly waiting: ((answer: ThreadAnswer) => void)[] = [];

  constructor(private readonly model: EmbeddingModel) {}

  run(texts: number[][]): Promise<Float32Array[]> {
    this.thread ??= this.start();
    this.thread.postMessage(texts);
    return new Promise((resolve, reject) => {
      this.waiting.push((answer) => ('error' in answer ? reject(new Error(answer.error)) : resolve(answer.vectors)));
    });
  }

  /** A process that exits while the runtime computes would crash. */
  async idle(): Promise<void> {
    if (this.waiting.length > 0) await this.run([[0]]).catch(() => {});
  }

  private start(): Worker {
    // Native code reads the process's own environment, and not a thread's copy of it.
    process.env.ORT_DISABLE_TELEMETRY = '1';
    const thread = new Worker(compiledPath('worker/embeddings/thread-main.js'), { workerData: this.model });
    thread.on('message', (answer: ThreadAnswer) => this.waiting.shift()?.(answer));
    thread.on('error', (error) => {
      this.thread = undefined;
      for (const settle of this.waiting.splice(0)) settle({ error: messageOf(error) });
    });
    return thread;
  }
}
