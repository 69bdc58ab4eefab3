import { cancelled } from '../errors.js';
import { Lock, type Release } from '../lock.js';
import { Transcript } from './transcript.js';

/** The locks and transcripts of named sessions. Their KV is the worker's. */
export class Sessions {
  private readonly locks = new Map<string, Lock>();
  /** The least recently used first. */
  private readonly transcripts = new Map<string, { transcript: Transcript; bytes: number }>();
  private totalBytes = 0;

  constructor(private readonly budgetBytes: number) {}

  get lockCount(): number {
    return this.locks.size;
  }

  async lock(id: string, signal?: AbortSignal): Promise<Release> {
    // Checked first, because a lock that is never taken is never removed.
    if (signal?.aborted) throw cancelled();
    const lock = this.locks.get(id) ?? new Lock(() => this.locks.delete(id));
    this.locks.set(id, lock);
    return lock.acquire(signal);
  }

  /** The caller holds the lock, and calls `keep` when its turn has ended. */
  transcriptOf(id: string): Transcript {
    return this.transcripts.get(id)?.transcript ?? new Transcript();
  }

  keep(id: string, transcript: Transcript): void {
    this.forget(id);
    const bytes = transcript.bytes;
    this.transcripts.set(id, { transcript, bytes });
    this.totalBytes += bytes;
    for (const oldest of this.transcripts.keys()) {
      if (this.totalBytes <= this.budgetBytes) break;
      this.forget(oldest);
    }
  }

  forget(id: string): void {
    this.totalBytes -= this.transcripts.get(id)?.bytes ?? 0;
    this.transcripts.delete(id);
  }
}
