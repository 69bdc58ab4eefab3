import type { EventStream } from '../event-stream.js';
import { ollamaError } from './errors.js';

export const lineOf = (message: object): string => `${JSON.stringify(message)}\n`;

/** One JSON object to a line. Clients parse every line, so a heartbeat cannot be a blank one. */
export function lineStream(frames: AsyncIterable<string>, heartbeat: () => string): EventStream {
  return {
    contentType: 'application/x-ndjson',
    frames,
    heartbeat,
    failure: (error) => lineOf(ollamaError(error).body),
  };
}
