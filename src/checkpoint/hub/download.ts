/** Brings one file into the cache: resumed, retried and verified. */
import { createHash, type Hash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { type FileHandle, open, rm, statfs } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { CheckpointError } from '../../../models/error.js';
import { statIfPresent } from '../files.js';
import { formatBytes } from '../progress.js';
import type { DownloadProgress } from '../types.js';
import { HubError, type HubFile, networkCause } from './client.js';
import { claimPartial } from './partial.js';

export interface Download {
  file: HubFile;
  blob: string;
  request(from: number, signal: AbortSignal): Promise<Response>;
  /** How long the server may stay silent. */
  stallMs: number;
  /** Checks a blob that is already there against its checksum, and not only its size. */
  verifyCached: boolean;
  onProgress?: (progress: DownloadProgress) => void;
  signal?: AbortSignal;
}

/** In a row, without a new byte. */
const mostFailures = 3;
const retryDelayMs = 250;
const pollMs = 150;

function startHash({ checksum, size }: HubFile): Hash {
  return checksum.length === 64 ? createHash('sha256') : createHash('sha1').update(`blob ${size}\0`);
}

async function hashFile(path: string, file: HubFile, signal: AbortSignal | undefined): Promise<Hash> {
  const hash = startHash(file);
  for await (const chunk of createReadStream(path, { highWaterMark: 1 << 20, signal })) hash.update(chunk);
  return hash;
}

function report({ file, onProgress }: Download, phase: DownloadProgress['phase'], receivedBytes: number): void {
  onProgress?.({ file: file.path, receivedBytes, totalBytes: file.size, phase });
}

function isWorthRetrying(error: unknown): boolean {
  return error instanceof HubError && (error.status === undefined || error.status === 429 || error.status >= 500);
}

/** Marks a failure of the connection as the hub's, so that it is not taken for one of the disk. */
async function* chunksOf(response: Response): AsyncGenerator<Uint8Array> {
  try {
    yield* response.body ?? [];
  } catch (error) {
    throw new HubError(`the connection broke (${networkCause(error)})`);
  }
}

/** A partial file, and the hash of what it holds. */
class Transfer {
  constructor(
    private readonly download: Download,
    private readonly handle: FileHandle,
    public received: number,
    private hash: Hash,
  ) {}

  async restart(): Promise<void> {
    await this.handle.truncate(0);
    this.received = 0;
    this.hash = startHash(this.download.file);
  }

  /** Whether the finished file has the right checksum. */
  async complete(): Promise<boolean> {
    const { file, signal } = this.download;
    let furthest = this.received;
    for (let failures = 0; this.received < file.size; ) {
      try {
        await this.fetchRest();
      } catch (error) {
        signal?.throwIfAborted();
        failures = this.received > furthest ? 0 : failures + 1;
        furthest = Math.max(furthest, this.received);
        if (!isWorthRetrying(error) || failures >= mostFailures) throw error;
        await sleep(retryDelayMs * failures ** 2, undefined, { signal });
      }
    }
    return this.hash.digest('hex') === file.checksum;
  }

  private async fetchRest(): Promise<void> {
    const { file, request, stallMs } = this.download;
    const connection = new AbortController();
    const stall = setTimeout(() => connection.abort(new Error(`no data for ${stallMs / 1000} s`)), stallMs);
    try {
      const response = await request(this.received, connection.signal);
      if (response.status !== 206) await this.restart();
      for await (const chunk of chunksOf(response)) {
        stall.refresh();
        if (this.received + chunk.length > file.size) {
          await this.restart();
          throw new HubError(`the hub sent more than the ${file.size} bytes that it listed`);
        }
        await this.append(chunk);
      }
      if (this.received < file.size) throw new HubError(`the hub sent ${this.received} of ${file.size} bytes`);
    } finally {
      clearTimeout(stall);
      connection.abort();
    }
  }

  private async append(chunk: Uint8Array): Promise<void> {
    for (let done = 0; done < chunk.length; ) {
      done += (await this.handle.write(chunk, done, chunk.length - done, this.received + done)).bytesWritten;
    }
    this.hash.update(chunk);
    this.received += chunk.length;
    report(this.download, 'downloading', this.received);
  }
}

async function checkRoom(path: string, bytes: number): Promise<void> {
  const { bavail, bsize, blocks } = await statfs(path);
  // Some network file systems report no size at all.
  if (blocks === 0 || bytes <= bavail * bsize) return;
  throw new CheckpointError(
    `it needs ${formatBytes(bytes)}, but the cache's disk has ${formatBytes(bavail * bsize)} free; REKINDLE_CACHE moves the cache`,
  );
}

async function fill(download: Download, path: string): Promise<void> {
  const { file, signal } = download;
  const handle = await open(path, 'r+');
  try {
    const kept = (await handle.stat()).size;
    await checkRoom(path, file.size - kept);
    report(download, 'downloading', Math.min(kept, file.size));
    const transfer = new Transfer(download, handle, kept, await hashFile(path, file, signal));
    let isSound = await transfer.complete();
    // The fault may lie in the bytes that an earlier run left.
    if (!isSound && kept > 0) {
      await transfer.restart();
      isSound = await transfer.complete();
    }
    if (!isSound) {
      await rm(path);
      throw new CheckpointError('its checksum is not the one that the hub lists');
    }
    await handle.sync();
  } finally {
    await handle.close();
  }
}

export async function downloadBlob(download: Download): Promise<void> {
  const { file, blob, signal } = download;
  const isPresent = (): boolean => statIfPresent(blob)?.size === file.size;
  if (download.verifyCached && isPresent() && (await hashFile(blob, file, signal)).digest('hex') !== file.checksum) {
    await rm(blob, { force: true });
  }
  while (!isPresent()) {
    const partial = claimPartial(blob);
    if (!partial) {
      report(download, 'waiting', 0);
      await sleep(pollMs * (1 + Math.random()), undefined, { signal });
      continue;
    }
    try {
      // Another process may have finished between the look and the claim.
      if (isPresent()) return await rm(partial.path);
      await fill(download, partial.path);
      if (partial.publish()) report(download, 'done', file.size);
    } finally {
      partial.release();
    }
  }
}
