import { once } from 'node:events';
import type { ServerResponse } from 'node:http';
import type { Logger } from 'pino';
import { toRequestError } from '../api/errors.js';
import type { EventStream } from '../api/event-stream.js';
import { startTimer } from '../time-limit.js';

export interface StreamOptions {
  heartbeatMs: number;
  unreadBytes: number;
  log: Logger;
}

/** One event with an image can be over the limit by itself, so a client gets this long to catch up. */
export const CATCH_UP_MS = 2000;

async function catchesUp(outgoing: ServerResponse, limit: number): Promise<boolean> {
  const late = new AbortController();
  const stopTimer = startTimer(CATCH_UP_MS, () => late.abort());
  await once(outgoing, 'drain', { signal: late.signal }).then(stopTimer, stopTimer);
  return outgoing.writableLength <= limit;
}

/** Writes straight to the socket: web streams would cost several promises and a copy for each piece. */
export async function sendEvents(outgoing: ServerResponse, stream: EventStream, options: StreamOptions): Promise<void> {
  outgoing.writeHead(200, {
    'content-type': stream.contentType ?? 'text/event-stream; charset=utf-8',
    'cache-control': 'no-cache',
    'x-accel-buffering': 'no',
  });
  outgoing.flushHeaders();
  const { heartbeat: beat } = stream;
  const heartbeat = setInterval(() => {
    const frame = typeof beat === 'string' ? beat : beat();
    if (frame) outgoing.write(frame);
  }, options.heartbeatMs);
  try {
    for await (const frames of stream.frames) {
      if (outgoing.destroyed) return;
      if (outgoing.writableLength > options.unreadBytes && !(await catchesUp(outgoing, options.unreadBytes))) {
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
    const failure = toRequestError(error, options.log);
    outgoing.end(stream.failure?.(failure));
  } finally {
    clearInterval(heartbeat);
  }
}
