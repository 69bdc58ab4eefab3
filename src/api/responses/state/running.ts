import { RequestError } from '../../../turn/errors.js';
import type { ResponseObject } from '../output/object.js';
import type { Outcome, ResponseWriter } from '../output/writer.js';

/** A background response's images and events exist only in memory, so pollers get this long to collect them. */
const LINGER_MS = 10 * 60_000;
const FIRST_RETRY_MS = 1000;
const LAST_RETRY_MS = 60_000;

export interface HeldResponse {
  readonly response: ResponseObject;
  readonly writer: ResponseWriter;
  stop(error?: RequestError): Promise<Outcome>;
}

export interface RunningResponse extends HeldResponse {
  readonly accepted: Promise<void>;
  readonly ended: Promise<Outcome>;
}

interface Ended extends HeldResponse {
  bytes: number;
  timer: NodeJS.Timeout;
}

/** The responses that are being made, and those that have just ended in the background. */
export class RunningResponses {
  private readonly runs = new Map<string, RunningResponse>();
  /** The oldest first. They hold nothing of their requests' input. */
  private readonly ended = new Map<string, Ended>();
  private endedBytes = 0;
  /** Failed ones whose rows still say that they are in progress. */
  private readonly unstored = new Map<string, HeldResponse>();

  constructor(private readonly mostEndedBytes: number) {}

  add(run: RunningResponse): void {
    const { id, background } = run.response;
    this.runs.set(id, run);
    run.accepted.then(
      async () => {
        await run.ended;
        const wasDeleted = !this.runs.delete(id);
        if (!wasDeleted && background) this.hold(run);
      },
      () => this.forget(id),
    );
  }

  /** Answers for the response until `write` succeeds, which is tried ever more rarely. */
  holdUnstored(run: RunningResponse, write: () => Promise<void>, delayMs = FIRST_RETRY_MS): void {
    const { id } = run.response;
    this.unstored.set(id, run);
    setTimeout(async () => {
      try {
        await write();
        this.unstored.delete(id);
      } catch {
        if (this.unstored.has(id)) this.holdUnstored(run, write, Math.min(2 * delayMs, LAST_RETRY_MS));
      }
    }, delayMs).unref();
  }

  /** One that was made with `store: false` cannot be looked up. */
  get(id: string): HeldResponse | undefined {
    const held = this.runs.get(id) ?? this.ended.get(id) ?? this.unstored.get(id);
    return held?.response.store ? held : undefined;
  }

  /** Stops the responses, and lets go of what is held of them. */
  async discard(ids: string[]): Promise<void> {
    await Promise.all(ids.map((id) => this.get(id)?.stop()));
    for (const id of ids) this.forget(id);
  }

  private forget(id: string): void {
    this.release(id);
    this.runs.delete(id);
    this.unstored.delete(id);
  }

  async failAll(): Promise<void> {
    const error = new RequestError(503, 'worker_unavailable', 'The server is shutting down.');
    await Promise.all([...this.runs.values()].map((run) => run.stop(error)));
  }

  /** The newest stays whatever its size, so that its own poller gets it. */
  private hold({ response, writer, ended }: RunningResponse): void {
    const { id } = response;
    const bytes = writer.size();
    const timer = setTimeout(() => this.release(id), LINGER_MS).unref();
    this.ended.set(id, { response, writer, stop: () => ended, bytes, timer });
    this.endedBytes += bytes;
    for (const oldest of this.ended.keys()) {
      if (this.endedBytes <= this.mostEndedBytes || oldest === id) return;
      this.release(oldest);
    }
  }

  private release(id: string): void {
    const ended = this.ended.get(id);
    clearTimeout(ended?.timer);
    this.endedBytes -= ended?.bytes ?? 0;
    this.ended.delete(id);
  }
}
