import { LRUCache } from 'lru-cache';
import type { Database } from './database.js';

const UNSTORED_BYTES = 16 * 2 ** 20;
/** Roughly what a key and its place in the cache take. */
const OVERHEAD_BYTES = 256;

/** The approvals that have been used, each with the entry of its call once that has ended. */
export class Approvals<Entry> {
  /** Of responses that must leave nothing on the disk. The entry's JSON, or no text while there is none. */
  private readonly unstored = new LRUCache<string, string>({
    maxSize: UNSTORED_BYTES,
    sizeCalculation: (json) => json.length + OVERHEAD_BYTES,
  });

  constructor(private readonly database: Database) {}

  /** Undefined for a key that has not been claimed. */
  find(key: string): { entry?: Entry } | undefined {
    const stored = "SELECT coalesce(entry, '') AS json FROM approvals WHERE key = ?";
    const json = this.unstored.get(key) ?? this.database.first<{ json: string }>(stored, key)?.json;
    return json === undefined ? undefined : { entry: json ? JSON.parse(json) : undefined };
  }

  /** Undefined for the first claim of a key, whose caller may run the call. A later one gets what became of that. */
  async claim(key: string, response: { id: string; store: boolean }): Promise<{ entry?: Entry } | undefined> {
    const attempt = (): { entry?: Entry } | undefined => {
      const earlier = this.find(key);
      if (earlier) return earlier;
      if (response.store) this.database.run('INSERT INTO approvals VALUES (?, ?, NULL)', key, response.id);
      else this.unstored.set(key, '');
      return undefined;
    };
    return response.store ? this.database.write(attempt) : attempt();
  }

  async settle(key: string, response: { store: boolean }, entry: Entry): Promise<void> {
    const json = JSON.stringify(entry);
    if (response.store) {
      await this.database.write(() => this.database.run('UPDATE approvals SET entry = ? WHERE key = ?', json, key));
    } else if (json.length < UNSTORED_BYTES / 16) this.unstored.set(key, json);
  }
}
