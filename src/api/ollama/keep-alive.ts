import { duration } from '../../settings/values.js';
import { invalidValue } from '../../turn/errors.js';

/** Seconds, or a text as `--keep-alive` takes it. A negative one is for ever. */
export function keepAliveMsOf(given: number | string | null | undefined): number | undefined {
  if (given == null) return undefined;
  if (typeof given === 'number') return given < 0 ? Number.POSITIVE_INFINITY : Math.abs(1000 * given);
  try {
    return duration(given);
  } catch {
    throw invalidValue('keep_alive', 'keep_alive must be seconds, or a text such as "5m" or "1h30m".');
  }
}
