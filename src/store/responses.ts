import type { Database } from './database.js';
import type { ItemLists, StoredEntry } from './items.js';
import type { Presence } from './presence.js';

/** What the store reads of a response object. It keeps the other members as they are. */
export interface StoredResponse {
  id: string;
  created_at: number;
  previous_response_id: string | null;
  conversation?: { id: string };
  output: object[];
}

export interface Chain<Entry> {
  /** The input and output of each response, the oldest first. */
  entries: Entry[];
  root: { id: string; created_at: number };
}

interface Row {
  id: string;
  parent: string | null;
  runner: string | null;
  object: string | null;
  created_at: number;
  session: string;
}

const INTERRUPTED = {
  status: 'failed',
  error: { code: 'server_error', message: 'The server stopped before this response was complete.' },
};

/** Rows that one step of a sweep reads. */
const SWEEP_ROWS = 50;

export const inputList = (id: string): string => `${id}/input`;
const outputList = (id: string): string => `${id}/output`;
const withoutOutput = (response: StoredResponse): string => JSON.stringify({ ...response, output: [] });

export class Responses<Response extends StoredResponse, Entry extends StoredEntry> {
  constructor(
    private readonly database: Database,
    private readonly items: ItemLists<Entry>,
    private readonly presence: Pick<Presence, 'name' | 'isAlive'>,
  ) {
    this.failInterrupted();
  }

  /** `session` is the name of its KV. */
  begin(response: Response, input: Entry[], session: string): void {
    const { id, previous_response_id: parent, created_at: createdAt, conversation } = response;
    const row = [id, parent, this.presence.name, withoutOutput(response), createdAt, conversation?.id ?? null, session];
    this.database.run('INSERT INTO responses VALUES (?, ?, ?, ?, ?, ?, ?)', ...row);
    this.items.append(inputList(id), input);
  }

  /** Does nothing if the response was deleted meanwhile. */
  end(response: Response, output: Entry[]): void {
    const update = 'UPDATE responses SET runner = NULL, object = ? WHERE id = ? AND object IS NOT NULL';
    const isKept = this.database.run(update, withoutOutput(response), response.id) > 0;
    if (isKept) this.items.append(outputList(response.id), output);
  }

  has(id: string): boolean {
    return Boolean(this.row(id)?.object);
  }

  get(id: string): Response | undefined {
    const row = this.row(id);
    if (!row?.object) return undefined;
    // Another server on this folder may have died since this one started.
    const isInterrupted = row.runner !== null && !this.presence.isAlive(row.runner);
    if (isInterrupted) this.failInterrupted();
    const output = this.items.all(outputList(id)).map(({ item }) => item);
    return { ...JSON.parse(row.object), ...(isInterrupted && INTERRUPTED), output };
  }

  sessionOf(id: string): string | undefined {
    return this.row(id)?.session;
  }

  /** That of the response that made the item. */
  sessionOfItem(itemId: string): string | undefined {
    const [id = '', side] = this.items.listOf(itemId)?.split('/') ?? [];
    return side === 'output' ? this.sessionOf(id) : undefined;
  }

  /** Whether a response or a conversation has its KV under this name. */
  usesSession(name: string): boolean {
    const users =
      'SELECT 1 FROM responses WHERE session = ? UNION ALL SELECT 1 FROM conversations WHERE id = ? LIMIT 1';
    return this.database.first(users, name, name) !== undefined;
  }

  idsIn(conversation: string): string[] {
    const rows = this.database.all<{ id: string }>('SELECT id FROM responses WHERE conversation = ?', conversation);
    return rows.map(({ id }) => id);
  }

  chainOf(id: string): Chain<Entry> {
    const rows: Row[] = [];
    for (let row = this.row(id); row; row = this.row(row.parent)) rows.push(row);
    rows.reverse();
    const entries = rows.flatMap((row) =>
      [inputList(row.id), outputList(row.id)].flatMap((list) => this.items.all(list)),
    );
    return { entries, root: rows[0] as Row };
  }

  /**
   * Its items stay for as long as a descendant needs them. Returns the session of each response whose items have
   * gone: this one's, and then those of the ancestors that only it has kept.
   */
  delete(id: string): string[] {
    const sessions: string[] = [];
    this.database.run('UPDATE responses SET object = NULL, runner = NULL WHERE id = ?', id);
    for (let row = this.row(id); row?.object === null && !this.hasChild(row.id); row = this.row(row.parent)) {
      this.database.run('DELETE FROM responses WHERE id = ?', row.id);
      this.database.run('DELETE FROM approvals WHERE response = ?', row.id);
      this.items.clear(inputList(row.id));
      this.items.clear(outputList(row.id));
      sessions.push(row.session);
    }
    return sessions;
  }

  /** The ids of the ended ones that were made before `time`, a few in each step. */
  *olderThan(time: number): Iterable<string[]> {
    const next = `SELECT id, created_at < ? AND runner IS NULL AND object IS NOT NULL AS isDue
      FROM responses WHERE id > ? ORDER BY id LIMIT ${SWEEP_ROWS}`;
    for (let after: string | undefined = ''; after !== undefined; ) {
      const rows: { id: string; isDue: number }[] = this.database.all(next, time, after);
      yield rows.filter((row) => row.isDue).map(({ id }) => id);
      after = rows.at(-1)?.id;
    }
  }

  private row(id: string | null): Row | undefined {
    return this.database.first<Row>('SELECT * FROM responses WHERE id = ?', id);
  }

  private hasChild(id: string): boolean {
    return this.database.first('SELECT 1 FROM responses WHERE parent = ? LIMIT 1', id) !== undefined;
  }

  private failInterrupted(): void {
    const runners = this.database.all<{ runner: string }>(
      'SELECT DISTINCT runner FROM responses WHERE runner IS NOT NULL',
    );
    for (const { runner } of runners) {
      if (this.presence.isAlive(runner)) continue;
      const update = 'UPDATE responses SET runner = NULL, object = json_patch(object, ?) WHERE runner = ?';
      // If this write fails, `get` still answers rightly, and tries it again.
      this.database.write(() => this.database.run(update, JSON.stringify(INTERRUPTED), runner)).catch(() => {});
    }
  }
}
