import { LRUCache } from 'lru-cache';
import { cancelled } from '../errors.js';
import { Lock, type Release } from '../lock.js';
import { KnownReplies } from './known-replies.js';
import { Transcript } from './transcript.js';
import type { TranscriptFiles } from './transcript-files.js';

/** The locks and transcripts of named sessions. Their KV is the worker's. */
export class Sessions {
  readonly knownReplies: KnownReplies;
  private readonly locks = new Map<string, Lock>();
  private readonly transcripts: LRUCache<string, Transcript>;

  constructor(
    private readonly budgetBytes: number,
    private readonly files?: TranscriptFiles,
  ) {
    this.transcripts = new LRUCache({ maxSize: budgetBytes });
    this.knownReplies = new KnownReplies(budgetBytes, files);
  }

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
    if (!saved || this.transcripts.has(id)) return;
    this.transcripts.set(id, saved, { size: Math.min(saved.bytes, this.budgetBytes) });
  }

  /** The caller holds the lock, and calls `keep` when its turn has ended. */
  transcriptOf(id: string): Transcript {
    return this.transcripts.peek(id) ?? new Transcript();
  }

  keep(id: string, transcript: Transcript): void {
    // The cache would keep the old size of a value that it already has.
    this.transcripts.delete(id);
    this.transcripts.set(id, transcript, { size: transcript.bytes });
    this.files?.write(id, transcript);
  }

  async forget(id: string): Promise<void> {
    // The file goes first, or a recall that is under way could bring it back.
    if (this.files) await this.files.remove(id);
    this.transcripts.delete(id);
  }

  /** Resolves once every transcript is on disk. */
  async settled(): Promise<void> {
    await this.files?.settled();
  }
}
