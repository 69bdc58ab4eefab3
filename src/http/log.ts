import { type Logger, pino } from 'pino';
import { printable } from '../printable.js';

/** JSON escapes only the first 32 characters, and a terminal acts on more than those. */
export function createLog(level: string): Logger {
  const streamWrite = (line: string): string => `${printable(line.trimEnd())}\n`;
  return pino({ level, base: undefined, hooks: { streamWrite } }, process.stderr);
}
