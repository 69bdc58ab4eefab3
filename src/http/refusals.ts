/** Gives the log's `request_refused` entries their route, and bounds their rate. */
import type { Context } from 'hono';
import type { Logger, LoggerOptions } from 'pino';
import { REFUSED } from '../api/errors.js';
import { routeOf } from './metrics/requests.js';

const WINDOW_MS = 10_000;
const ENTRIES_IN_WINDOW = 5;
const LONGEST_PATH = 100;

/** A route is logged as its pattern, because an id in a path opens a stored response. */
export function requestLog(log: Logger, context: Context): Logger {
  const { method, route } = routeOf(context);
  if (route !== 'other') return log.child({ method, route });
  return log.child({ method: context.req.method, route, path: context.req.path.slice(0, LONGEST_PATH) });
}

/**
 * Each route, status and code has its own allowance, so that one client's flood does not hide another's refusal.
 * No client chooses any of the three. What is over the allowance is counted in one entry at the window's end.
 */
export function limitRefusals(): NonNullable<LoggerOptions['hooks']>['logMethod'] {
  const windows = new Map<string, { seen: number }>();
  return function (args, write) {
    if (args[1] !== REFUSED) return write.apply(this, args);
    const { status, code } = args[0] as { status: number; code: string };
    const key = `${this.bindings().route} ${status} ${code}`;
    const window = windows.get(key) ?? { seen: 0 };
    if (window.seen++ < ENTRIES_IN_WINDOW) write.apply(this, args);
    if (windows.has(key)) return;
    windows.set(key, window);
    setTimeout(() => {
      windows.delete(key);
      const repeats = window.seen - ENTRIES_IN_WINDOW;
      if (repeats > 0) write.call(this, { status, code, repeats }, REFUSED);
    }, WINDOW_MS).unref();
  };
}
