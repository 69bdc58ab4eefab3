/** Brings one file into the cache: resumed, retried and verified. */
import { createHash, type Hash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { type FileHandle, open, rm, statfs } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { CheckpointError } from '../../../models/error.js';
import { statIfPresent } from '../files.js';
import { formatBytes } from '../progress.js';
import type { DownloadProgress, ResolveOptions } from '../types.js';
import type { HubFile } from './client.js';
import { HubError, PassingError } from './error.js';
import { claimPartial } from './partial.js';
import { BackOff } from './retry.js';
import { type Content, receive } from './stream.js';

/** With `refresh`, a blob that is already there is checked against its checksum, and not only its size. */
export interface Download extends ResolveOptions {
  file: HubFile;
  blob: string;
  content: Content;
}

const pollMs = 150;

function startHash({ checksum, size }: HubFile): Hash {
  return checksum.length === 64 ? createHash('sha256') : createHash('sha1').update(`blob ${size}\0`);
}

async function hashFile(path: string, file: HubFile, signal: AbortSignal | undefined): Promise<Hash> {
  const hash = startHash(file);
  for await (const chunk of createReadStream(path, { highWaterMark: 1 << 20, signal })) hash.update(chunk);
  return hash;
}

export async function hasChecksum(path: string, file: HubFile, signal: AbortSignal | undefined): Promise<boolean> {
  return (await hashFile(path, file, signal)).digest('hex') === file.checksum;
}

function report({ file, onProgress }: Download, phase: DownloadProgress['phase'], receivedBytes: number): void {
  onProgress?.({ file: file.path, receivedBytes, totalBytes: file.size, phase });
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
    const { file } = this.download;
    const backOff = new BackOff(this.download);
    for (let furthest = this.received; this.received < file.size; ) {
      try {
        await this.fetchRest();
      } catch (error) {
        if (this.received > furthest) backOff.reset();
        furthest = Math.max(furthest, this.received);
        await backOff.after(error);
      }
    }
    return this.hash.digest('hex') === file.checksum;
  }

  private async fetchRest(): Promise<void> {
    const { file, content } = this.download;
    for await (const { offset, bytes } of receive(content, this.download, this.received)) {
      if (offset !== this.received) await this.restart();
      if (this.received + bytes.length > file.size) {
        await this.restart();
        throw new HubError(`the hub sent more than the ${file.size} bytes that it listed`);
      }
      await this.append(bytes);
    }
    if (this.received < file.size) throw new PassingError(`the hub sent ${this.received} of ${file.size} bytes`);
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
  if (download.refresh && isPresent() && !(await hasChecksum(blob, file, signal))) {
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
