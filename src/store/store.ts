import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { Approvals } from './approvals.js';
import { Conversations } from './conversations.js';
import { Database, IN_MEMORY } from './database.js';
import { Deletions } from './deletions.js';
import { ItemLists, type StoredEntry } from './items.js';
import { Presence } from './presence.js';
import { Responses, type StoredResponse } from './responses.js';
import { defaultStateFolder } from './state-folder.js';

export interface Store<Response extends StoredResponse, Entry extends StoredEntry> {
  responses: Responses<Response, Entry>;
  conversations: Conversations<Entry>;
  items: ItemLists<Entry>;
  approvals: Approvals<Entry>;
  deletions: Deletions;
  secret: Buffer;
  /** Responses, conversations, items and deletions are changed only inside it. */
  write: Database['write'];
  scrub: Database['scrub'];
  /** `ms` limits the rebuild that a deletion has left for now. */
  close(ms?: number): void;
}

/** The presence of a server that shares its store with no other. */
const ALONE = { name: 'alone', isAlive: (): boolean => true, leave: (): void => {} };

/** The file system's errors, and SQLite's words for them. A damaged or newer file is not among them. */
const CANNOT_WRITE = /^(E[A-Z]+$|ERR_SYSTEM_ERROR|SQLITE_(CANTOPEN|FULL|IOERR|PERM|READONLY))/;

function storeOf<Response extends StoredResponse, Entry extends StoredEntry>(
  database: Database,
  presence: Pick<Presence, keyof Presence>,
): Store<Response, Entry> {
  const items = new ItemLists<Entry>(database);
  return {
    responses: new Responses(database, items, presence),
    conversations: new Conversations(database, items),
    items,
    approvals: new Approvals(database),
    deletions: new Deletions(database),
    secret: database.secret,
    write: (body) => database.write(body),
    scrub: () => database.scrub(),
    close(ms = 0) {
      database.finish(ms);
      presence.leave();
    },
  };
}

/**
 * Responses that a dead server left unfinished become `failed`. Without a `givenFolder`, a home that cannot be
 * written, as in many containers, does not stop the server: the store is then in memory, and `notes` says so.
 */
export function openStore<Response extends StoredResponse, Entry extends StoredEntry>(
  givenFolder: string | undefined,
  env: NodeJS.ProcessEnv,
  notes: string[],
): Store<Response, Entry> {
  let path = 'the state folder';
  try {
    const folder = givenFolder ?? defaultStateFolder(env);
    path = join(folder, 'responses.sqlite');
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    return storeOf(new Database(path), new Presence(join(folder, 'servers')));
  } catch (error) {
    const { code = '', message } = error as NodeJS.ErrnoException;
    const problem = `cannot use ${path}: ${message}; --state-dir names another folder`;
    if (givenFolder !== undefined || !CANNOT_WRITE.test(code)) throw new Error(problem);
    notes.push(`Responses and conversations are kept only in memory, until the server stops. It ${problem}.`);
    return storeOf(new Database(IN_MEMORY), ALONE);
  }
}
