import type { Logger } from 'pino';
import { CLIENT_LEFT, RequestError } from '../turn/errors.js';

export const REFUSED = 'request_refused';

const LONGEST_CAUSE = 200;
/** An error can pass through several handlers on its way out. */
const logged = new WeakSet<RequestError>();

/** A message may quote the prompt, so it is left out. That of a 403 quotes only the header that the user must allow. */
export function logRefusal(error: RequestError, log: Logger): void {
  const { status, code, message } = error;
  if (status === CLIENT_LEFT || logged.has(error)) return;
  logged.add(error);
  log.warn({ status, code, cause: status === 403 ? message.slice(0, LONGEST_CAUSE) : undefined }, REFUSED);
}

function internalError(cause: unknown, log: Logger): RequestError {
  log.error({ err: cause }, 'request_failed');
  return new RequestError(500, 'internal_error', "The server failed on this request. The server's log has the cause.");
}

/**
 * Every failure that a client is told about comes through here, and is logged. Anything but a RequestError is a bug:
 * the log gets its details, and the client does not.
 */
export function toRequestError(cause: unknown, log: Logger): RequestError {
  const error = cause instanceof RequestError ? cause : internalError(cause, log);
  logRefusal(error, log);
  return error;
}
