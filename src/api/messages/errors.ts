import type { RequestError } from '../../turn/errors.js';
import { newId } from '../ids.js';

const TYPES: Record<number, string> = {
  401: 'authentication_error',
  403: 'permission_error',
  404: 'not_found_error',
  413: 'request_too_large',
  429: 'rate_limit_error',
  500: 'api_error',
  503: 'overloaded_error',
};

/** Anthropic's shape, and its own status for a server that cannot answer now. */
export function messagesError({ status, message }: RequestError): { status: number; body: { type: 'error' } } {
  const body = {
    type: 'error' as const,
    error: { type: TYPES[status] ?? 'invalid_request_error', message },
    request_id: newId('req'),
  };
  return { status: status === 503 ? 529 : status, body };
}
