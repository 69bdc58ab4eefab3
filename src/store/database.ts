import { randomBytes } from 'node:crypto';
import { closeSync, openSync } from 'node:fs';
import Sqlite from 'libsql';

/** Kept in SQLite's `user_version`. It covers the tables and the JSON in them. */
export const FORMAT_VERSION = 1;

/** Servers that share a state folder share the file, and each write is short. */
const BUSY_MS = 5000;
const RETRY_MS = 10;

const TABLES = `
  CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
  CREATE TABLE responses (
    id TEXT PRIMARY KEY,
    parent TEXT,
    runner TEXT, -- the server that is making it; null once it has ended
    object TEXT, -- without its output; null once it is deleted and only its descendants need it
    created_at INTEGER NOT NULL
  );
  CREATE INDEX responses_by_parent ON responses (parent) WHERE parent IS NOT NULL;
  CREATE INDEX responses_by_runner ON responses (runner) WHERE runner IS NOT NULL;
  CREATE TABLE conversations (id TEXT PRIMARY KEY, created_at INTEGER NOT NULL, metadata TEXT NOT NULL);
  CREATE TABLE items (place INTEGER PRIMARY KEY, list TEXT NOT NULL, id TEXT NOT NULL, entry TEXT NOT NULL);
  CREATE INDEX items_by_list ON items (list, place);
  CREATE INDEX items_by_id ON items (id, list);`;

export const IN_MEMORY = ':memory:';

type Value = string | number | null;

/** The SQLite file of stored responses and conversations. A write that has returned is on disk. */
export class Database {
  private readonly connection: Sqlite.Database;
  private readonly statements = new Map<string, Sqlite.Statement<[Value[]]>>();

  constructor(path: string) {
    // It holds conversations, so only its owner may read it. SQLite gives its side files the same mode.
    if (path !== IN_MEMORY) closeSync(openSync(path, 'a', 0o600));
    this.connection = new Sqlite(path);
    this.connection.exec(`PRAGMA busy_timeout = ${BUSY_MS}`);
    this.checkVersion();
    this.enterWalMode();
    this.connection.exec('PRAGMA synchronous = FULL; PRAGMA secure_delete = ON');
    this.transaction(() => {
      if (this.checkVersion() === 0) this.create();
    });
  }

  /** A random key that was made with the file. */
  get secret(): Buffer {
    return Buffer.from(
      this.first<{ value: string }>("SELECT value FROM settings WHERE name = 'secret'")?.value ?? '',
      'hex',
    );
  }

  all<Row>(sql: string, ...values: Value[]): Row[] {
    return this.prepare(sql).all(values) as Row[];
  }

  first<Row>(sql: string, ...values: Value[]): Row | undefined {
    return this.all<Row>(sql, ...values)[0];
  }

  /** The number of rows that it changed. */
  run(sql: string, ...values: Value[]): number {
    return this.prepare(sql).run(values).changes;
  }

  /** Inside another transaction, it is part of that one. */
  transaction<T>(body: () => T): T {
    if (this.connection.inTransaction) return body();
    this.connection.exec('BEGIN IMMEDIATE');
    try {
      const result = body();
      this.connection.exec('COMMIT');
      return result;
    } catch (error) {
      // A full disk rolls back by itself.
      if (this.connection.inTransaction) this.connection.exec('ROLLBACK');
      throw error;
    }
  }

  /** Moves the write-ahead log into the file, which can then be copied alone. The log also holds deleted text. */
  checkpoint(): void {
    try {
      this.connection.exec('PRAGMA wal_checkpoint(TRUNCATE)');
    } catch {
      // Nothing is lost: the next start reads the log.
    }
  }

  /** SQLite does not wait here for another server that is making the same new file. */
  private enterWalMode(): void {
    for (const deadline = performance.now() + BUSY_MS; ; ) {
      try {
        return void this.connection.exec('PRAGMA journal_mode = WAL');
      } catch (error) {
        if ((error as { code?: string }).code !== 'SQLITE_BUSY' || performance.now() > deadline) throw error;
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, RETRY_MS);
      }
    }
  }

  private prepare(sql: string): Sqlite.Statement<[Value[]]> {
    const statement = this.statements.get(sql) ?? this.connection.prepare<[Value[]]>(sql);
    this.statements.set(sql, statement);
    return statement;
  }

  private checkVersion(): number {
    const version = this.first<{ user_version: number }>('PRAGMA user_version')?.user_version ?? 0;
    if (version <= FORMAT_VERSION) return version;
    throw new Error(`its format is version ${version}, and this release reads up to version ${FORMAT_VERSION}`);
  }

  private create(): void {
    this.connection.exec(`${TABLES} PRAGMA user_version = ${FORMAT_VERSION};`);
    this.run("INSERT INTO settings VALUES ('secret', ?)", randomBytes(32).toString('hex'));
  }
}
