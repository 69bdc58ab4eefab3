import type { Logger } from 'pino';
import { errorBody } from '../api/openai/response.js';
import { RequestError } from '../turn/errors.js';

/** Anything but a RequestError is a bug: the log gets its details, and the client does not. */
export function toRequestError(error: unknown, log: Logger): RequestError {
  if (error instanceof RequestError) return error;
  log.error({ err: error }, 'request_failed');
  return new RequestError(500, 'internal_error', "The server failed on this request. The server's log has the cause.");
}

export function errorResponse(error: RequestError): Response {
  const headers: Record<string, string> = { 'content-type': 'application/json' };
  if (error.status === 429 || error.status === 503) headers['retry-after'] = '1';
  if (error.status === 401) headers['www-authenticate'] = 'Bearer';
  return new Response(JSON.stringify(errorBody(error)), { status: error.status, headers });
}
