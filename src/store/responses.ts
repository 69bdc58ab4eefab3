import type { Database } from './database.js';
import type { ItemLists, StoredEntry } from './items.js';
import type { Presence } from './presence.js';

/** What the store reads of a response object. It keeps the other members as they are. */
export interface StoredResponse {
  id: string;
  created_at: number;
  previous_response_id: string | null;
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

  begin(response: Response, input: Entry[]): void {
    const { id, previous_response_id: parent, created_at: createdAt } = response;
    this.database.transaction(() => {
      const row = [id, parent, this.presence.name, withoutOutput(response), createdAt];
      this.database.run('INSERT INTO responses VALUES (?, ?, ?, ?, ?)', ...row);
      this.items.append(inputList(id), input);
    });
  }

  /** Does nothing if the response was deleted meanwhile. */
  end(response: Response, output: Entry[]): void {
    this.database.transaction(() => {
      const update = 'UPDATE responses SET runner = NULL, object = ? WHERE id = ? AND object IS NOT NULL';
      const isKept = this.database.run(update, withoutOutput(response), response.id) > 0;
      if (isKept) this.items.append(outputList(response.id), output);
    });
  }

  get(id: string): Response | undefined {
    // Another server on this folder may have died since this one started.
    if (this.row(id)?.runner) this.failInterrupted();
    const object = this.row(id)?.object;
    return object
      ? { ...JSON.parse(object), output: this.items.all(outputList(id)).map(({ item }) => item) }
      : undefined;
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

  /** Its items stay for as long as a descendant needs them. */
  delete(id: string): boolean {
    return this.database.transaction(() => {
      const hide = 'UPDATE responses SET object = NULL, runner = NULL WHERE id = ? AND object IS NOT NULL';
      if (this.database.run(hide, id) === 0) return false;
      for (let row = this.row(id); row?.object === null && !this.hasChild(row.id); row = this.row(row.parent)) {
        this.database.run('DELETE FROM responses WHERE id = ?', row.id);
        this.items.clear(inputList(row.id));
        this.items.clear(outputList(row.id));
      }
      return true;
    });
  }

  /** Deletes the ended ones that were made before `time`, a few in each step. A step gives their number. */
  *deleteOlderThan(time: number): Iterable<number> {
    const next = `SELECT rowid AS place, id, created_at < ? AND runner IS NULL AND object IS NOT NULL AS isDue
      FROM responses WHERE rowid > ? ORDER BY rowid LIMIT ${SWEEP_ROWS}`;
    for (let after: number | undefined = 0; after !== undefined; ) {
      const rows: { place: number; id: string; isDue: number }[] = this.database.all(next, time, after);
      const due = rows.filter((row) => row.isDue);
      yield due.length === 0 ? 0 : this.database.transaction(() => due.filter(({ id }) => this.delete(id)).length);
      after = rows.at(-1)?.place;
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
      this.database.run(update, JSON.stringify(INTERRUPTED), runner);
    }
  }
}
