import { type Logger, pino } from 'pino';

/** JSON leaves these as they are: DEL, the C1 controls, line and paragraph separators, and changes of direction. */
const ACTS_ON_A_TERMINAL = /[\u007f-\u009f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/g;

const escaped = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;

/** One line of JSON for each entry, in which no text from outside can end the line or steer a terminal. */
export function createLog(level: string): Logger {
  const streamWrite = (line: string): string => line.replace(ACTS_ON_A_TERMINAL, escaped);
  return pino({ level, base: undefined, hooks: { streamWrite } }, process.stderr);
}
