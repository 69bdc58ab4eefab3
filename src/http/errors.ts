import { errorBody } from '../api/openai/response.js';
import type { RequestError } from '../turn/errors.js';

export function errorResponse(error: RequestError): Response {
  const headers: Record<string, string> = { 'content-type': 'application/json' };
  if (error.status === 429 || error.status === 503) headers['retry-after'] = '1';
  if (error.status === 401) headers['www-authenticate'] = 'Bearer';
  return new Response(JSON.stringify(errorBody(error)), { status: error.status, headers });
}
