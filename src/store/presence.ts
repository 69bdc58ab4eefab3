import { randomUUID } from 'node:crypto';
import { existsSync, mkdirSync, readdirSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import Sqlite from 'libsql';

const LOCK = 'PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE';

/**
 * Tells which of the servers that share a state folder are alive. Each holds the lock of an empty SQLite file, which
 * the system frees however the process ends. A process id would not do: ids are reused, and containers have their own.
 */
export class Presence {
  readonly name: string = randomUUID();
  private readonly lock: Sqlite.Database;

  constructor(private readonly folder: string) {
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    for (const name of readdirSync(folder)) {
      if (!name.startsWith('.') && !this.isAlive(name)) rmSync(join(folder, name), { force: true });
    }
    // It gets its name once it is locked, so that no other server takes it for a dead one's.
    const unnamed = join(folder, `.${this.name}`);
    this.lock = new Sqlite(unnamed);
    this.lock.exec(LOCK);
    renameSync(unnamed, join(folder, this.name));
  }

  isAlive(name: string): boolean {
    if (name === this.name) return true;
    const path = join(this.folder, name);
    if (!existsSync(path)) return false;
    const probe = new Sqlite(path);
    try {
      probe.exec('PRAGMA schema_version');
      return false;
    } catch (error) {
      return (error as { code?: string }).code === 'SQLITE_BUSY';
    } finally {
      probe.close();
    }
  }

  leave(): void {
    this.lock.close();
    rmSync(join(this.folder, this.name), { force: true });
  }
}
