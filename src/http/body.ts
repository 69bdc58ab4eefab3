import type { IncomingMessage } from 'node:http';
import { cancelled, invalidValue, RequestError } from '../turn/errors.js';

/** A client that is silent for this long, while it is its turn to speak, is disconnected. */
export const SILENT_CLIENT_MS = 65_000;

const utf8 = new TextDecoder('utf-8', { fatal: true });

function collect(incoming: IncomingMessage, maxBytes: number): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const refuse = (): void => {
      const message = `The body is over the limit of ${maxBytes} bytes (--max-body-bytes).`;
      reject(new RequestError(413, 'request_too_large', message));
    };
    if (Number(incoming.headers['content-length']) > maxBytes) return refuse();
    const chunks: Buffer[] = [];
    let size = 0;
    incoming.on('data', (chunk: Buffer) => {
      size += chunk.length;
      if (size <= maxBytes) chunks.push(chunk);
      else if (size - chunk.length <= maxBytes) refuse();
    });
    incoming.on('end', () => resolve(Buffer.concat(chunks.splice(0))));
    incoming.on('error', () => reject(cancelled()));
  });
}

export async function readText(incoming: IncomingMessage, maxBytes: number): Promise<string> {
  const encoding = incoming.headers['content-encoding'] ?? 'identity';
  if (encoding !== 'identity') throw invalidValue(null, `A body with Content-Encoding ${encoding} cannot be read.`);
  return decodeBody(await collect(incoming, maxBytes));
}

export function decodeBody(bytes: Buffer): string {
  try {
    return utf8.decode(bytes);
  } catch {
    throw invalidValue(null, 'The body is not UTF-8.');
  }
}
