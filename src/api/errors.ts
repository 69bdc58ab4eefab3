import type { Logger } from 'pino';
import { RequestError } from '../turn/errors.js';

/** Anything but a RequestError is a bug: the log gets its details, and the client does not. */
export function toRequestError(error: unknown, log: Logger): RequestError {
  if (error instanceof RequestError) return error;
  log.error({ err: error }, 'request_failed');
  return new RequestError(500, 'internal_error', "The server failed on this request. The server's log has the cause.");
}
