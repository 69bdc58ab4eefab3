/** What a map entry, its key and a typed array cost beside the ids themselves. */
const ENTRY_BYTES = 320;

const costOf = (ids: Uint32Array): number => ids.byteLength + ENTRY_BYTES;

/** Ids by key within a byte budget. The least recently used go first. */
export class IdCache {
  private readonly entries = new Map<string, Uint32Array>();
  private usedBytes = 0;

  constructor(private readonly budgetBytes: number) {}

  get(key: string): Uint32Array | undefined {
    const ids = this.entries.get(key);
    if (ids) {
      this.entries.delete(key);
      this.entries.set(key, ids);
    }
    return ids;
  }

  /** The key must not be in the cache. */
  add(key: string, ids: Uint32Array): void {
    this.entries.set(key, ids);
    this.usedBytes += costOf(ids);
    for (const [oldestKey, oldest] of this.entries) {
      if (this.usedBytes <= this.budgetBytes) break;
      this.entries.delete(oldestKey);
      this.usedBytes -= costOf(oldest);
    }
  }
}
