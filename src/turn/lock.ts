import { cancelled } from './errors.js';

/** Calling it again does nothing. */
export type Release = () => void;

/** First come, first served. A waiter whose signal fires leaves the line. */
export class Lock {
  private held = false;
  private readonly waiters = new Set<() => void>();

  constructor(private readonly onIdle?: () => void) {}

  async acquire(signal?: AbortSignal): Promise<Release> {
    if (signal?.aborted) throw cancelled();
    if (this.held) await this.waitInLine(signal);
    this.held = true;
    let released = false;
    return () => {
      if (!released) this.handOn();
      released = true;
    };
  }

  private waitInLine(signal?: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      const leave = (): void => {
        this.waiters.delete(enter);
        reject(cancelled());
      };
      const enter = (): void => {
        signal?.removeEventListener('abort', leave);
        resolve();
      };
      signal?.addEventListener('abort', leave, { once: true });
      this.waiters.add(enter);
    });
  }

  private handOn(): void {
    const [next] = this.waiters;
    if (next) {
      this.waiters.delete(next);
      next();
    } else {
      this.held = false;
      this.onIdle?.();
    }
  }
}
