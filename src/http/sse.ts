import type { ServerResponse } from 'node:http';
import type { Logger } from 'pino';
import type { EventStream } from '../api/route.js';
import { toRequestError } from './errors.js';

export interface StreamOptions {
  heartbeatMs: number;
  unreadBytes: number;
  log: Logger;
}

/** Writes straight to the socket: web streams would cost several promises and a copy for each piece. */
export async function sendEvents(outgoing: ServerResponse, stream: EventStream, options: StreamOptions): Promise<void> {
  outgoing.writeHead(200, {
    'content-type': 'text/event-stream; charset=utf-8',
    'cache-control': 'no-cache',
    'x-accel-buffering': 'no',
  });
  outgoing.flushHeaders();
  const heartbeat = setInterval(() => outgoing.write(stream.heartbeat), options.heartbeatMs);
  try {
    for await (const frames of stream.frames) {
      if (outgoing.writableLength > options.unreadBytes) {
        options.log.warn({ limit_bytes: options.unreadBytes, flag: '--max-unread-bytes' }, 'client_not_reading');
        // The close cancels the turn, as it does when a client leaves.
        outgoing.destroy();
        return;
      }
      if (frames === '') continue;
      outgoing.write(frames);
      heartbeat.refresh();
    }
    outgoing.end();
  } catch (error) {
    outgoing.end(stream.failure(toRequestError(error, options.log)));
  } finally {
    clearInterval(heartbeat);
  }
}
