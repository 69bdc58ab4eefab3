/** Runs the writes to the browser's storage. One that fails is announced, kept in the tab and tried again. */
import { readValue, writeValue } from './database.js';
import { byId, setText } from './dom.js';

type Write = () => Promise<unknown>;

const queues = new Map<string, Promise<void>>();
const failed = new Map<string, Write>();
/** The values that are not in the database yet. */
const unsavedValues = new Map<string, unknown>();

function causeOf({ name }: Error): string {
  if (name === 'QuotaExceededError') return 'The browser’s storage is full. Delete other chats to make room.';
  if (name === 'VersionError') return 'A newer release of this page has stored the chats. They are left as they are.';
  return 'The browser does not let this page use its storage.';
}

export function reportStorageFailure(error: Error): undefined {
  setText(byId('storage'), `${causeOf(error)} What is not saved lasts until this tab is closed: export it to keep it.`);
}

/** Writes with the same key run in order. */
export function save(key: string, write: Write): Promise<void> {
  const done = (queues.get(key) ?? Promise.resolve()).then(write).then(
    () => {
      if (failed.delete(key) && failed.size === 0) setText(byId('storage'), '');
    },
    (error) => {
      failed.set(key, write);
      reportStorageFailure(error);
    },
  );
  queues.set(key, done);
  return done;
}

export const saveAgain = (): Promise<unknown> => Promise.all([...failed].map(([key, write]) => save(key, write)));

export function saveValue(key: [string, string], value: unknown): void {
  const name = key.join('/');
  unsavedValues.set(name, value);
  void save(name, async () => {
    if (!unsavedValues.has(name)) return;
    const latest = unsavedValues.get(name);
    await writeValue(key, latest);
    if (unsavedValues.get(name) === latest) unsavedValues.delete(name);
  });
}

export async function loadValue<Value>(key: [string, string], absent: Value): Promise<Value> {
  return (unsavedValues.get(key.join('/')) ?? (await readValue(key).catch(reportStorageFailure)) ?? absent) as Value;
}

addEventListener('beforeunload', (event) => {
  if (failed.size > 0) event.preventDefault();
});
