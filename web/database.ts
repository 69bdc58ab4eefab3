/** The page's IndexedDB. Every function rejects if the browser's storage is full, blocked or of a newer version. */
import { type ChatRecord, type Message, STORED_VERSION } from './records.js';
import { type DBSchema, type IDBPDatabase, openDB } from './vendor/idb.js';

interface Schema extends DBSchema {
  chats: { key: string; value: ChatRecord };
  messages: { key: [string, string]; value: Message };
  /** Drafts and default settings, by the id of their chat and a name. */
  values: { key: [string, string]; value: unknown };
}

let opened: Promise<IDBPDatabase<Schema>> | undefined;

async function database(): Promise<IDBPDatabase<Schema>> {
  const forget = (): void => {
    opened = undefined;
  };
  opened ??= openDB<Schema>('rekindle', STORED_VERSION, {
    upgrade(created) {
      created.createObjectStore('chats', { keyPath: 'id' });
      created.createObjectStore('messages', { keyPath: ['chatId', 'id'] });
      created.createObjectStore('values');
    },
    // A newer page in another tab cannot migrate the database while this one has it open.
    blocking(_current, _wanted, { target }) {
      (target as IDBDatabase).close();
      forget();
    },
    terminated: forget,
  });
  opened.catch(forget);
  return opened;
}

/** An array sorts after every string. */
const keysOf = (chatId: string): IDBKeyRange => IDBKeyRange.bound([chatId], [chatId, []]);

export const readChats = async (): Promise<ChatRecord[]> => (await database()).getAll('chats');

export async function readChat(id: string): Promise<{ chat: ChatRecord; messages: Message[] } | undefined> {
  const from = await database();
  const [chat, messages] = await Promise.all([from.get('chats', id), from.getAll('messages', keysOf(id))]);
  return chat && { chat, messages };
}

export interface Changes {
  fields: Partial<ChatRecord>;
  /** Of the messages that were added, changed or removed. */
  ids: Set<string>;
}

/** Writes only the changes, so that those of another tab stay. A chat that is not there is written whole. */
export async function writeChat(chat: ChatRecord, messages: Map<string, Message>, changes: Changes): Promise<void> {
  const transaction = (await database()).transaction(['chats', 'messages'], 'readwrite');
  const [chats, store] = [transaction.objectStore('chats'), transaction.objectStore('messages')];
  const write = async (): Promise<unknown> => {
    const stored = await chats.get(chat.id);
    const writes = [...(stored ? changes.ids : messages.keys())].map(async (id) => {
      const message = messages.get(id);
      return message ? store.put(message) : store.delete([chat.id, id]);
    });
    return Promise.all([...writes, chats.put(stored ? { ...stored, ...changes.fields } : chat)]);
  };
  await Promise.all([write(), transaction.done]);
}

export async function deleteChat(id: string): Promise<void> {
  const transaction = (await database()).transaction(['chats', 'messages', 'values'], 'readwrite');
  await Promise.all([
    transaction.objectStore('chats').delete(id),
    transaction.objectStore('messages').delete(keysOf(id)),
    transaction.objectStore('values').delete(keysOf(id)),
    transaction.done,
  ]);
}

export const readValue = async (key: [string, string]): Promise<unknown> => (await database()).get('values', key);

export const writeValue = async (key: [string, string], value: unknown): Promise<unknown> =>
  (await database()).put('values', value, key);
