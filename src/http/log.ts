import { type DestinationStream, type Logger, pino } from 'pino';
import { printable } from '../printable.js';
import type { ServeSettings } from '../settings/types.js';
import { textLines } from './log-text.js';
import { limitRefusals } from './refusals.js';

/** JSON escapes only the first 32 characters, and a terminal acts on more than those. */
export function createLog(
  level: string,
  format: ServeSettings['logFormat'] = 'auto',
  destination: DestinationStream & { isTTY?: boolean } = process.stderr,
): Logger {
  const isText = format === 'auto' ? destination.isTTY : format === 'text';
  const streamWrite = (json: string): string =>
    (isText ? textLines(JSON.parse(json)) : [json.trimEnd()]).map((line) => `${printable(line)}\n`).join('');
  return pino({ level, base: undefined, hooks: { streamWrite, logMethod: limitRefusals() } }, destination);
}
