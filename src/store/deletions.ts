import type { Database } from './database.js';

/** The sessions whose text has left the store, and whose KV is still to be removed. They outlast a restart. */
export class Deletions {
  constructor(private readonly database: Database) {}

  get pending(): string[] {
    return this.database.all<{ name: string }>('SELECT name FROM deleted_sessions').map(({ name }) => name);
  }

  /** In the same write as the deletion. */
  record(sessions: string[]): void {
    this.database.askForRebuild();
    for (const name of sessions) this.database.run('INSERT OR IGNORE INTO deleted_sessions VALUES (?)', name);
  }

  complete(sessions: string[]): void {
    for (const name of sessions) this.database.run('DELETE FROM deleted_sessions WHERE name = ?', name);
  }
}
