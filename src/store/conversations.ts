import type { Database } from './database.js';
import type { ItemLists, StoredEntry } from './items.js';

export interface StoredConversation {
  id: string;
  created_at: number;
  metadata: Record<string, string>;
}

/** A conversation's items are the list that has its id. */
export class Conversations<Entry extends StoredEntry> {
  constructor(
    private readonly database: Database,
    private readonly items: ItemLists<Entry>,
  ) {}

  create({ id, created_at, metadata }: StoredConversation, entries: Entry[]): void {
    this.database.run('INSERT INTO conversations VALUES (?, ?, ?)', id, created_at, JSON.stringify(metadata));
    this.items.append(id, entries);
  }

  get(id: string): StoredConversation | undefined {
    const row = this.database.first<{ created_at: number; metadata: string }>(
      'SELECT * FROM conversations WHERE id = ?',
      id,
    );
    return row && { id, created_at: row.created_at, metadata: JSON.parse(row.metadata) };
  }

  setMetadata(id: string, metadata: StoredConversation['metadata']): void {
    this.database.run('UPDATE conversations SET metadata = ? WHERE id = ?', JSON.stringify(metadata), id);
  }

  delete(id: string): void {
    this.database.run('DELETE FROM conversations WHERE id = ?', id);
    this.items.clear(id);
  }
}
