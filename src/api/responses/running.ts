import { RequestError } from '../../turn/errors.js';
import type { ResponseRun } from './run.js';

/** A background response's images and events exist only in memory, so pollers get this long to collect them. */
const LINGER_MS = 10 * 60_000;

/** The responses that are being made, and those that have just ended in the background. */
export class RunningResponses {
  private readonly runs = new Map<string, ResponseRun>();
  /** Their rows still say that they are in progress. */
  private readonly unstored = new WeakSet<ResponseRun>();

  add(run: ResponseRun): void {
    const { id, background } = run.response;
    this.runs.set(id, run);
    const forget = (): void => this.forget(id);
    run.accepted.then(async () => {
      await run.ended;
      if (background || this.unstored.has(run)) setTimeout(forget, LINGER_MS).unref();
      else forget();
    }, forget);
  }

  holdUnstored(run: ResponseRun): void {
    this.unstored.add(run);
  }

  /** One that was made with `store: false` cannot be looked up. */
  get(id: string): ResponseRun | undefined {
    const run = this.runs.get(id);
    return run?.response.store ? run : undefined;
  }

  forget(id: string): void {
    this.runs.delete(id);
  }

  async failAll(): Promise<void> {
    const error = new RequestError(503, 'worker_unavailable', 'The server is shutting down.');
    await Promise.all([...this.runs.values()].map((run) => run.stop(error)));
  }
}
