import type { Database } from './database.js';

/** An item of the wire API, with whatever the server keeps beside it. */
export interface StoredEntry {
  item: { id: string };
}

export interface PageQuery {
  limit: number;
  order: 'asc' | 'desc';
  /** An item's id. */
  after?: string;
}

/** Ordered lists of items: each response's input and output, and each conversation. */
export class ItemLists<Entry extends StoredEntry> {
  constructor(private readonly database: Database) {}

  append(list: string, entries: Entry[]): void {
    for (const entry of entries) {
      const json = JSON.stringify(entry);
      this.database.run('INSERT INTO items (list, id, entry) VALUES (?, ?, ?)', list, entry.item.id, json);
    }
  }

  all(list: string): Entry[] {
    return this.select('list = ? ORDER BY place', list);
  }

  /** Undefined if `after` is not in the list. */
  page(list: string, { limit, order, after }: PageQuery): { entries: Entry[]; hasMore: boolean } | undefined {
    const [beyond, end] = order === 'asc' ? ['>', 0] : ['<', Number.MAX_SAFE_INTEGER];
    const start = after === undefined ? end : this.placeOf(list, after);
    if (start === undefined) return undefined;
    const entries = this.select(
      `list = ? AND place ${beyond} ? ORDER BY place ${order} LIMIT ?`,
      list,
      start,
      limit + 1,
    );
    return { entries: entries.slice(0, limit), hasMore: entries.length > limit };
  }

  has(list: string, id: string): boolean {
    return this.placeOf(list, id) !== undefined;
  }

  get(list: string, id: string): Entry | undefined {
    return this.select('id = ? AND list = ?', id, list)[0];
  }

  /** The oldest item with this id in any list. Later ones are copies that a client sent back. */
  find(id: string): Entry | undefined {
    return this.select('place = (SELECT min(place) FROM items WHERE id = ?)', id)[0];
  }

  /** The list of the item that `find` gives. */
  listOf(id: string): string | undefined {
    return this.database.first<{ list: string }>('SELECT list FROM items WHERE id = ? ORDER BY place LIMIT 1', id)
      ?.list;
  }

  remove(list: string, id: string): boolean {
    return this.database.run('DELETE FROM items WHERE id = ? AND list = ?', id, list) > 0;
  }

  clear(list: string): void {
    this.database.run('DELETE FROM items WHERE list = ?', list);
  }

  private placeOf(list: string, id: string): number | undefined {
    return this.database.first<{ place: number }>('SELECT place FROM items WHERE id = ? AND list = ?', id, list)?.place;
  }

  private select(condition: string, ...values: (string | number)[]): Entry[] {
    const rows = this.database.all<{ entry: string }>(`SELECT entry FROM items WHERE ${condition}`, ...values);
    return rows.map((row) => JSON.parse(row.entry));
  }
}
