import { cancelled } from '../errors.js';
import { Lock, type Release } from '../lock.js';
import { Transcript } from './transcript.js';
import type { TranscriptFiles } from './transcript-files.js';

/** The locks and transcripts of named sessions. Their KV is the worker's. */
export class Sessions {
  private readonly locks = new Map<string, Lock>();
  /** The least recently used first. */
  private readonly transcripts = new Map<string, { transcript: Transcript; bytes: number }>();
  private totalBytes = 0;

  constructor(
    private readonly budgetBytes: number,
    private readonly files?: TranscriptFiles,
  ) {}

  get lockCount(): number {
    return this.locks.size;
  }

  async lock(id: string, signal?: AbortSignal): Promise<Release> {
    // Checked first, because a lock that is never taken is never removed.
    if (signal?.aborted) throw cancelled();
    const lock = this.locks.get(id) ?? new Lock(() => this.locks.delete(id));
    this.locks.set(id, lock);
    const release = await lock.acquire(signal);
    await this.recall(id);
    return release;
  }

  /** Brings a saved transcript into memory, where it stays at least until the next is kept or recalled. */
  async recall(id: string): Promise<void> {
    const saved = this.transcripts.has(id) ? undefined : await this.files?.read(id);
    if (saved && !this.transcripts.has(id)) this.hold(id, saved, true);
  }

  /** The caller holds the lock, and calls `keep` when its turn has ended. */
  transcriptOf(id: string): Transcript {
    return this.transcripts.get(id)?.transcript ?? new Transcript();
  }

  keep(id: string, transcript: Transcript): void {
    this.hold(id, transcript, false);
    this.files?.write(id, transcript);
  }

  async forget(id: string): Promise<void> {
    // The file goes first, or a recall that is under way could bring it back.
    if (this.files) await this.files.remove(id);
    this.drop(id);
  }

  /** Resolves once every transcript is on disk. */
  async settled(): Promise<void> {
    await this.files?.settled();
  }

  private hold(id: string, transcript: Transcript, mustStay: boolean): void {
    this.drop(id);
    const bytes = transcript.bytes;
    this.transcripts.set(id, { transcript, bytes });
    this.totalBytes += bytes;
    for (const oldest of this.transcripts.keys()) {
      if (this.totalBytes <= this.budgetBytes || (mustStay && oldest === id)) break;
      this.drop(oldest);
    }
  }

  private drop(id: string): void {
    this.totalBytes -= this.transcripts.get(id)?.bytes ?? 0;
    this.transcripts.delete(id);
  }
}
