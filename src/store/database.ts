import { spawnSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { closeSync, openSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import Sqlite from 'libsql';
import { compiledPath } from '../paths.js';
import { FORMAT_VERSION, MIGRATIONS } from './format.js';

/** Servers that share a state folder share the file, and each write is short. */
const BUSY_MS = 10_000;
const RETRY_MS = 10;
/** A rebuild blocks for as long as it takes to copy the file, so that of a larger one waits until the server stops. */
const QUICK_REBUILD_BYTES = 8 * 2 ** 20;

const isBusy = (error: unknown): boolean => (error as { code?: string }).code?.startsWith('SQLITE_BUSY') ?? false;

/** SQLite's own wait for a lock would stop the event loop. The first attempt runs before this returns. */
async function whenUnlocked<T>(attempt: () => T): Promise<T> {
  for (const deadline = performance.now() + BUSY_MS; ; await sleep(RETRY_MS)) {
    try {
      return attempt();
    } catch (error) {
      if (!isBusy(error) || performance.now() > deadline) throw error;
    }
  }
}

export const REBUILD = "VACUUM; DELETE FROM settings WHERE name = 'needs_rebuild'";

export const IN_MEMORY = ':memory:';

type Value = string | number | null;

/** The SQLite file of stored responses and conversations. A write that has returned is on disk. */
export class Database {
  private readonly connection: Sqlite.Database;
  private readonly statements = new Map<string, Sqlite.Statement<[Value[]]>>();
  /** The scrub that has not begun yet. */
  private nextScrub: Promise<void> | undefined;
  private restsUntil = 0;

  constructor(private readonly path: string) {
    // It holds conversations, so only its owner may read it. SQLite gives its side files the same mode.
    if (path !== IN_MEMORY) closeSync(openSync(path, 'a', 0o600));
    this.connection = new Sqlite(path);
    this.connection.exec(`PRAGMA busy_timeout = ${BUSY_MS}`);
    this.checkVersion();
    this.enterWalMode();
    this.connection.exec('PRAGMA synchronous = FULL; PRAGMA secure_delete = ON');
    this.transaction(() => this.migrate());
    this.connection.exec('PRAGMA busy_timeout = 0');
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

  /** Only inside `write`. Returns the number of rows that it changed. */
  run(sql: string, ...values: Value[]): number {
    if (!this.connection.inTransaction) throw new Error('a change of the store must be inside a write');
    return this.prepare(sql).run(values).changes;
  }

  /** All changes of `body` reach the disk, or none. It waits while another process holds the lock. */
  write<T>(body: () => T): Promise<T> {
    return whenUnlocked(() => this.transaction(body));
  }

  /** `secure_delete` misses the copies that a row leaves behind when it moves between pages. A rebuild has none. */
  askForRebuild(): void {
    this.run("INSERT OR IGNORE INTO settings VALUES ('needs_rebuild', '')");
  }

  /**
   * Takes deleted text out of the file and out of the write-ahead log. A burst of deletions shares one scrub, and each
   * scrub is followed by a rest of its own length, in which the event loop serves others.
   */
  scrub(): Promise<void> {
    this.nextScrub ??= sleep(Math.max(0, this.restsUntil - performance.now())).then(() => {
      this.nextScrub = undefined;
      return whenUnlocked(() => this.scrubNow());
    });
    return this.nextScrub;
  }

  /** Afterwards the file can be copied alone. A rebuild that takes over `ms` is undone, and stays due. */
  finish(ms: number): void {
    const deadline = performance.now() + ms;
    try {
      this.connection.exec(`PRAGMA busy_timeout = ${Math.ceil(Math.min(BUSY_MS / 2, ms / 4))}`);
      this.scrubNow();
      // The rest of the time is for cutting back the log of a rebuild that was killed.
      const timeout = Math.floor(0.75 * (deadline - performance.now()));
      if (timeout <= 0 || this.path === IN_MEMORY || !this.isRebuildDue(Number.MAX_SAFE_INTEGER)) return;
      // Only a process can be stopped in the middle of a rebuild.
      spawnSync(process.execPath, [compiledPath('store/rebuild.js'), this.path], {
        timeout,
        killSignal: 'SIGKILL',
        stdio: 'ignore',
      });
      this.checkpoint();
    } catch {
      // Nothing is lost: the next start reads the log.
    }
  }

  private isRebuildDue(mostBytes: number): boolean {
    const sql =
      "SELECT 1 FROM settings, pragma_page_count, pragma_page_size WHERE name = 'needs_rebuild' AND page_count * page_size <= ?";
    return this.first(sql, mostBytes) !== undefined;
  }

  private scrubNow(): void {
    const start = performance.now();
    // Also before the rebuild, so that a disk too full for that does not keep the log.
    this.checkpoint();
    if (!this.isRebuildDue(QUICK_REBUILD_BYTES)) return;
    this.connection.exec(REBUILD);
    this.checkpoint();
    this.restsUntil = 2 * performance.now() - start;
  }

  private checkpoint(): void {
    if (!this.first<{ busy: number }>('PRAGMA wal_checkpoint(TRUNCATE)')?.busy) return;
    throw Object.assign(new Error('another process is using the write-ahead log'), { code: 'SQLITE_BUSY' });
  }

  private transaction<T>(body: () => T): T {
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

  /** SQLite does not wait here for another server that is making the same new file. */
  private enterWalMode(): void {
    for (const deadline = performance.now() + BUSY_MS; ; ) {
      try {
        return void this.connection.exec('PRAGMA journal_mode = WAL');
      } catch (error) {
        if (!isBusy(error) || performance.now() > deadline) throw error;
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

  private migrate(): void {
    const version = this.checkVersion();
    if (version === FORMAT_VERSION) return;
    this.connection.exec(`${MIGRATIONS.slice(version).join('')} PRAGMA user_version = ${FORMAT_VERSION};`);
    if (version === 0) this.run("INSERT INTO settings VALUES ('secret', ?)", randomBytes(32).toString('hex'));
  }
}
