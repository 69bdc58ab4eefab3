import type { RequestError } from '../../turn/errors.js';

export const OLLAMA_PATH = '/api/';

/** Clients search the text for Ollama's own words, to tell a missing model from a missing route. */
export function ollamaError({ status, code, message }: RequestError): { status: number; body: { error: string } } {
  const missing = /^(?:The model "(.*?)" does not exist|There is no embedding model "(.*?)")\./s;
  const error = code === 'model_not_found' ? message.replace(missing, "model '$1$2' not found.") : message;
  return { status: status === 429 ? 503 : status, body: { error } };
}
