import { setImmediate } from 'node:timers/promises';
import { nowInSeconds } from '../../ids.js';
import type { Backend } from '../../route.js';
import { finishDeletion } from './deletion.js';

const SWEEP_MS = 60 * 60_000;
const DAY_SECONDS = 86_400;

/** Deletes the stored responses that are older than `days`, now and then every hour, until `signal` fires. */
export function expireResponses(backend: Backend, days: number, signal: AbortSignal): void {
  const { store, log } = backend;
  // A session that newer responses or a conversation still use stays warm.
  const expire = (ids: string[]): void =>
    store.deletions.record(
      ids.flatMap((id) => store.responses.delete(id)).filter((name) => !store.responses.usesSession(name)),
    );
  const sweep = async (): Promise<void> => {
    let deleted = 0;
    try {
      for (const ids of store.responses.olderThan(nowInSeconds() - days * DAY_SECONDS)) {
        if (ids.length > 0) await store.write(() => expire(ids));
        deleted += ids.length;
        // SQLite blocks, and streams must go on.
        await setImmediate();
        if (signal.aborted) return;
      }
      if (deleted > 0) await finishDeletion(backend, store.deletions.pending);
    } catch (cause) {
      log.error({ err: cause }, 'store_failed');
    }
    if (deleted > 0) log.info({ deleted }, 'responses_expired');
    setTimeout(() => signal.aborted || sweep(), SWEEP_MS).unref();
  };
  void sweep();
}
