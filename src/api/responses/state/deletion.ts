/** What follows a deletion: its text also lies in the store's log and free space, in KV pages and in transcripts. */
import { messageOf } from '../../../turn/errors.js';
import type { Backend } from '../../route.js';
import { writeStore } from './writes.js';

const RETRY_MS = 10_000;

/** `remove` deletes rows, and returns the sessions that hold their KV. */
export async function deleteStored(backend: Backend, id: string, remove: () => string[]): Promise<void> {
  const sessions = await writeStore(backend, id, () => {
    const names = [...new Set(remove())];
    backend.store.deletions.record(names);
    return names;
  });
  await finishDeletion(backend, sessions);
}

async function forgetSessions({ store, library }: Backend, sessions: string[]): Promise<true> {
  if (sessions.length === 0) return true;
  await library.forgetSessions(sessions);
  await store.write(() => store.deletions.complete(sessions));
  return true;
}

/** Never rejects. What cannot be done now, as while the worker is down, is tried again until it succeeds. */
export async function finishDeletion(backend: Backend, sessions: string[]): Promise<void> {
  const postpone = (cause: unknown): false => {
    backend.log.warn({ cause: messageOf(cause) }, 'deletion_postponed');
    return false;
  };
  const isForgotten = await forgetSessions(backend, sessions).catch(postpone);
  const isScrubbed = await backend.store.scrub().then(() => true, postpone);
  if (!isForgotten || !isScrubbed)
    setTimeout(() => finishDeletion(backend, isForgotten ? [] : sessions), RETRY_MS).unref();
}
