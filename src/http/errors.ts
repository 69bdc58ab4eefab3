import { messagesError } from '../api/messages/errors.js';
import { MESSAGES_PATH } from '../api/messages/routes.js';
import { errorBody } from '../api/openai/response.js';
import type { RequestError } from '../turn/errors.js';

/** The path decides the shape, so that a wrong key or an unknown route is also answered in its API's own. */
export function errorResponse(error: RequestError, path: string): Response {
  const headers: Record<string, string> = { 'content-type': 'application/json' };
  if (error.status === 429 || error.status === 503) headers['retry-after'] = '1';
  if (error.status === 401) headers['www-authenticate'] = 'Bearer';
  const { status, body } = path.startsWith(MESSAGES_PATH)
    ? messagesError(error)
    : { status: error.status, body: errorBody(error) };
  return new Response(JSON.stringify(body), { status, headers });
}
