import { Worker } from 'node:worker_threads';
import { compiledPath } from '../../paths.js';
import { Thread } from '../../thread.js';
import type { EncoderInput, ThreadAnswer, ThreadSetup } from './thread-main.js';

/** Hands batches to `thread-main.ts`, and starts that thread again if it has died. */
export class ModelThread {
  private thread: Thread<EncoderInput[], ThreadAnswer> | undefined;

  constructor(private readonly setup: ThreadSetup) {}

  async run(texts: EncoderInput[]): Promise<Float32Array[]> {
    if (!this.thread?.alive) this.thread = new Thread(this.start());
    const answer = await this.thread.ask(texts);
    if ('error' in answer) throw new Error(answer.error);
    return answer.vectors;
  }

  /** A process that exits while the runtime computes would crash. */
  async idle(): Promise<void> {
    if (this.thread?.isBusy) await this.run([{ ids: [0], typeIds: [0] }]).catch(() => {});
  }

  private start(): Worker {
    // Native code reads the process's own environment, and not a thread's copy of it.
    process.env.ORT_DISABLE_TELEMETRY = '1';
    return new Worker(compiledPath('worker/embeddings/thread-main.js'), { workerData: this.setup });
  }
}
