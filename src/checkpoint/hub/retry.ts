/** When a failed request to the hub is tried again. */
import { setTimeout as sleep } from 'node:timers/promises';
import { CheckpointError } from '../../../models/error.js';
import type { ResolveOptions } from '../types.js';
import { HubError, PassingError } from './error.js';

const defaultPatienceSeconds = 60;
const firstDelayMs = 250;
const longestDelayMs = 8000;
/** The hub counts requests in windows of five minutes. */
const longestRetryAfterMs = 300_000;

/** `Retry-After` holds seconds or a date. The hub's own `RateLimit` holds seconds as `t`. */
export function retryAfterMs(status: number, headers: Pick<Headers, 'get'>): number {
  const reset = status === 429 ? /\bt=(\d+)/.exec(headers.get('ratelimit') ?? '')?.[1] : undefined;
  const text = headers.get('retry-after') ?? reset ?? '';
  return Math.max(0, /^[\d.]+$/.test(text) ? 1000 * Number(text) : Date.parse(text) - Date.now()) || 0;
}

function patienceMs({ REKINDLE_RETRY_SECONDS: text }: NodeJS.ProcessEnv): number {
  const seconds = Number(text || defaultPatienceSeconds);
  if (seconds >= 0) return 1000 * seconds;
  throw new CheckpointError('REKINDLE_RETRY_SECONDS must be a number of seconds');
}

/** A run of failures, which ends in an error once it has lasted too long. */
export class BackOff {
  private readonly patienceMs: number;
  private failures = 0;
  private startMs = 0;

  constructor(private readonly options: ResolveOptions) {
    this.patienceMs = patienceMs(options.env ?? process.env);
  }

  /** Progress has been made, so the next failure starts a new run. */
  reset(): void {
    this.failures = 0;
  }

  /** Resolves when it is time for another try, or throws if there is to be none. */
  async after(error: unknown): Promise<void> {
    const { signal, onNotice } = this.options;
    signal?.throwIfAborted();
    if (!(error instanceof PassingError)) throw error;
    if (this.failures === 0) this.startMs = performance.now();
    if (performance.now() - this.startMs >= this.patienceMs) throw error;
    const delayMs = Math.max(error.retryAfterMs, Math.min(firstDelayMs * 2 ** this.failures++, longestDelayMs));
    const seconds = Math.ceil(delayMs / 1000);
    if (delayMs > longestRetryAfterMs) throw new HubError(`${error.message}, and asks for a wait of ${seconds} s`);
    if (delayMs >= 1000) onNotice?.(`${error.message}; trying again in ${seconds} s`);
    await sleep(delayMs, undefined, { signal });
  }
}

export async function patiently<T>(options: ResolveOptions, attempt: () => Promise<T>): Promise<T> {
  for (const backOff = new BackOff(options); ; ) {
    try {
      return await attempt();
    } catch (error) {
      await backOff.after(error);
    }
  }
}
