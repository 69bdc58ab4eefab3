import { mkdirSync } from 'node:fs';
import { homedir } from 'node:os';
import { isAbsolute, join } from 'node:path';
import { Conversations } from './conversations.js';
import { Database } from './database.js';
import { ItemLists, type StoredEntry } from './items.js';
import { Presence } from './presence.js';
import { Responses, type StoredResponse } from './responses.js';

export interface Store<Response extends StoredResponse, Entry extends StoredEntry> {
  responses: Responses<Response, Entry>;
  conversations: Conversations<Entry>;
  items: ItemLists<Entry>;
  secret: Buffer;
  /** All writes of `body` reach the disk, or none. */
  transaction<T>(body: () => T): T;
  close(): void;
}

export function defaultStateFolder(env: NodeJS.ProcessEnv): string {
  const base = env.XDG_STATE_HOME && isAbsolute(env.XDG_STATE_HOME) ? env.XDG_STATE_HOME : undefined;
  return join(base ?? join(env.HOME || homedir(), '.local', 'state'), 'rekindle');
}

/** Responses that a dead server left unfinished become `failed`. */
export function openStore<Response extends StoredResponse, Entry extends StoredEntry>(
  folder: string,
): Store<Response, Entry> {
  const path = join(folder, 'responses.sqlite');
  try {
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    const database = new Database(path);
    const presence = new Presence(join(folder, 'servers'));
    const items = new ItemLists<Entry>(database);
    return {
      responses: new Responses(database, items, presence),
      conversations: new Conversations(database, items),
      items,
      secret: database.secret,
      transaction: (body) => database.transaction(body),
      close: () => presence.leave(),
    };
  } catch (error) {
    throw new Error(`cannot use ${path}: ${(error as Error).message}; --state-dir names another folder`);
  }
}
