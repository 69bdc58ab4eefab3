/** Reads the header of a GGUF file on the hub by range requests. Nothing says how long a header is. */
import { CheckpointError } from '../../../models/error.js';
import { type GgufHeader, parseGgufHeader } from '../gguf/header.js';
import type { ResolveOptions } from '../types.js';
import type { HubFile } from './client.js';
import { PassingError } from './error.js';
import { patiently } from './retry.js';
import { type Content, receive } from './stream.js';

/** The first request covers a later part of a split model. A header with a large vocabulary takes a few more. */
const firstBytes = 512 << 10;
const stepBytes = 4 << 20;
/** Enough to find one place in a vocabulary. */
const overlapBytes = 4 << 10;
/** What follows the vocabulary: the chat template and the table of tensors. */
const tableBytes = 256 << 10;

class NotFetched extends Error {
  constructor(readonly end: number) {
    super();
  }
}

/** The bytes from `from` up to `to`. */
export function fetchRange(content: Content, options: ResolveOptions, from: number, to: number): Promise<Buffer> {
  return patiently(options, async () => {
    const chunks: Uint8Array[] = [];
    for await (const { offset, bytes } of receive(content, options, from, to)) {
      chunks.push(bytes.subarray(Math.max(0, from - offset), to - offset));
      if (offset + bytes.length >= to) return Buffer.concat(chunks);
    }
    throw new PassingError('the hub sent only a part of the header');
  });
}

export interface RemoteHeader {
  header: GgufHeader;
  /** The file up to its first tensor. */
  bytes: Buffer;
}

function parseStart(file: HubFile, start: Buffer): RemoteHeader {
  const readInto = (offset: number, bytes: Buffer): Buffer => {
    if (offset + bytes.length > start.length) throw new NotFetched(offset + bytes.length);
    start.copy(bytes, 0, offset, offset + bytes.length);
    return bytes;
  };
  const header = parseGgufHeader({ path: file.path, fileBytes: file.size, readInto });
  const end = header.tensors.reduce((first, { offset }) => Math.min(first, offset), start.length);
  return { header, bytes: start.subarray(0, end) };
}

/** The quants of a model differ only before and behind the vocabulary, so that is taken from a sibling's header. */
async function withSiblingsVocabulary(
  file: HubFile,
  start: Buffer,
  sibling: Buffer,
  fetchUpTo: (from: number, to: number) => Promise<Buffer>,
): Promise<RemoteHeader | undefined> {
  const at = sibling.indexOf(start.subarray(-overlapBytes));
  const known = Buffer.concat([start, sibling.subarray(at + overlapBytes, -tableBytes)]);
  if (at < 0 || known.length === start.length || known.length >= file.size) return undefined;
  const rest = await fetchUpTo(known.length, known.length + 3 * tableBytes);
  try {
    return parseStart(file, Buffer.concat([known, rest]));
  } catch (error) {
    if (error instanceof NotFetched || error instanceof CheckpointError) return undefined;
    throw error;
  }
}

/** With `sibling`, the header of another quant, the vocabulary of the result may be that one's. */
export async function fetchGgufHeader(
  file: HubFile,
  content: Content,
  options: ResolveOptions,
  sibling?: Buffer,
): Promise<RemoteHeader> {
  const fetchUpTo = (from: number, to: number): Promise<Buffer> =>
    fetchRange(content, options, from, Math.min(to, file.size));
  let start = Buffer.alloc(0);
  for (let round = 0; ; round++) {
    try {
      return parseStart(file, start);
    } catch (error) {
      if (!(error instanceof NotFetched)) throw error;
      const joined = sibling && round === 1 && (await withSiblingsVocabulary(file, start, sibling, fetchUpTo));
      if (joined) return joined;
      const end = Math.max(error.end, start.length + (round === 0 ? firstBytes : stepBytes));
      start = Buffer.concat([start, await fetchUpTo(start.length, end)]);
    }
  }
}
