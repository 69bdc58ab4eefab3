/** Rewords the server's errors, which are written for programmers, for somebody who is chatting. */
import { bytes } from './format.js';
import type { ApiError } from './wire.js';

const BY_CODE: Record<string, string> = {
  context_length_exceeded:
    'This is more than the model can read at once. Shorten the message, leave out a file, or start a new chat.',
  request_too_large: 'This chat is larger than the server takes. Leave out a file, or start a new chat.',
  queue_full: 'The server is busy with other requests. Try again in a moment.',
  worker_unavailable: 'The model is not running right now. Try again in a moment.',
  server_error: 'The model stopped because of a fault on the server. Try again in a moment.',
  model_not_found: 'The server no longer has this model. Choose another.',
  no_chat_template: 'This model cannot chat, because it has no chat template.',
  invalid_api_key: 'The server needs its API key.',
};

function refusalOf(name: string, cause: string): string {
  const limit = cause.match(/(\d+)(?:-byte limit| bytes \(--max)/)?.[1];
  if (limit) return `${name} is too large. The server takes up to ${bytes(Number(limit))}.`;
  if (/no vision/.test(cause)) return `This model does not read images. Remove ${name}, or choose another model.`;
  if (/cannot be decoded|does not open/.test(cause)) return `${name} cannot be opened. It may be damaged or locked.`;
  return `${name} cannot be used: ${cause.replace(/ \(.*\)/, '')}`;
}

/** `names` are those of the last message's attachments, which come first in its content. */
export function explain({ code, message, param }: ApiError, names: string[] = []): string {
  if (code === 'invalid_image' || code === 'invalid_file') {
    const name = names[Number(param?.match(/content\[(\d+)\]/)?.[1])] ?? 'An attachment';
    return refusalOf(name, message.replace(/^.*? is refused: /, ''));
  }
  return (
    BY_CODE[code === 'generation_failed' ? 'server_error' : (code ?? '')] ??
    message.replace(/\b\d+ [A-Z_]{4,}: /g, '').replace(/\b(?:input|messages)\[\d+\](?:\.\w+|\[\d+\])*/g, 'a message')
  );
}
