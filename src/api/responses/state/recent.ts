import { createHash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import { type Entry, type GivenItem, type Item, isFromModel } from '../items/schema.js';

/** Roughly what an entry's objects and keys take beyond their text. */
const OVERHEAD_BYTES = 512;

interface Output {
  byKey: Map<string, Entry>;
  bytes: number;
}

/**
 * For each item, the keys under which it may come back. Vibe returns a message without its id, so that is known by
 * the client's `affinity`, its text, and how many of the client's own items precede it.
 */
function keysOf(items: (GivenItem | Item)[], affinity: string | undefined): string[][] {
  let asked = 0;
  return items.map((item) => {
    if (!isFromModel(item)) {
      if (item.type !== 'mcp_list_tools') asked++;
      return [];
    }
    const keys = [item.id, 'call_id' in item && item.call_id];
    if (item.type === 'message' && affinity) {
      const { content } = item;
      const text =
        typeof content === 'string' ? content : content.map((part) => ('text' in part ? part.text : '')).join('');
      keys.push(
        createHash('sha256')
          .update(JSON.stringify([affinity, asked, text]))
          .digest('base64'),
      );
    }
    return keys.filter((key): key is string => Boolean(key));
  });
}

/** The output of responses with `store: false`, in memory only, so that a client that sends it back resumes warm. */
export class RecentOutput {
  private readonly byKey = new Map<string, Output>();
  private readonly outputs: LRUCache<Output, true>;

  constructor(budgetBytes: number) {
    this.outputs = new LRUCache({ maxSize: Math.max(1, budgetBytes), dispose: (_, output) => this.forget(output) });
  }

  remember(input: Entry[], entries: Entry[], affinity: string | undefined): void {
    const keys = keysOf(
      [...input, ...entries].map(({ item }) => item),
      affinity,
    ).slice(input.length);
    // A client may leave out any item of a pass, so each has the pass's ids.
    const generated = new Map(entries.flatMap((entry) => (entry.generated ? [[entry.pass, entry.generated]] : [])));
    const idCount = [...generated.values()].reduce((total, { ids }) => total + ids.length, 0);
    const output: Output = {
      byKey: new Map(),
      bytes: 4 * idCount + JSON.stringify(entries).length + OVERHEAD_BYTES * (entries.length + 1),
    };
    this.outputs.set(output, true, { size: output.bytes });
    if (!this.outputs.has(output)) return;
    for (const [at, entry] of entries.entries()) {
      for (const key of keys[at] ?? []) {
        output.byKey.set(key, { ...entry, generated: generated.get(entry.pass) });
        this.byKey.set(key, output);
      }
    }
  }

  /** For each item, the entry that it was made as. */
  recall(items: GivenItem[], affinity: string | undefined): (Entry | undefined)[] {
    return keysOf(items, affinity).map((keys) => {
      const key = keys.find((each) => this.byKey.has(each)) ?? '';
      const output = this.byKey.get(key);
      if (output) this.outputs.get(output);
      return output?.byKey.get(key);
    });
  }

  private forget(output: Output): void {
    for (const key of output.byKey.keys()) if (this.byKey.get(key) === output) this.byKey.delete(key);
  }
}
