import { setImmediate } from 'node:timers/promises';
import type { Logger } from 'pino';
import { nowInSeconds } from '../../ids.js';
import type { Backend } from '../../route.js';

const SWEEP_MS = 60 * 60_000;
const DAY_SECONDS = 86_400;

/** Deletes the stored responses that are older than `days`, now and then every hour, until `signal` fires. */
export function expireResponses(store: Backend['store'], days: number, log: Logger, signal: AbortSignal): void {
  const sweep = async (): Promise<void> => {
    let deleted = 0;
    try {
      for (const count of store.responses.deleteOlderThan(nowInSeconds() - days * DAY_SECONDS)) {
        deleted += count;
        // SQLite blocks, and streams must go on.
        await setImmediate();
        if (signal.aborted) return;
      }
    } catch (cause) {
      log.error({ err: cause }, 'store_failed');
    }
    if (deleted > 0) log.info({ deleted }, 'responses_expired');
    setTimeout(() => signal.aborted || sweep(), SWEEP_MS).unref();
  };
  void sweep();
}
