import { messagesError } from '../api/messages/errors.js';
import { MESSAGES_PATH } from '../api/messages/routes.js';
import { OLLAMA_PATH, ollamaError } from '../api/ollama/errors.js';
import { errorBody } from '../api/openai/response.js';
import type { RequestError } from '../turn/errors.js';

/** The path decides the shape, so that a wrong key or an unknown route is also answered in its API's own. */
function shaped(error: RequestError, path: string): { status: number; body: object } {
  if (path.startsWith(MESSAGES_PATH)) return messagesError(error);
  return path.startsWith(OLLAMA_PATH) ? ollamaError(error) : { status: error.status, body: errorBody(error) };
}

export function errorResponse(error: RequestError, path: string): Response {
  const headers: Record<string, string> = { 'content-type': 'application/json' };
  if (error.status === 429 || error.status === 503) headers['retry-after'] = '1';
  if (error.status === 401) headers['www-authenticate'] = 'Bearer';
  const { status, body } = shaped(error, path);
  return new Response(JSON.stringify(body), { status, headers });
}
