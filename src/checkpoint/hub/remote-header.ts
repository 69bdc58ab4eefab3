/** Reads the header of a GGUF file on the hub by range requests. Nothing says how long a header is. */
import { type GgufHeader, parseGgufHeader } from '../gguf/header.js';
import type { ResolveOptions } from '../types.js';
import type { HubFile } from './client.js';
import { PassingError } from './error.js';
import { patiently } from './retry.js';
import { type Content, receive } from './stream.js';

/** The first request covers a later part of a split model. A header with a large vocabulary takes a few more. */
const firstBytes = 512 << 10;
const stepBytes = 4 << 20;

class NotFetched extends Error {
  constructor(readonly end: number) {
    super();
  }
}

async function fetchRange(content: Content, options: ResolveOptions, from: number, to: number): Promise<Buffer> {
  const chunks: Uint8Array[] = [];
  for await (const { offset, bytes } of receive(content, options, from, to)) {
    chunks.push(bytes.subarray(Math.max(0, from - offset), to - offset));
    if (offset + bytes.length >= to) return Buffer.concat(chunks);
  }
  throw new PassingError('the hub sent only a part of the header');
}

export async function fetchGgufHeader(file: HubFile, content: Content, options: ResolveOptions): Promise<GgufHeader> {
  let start = Buffer.alloc(0);
  const readInto = (offset: number, bytes: Buffer): Buffer => {
    if (offset + bytes.length > start.length) throw new NotFetched(offset + bytes.length);
    start.copy(bytes, 0, offset, offset + bytes.length);
    return bytes;
  };
  for (let step = firstBytes; ; step = stepBytes) {
    try {
      return parseGgufHeader({ path: file.path, fileBytes: file.size, readInto });
    } catch (error) {
      if (!(error instanceof NotFetched)) throw error;
      const end = Math.min(Math.max(error.end, start.length + step), file.size);
      start = Buffer.concat([start, await patiently(options, () => fetchRange(content, options, start.length, end))]);
    }
  }
}
