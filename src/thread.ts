import type { Worker } from 'node:worker_threads';
import { startTimer } from './time-limit.js';

/** A thread that is silent for `ms` is killed, and `reason` is what its callers get. */
export interface Deadline {
  ms: number;
  reason(): Error;
}

/** A thread that answers in the order it was asked, and can be killed. Only an awaited answer keeps the process alive. */
export class Thread<Message, Answer> {
  alive = true;
  private readonly waiting: Array<{ resolve(answer: Answer): void; reject(error: Error): void }> = [];

  constructor(
    private readonly worker: Worker,
    private readonly onEnd?: () => void,
  ) {
    worker.on('message', (answer: Answer) => {
      this.waiting.shift()?.resolve(answer);
      if (!this.isBusy) worker.unref();
    });
    worker.on('error', (error) => void this.stop(error));
    worker.on('exit', () => void this.stop());
  }

  get isBusy(): boolean {
    return this.waiting.length > 0;
  }

  /** For a message that gets no answer. */
  tell(message: Message): void {
    this.worker.postMessage(message);
  }

  async ask(message: Message, deadline?: Deadline): Promise<Answer> {
    this.tell(message);
    return this.nextAnswer(deadline);
  }

  async nextAnswer(deadline?: Deadline): Promise<Answer> {
    if (!this.alive) throw new Error('the thread has stopped');
    this.worker.ref();
    const stopTimer = deadline && startTimer(deadline.ms, () => void this.stop(deadline.reason()));
    try {
      return await new Promise((resolve, reject) => this.waiting.push({ resolve, reject }));
    } finally {
      stopTimer?.();
    }
  }

  async stop(reason = new Error('the thread has stopped')): Promise<void> {
    if (!this.alive) return;
    this.alive = false;
    for (const { reject } of this.waiting.splice(0)) reject(reason);
    this.onEnd?.();
    await this.worker.terminate();
  }
}
