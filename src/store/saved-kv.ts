/** The folder of saved KV, for work that needs no worker. docs/saved-kv.md describes its layout. */
import { createHash } from 'node:crypto';
import { lstat, open, readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { defaultStateFolder } from './state-folder.js';

const MODEL_FOLDER = /^[0-9a-f]{32}$/;
/** In a page of version 1. */
const OWNER_OFFSET = 224;

export interface SavedPart {
  name: string;
  files: number;
  bytes: number;
  usedAt: Date;
}

export function savedKvFolder(stateDir: string | undefined): string {
  return join(stateDir ?? defaultStateFolder(process.env), 'kv');
}

/** A running server may remove any file meanwhile. */
function ifGone<T>(value: T): (error: NodeJS.ErrnoException) => T {
  return (error) => {
    if (error.code === 'ENOENT') return value;
    throw error;
  };
}

/** The folder may have been there before, with files of the user's. */
async function partsIn(folder: string): Promise<string[]> {
  const entries = await readdir(folder, { withFileTypes: true }).catch(ifGone([]));
  const names = entries.filter((entry) => entry.isDirectory()).map(({ name }) => name);
  return names.filter((name) => MODEL_FOLDER.test(name) || name === 'transcripts' || name === 'set-aside');
}

async function* filesUnder(folder: string): AsyncIterable<string> {
  for (const entry of await readdir(folder, { withFileTypes: true }).catch(ifGone([]))) {
    if (entry.isDirectory()) yield* filesUnder(join(folder, entry.name));
    else if (entry.isFile()) yield join(folder, entry.name);
  }
}

/** One for each model, one for the transcripts and one for what was set aside. The most recently used come first. */
export async function measureSavedKv(folder: string): Promise<SavedPart[]> {
  const parts: SavedPart[] = [];
  for (const name of await partsIn(folder)) {
    const part = { name, files: 0, bytes: 0, usedAt: new Date(0) };
    for await (const file of filesUnder(join(folder, name))) {
      const stats = await lstat(file).catch(ifGone(undefined));
      if (!stats) continue;
      part.files++;
      part.bytes += stats.size;
      if (stats.mtime > part.usedAt) part.usedAt = stats.mtime;
    }
    if (part.files > 0) parts.push(part);
  }
  return parts.sort((a, b) => b.usedAt.getTime() - a.usedAt.getTime());
}

export async function clearSavedKv(folder: string): Promise<void> {
  for (const name of await partsIn(folder))
    await rm(join(folder, name), { recursive: true, force: true, maxRetries: 3 });
}

async function ownerOf(page: string): Promise<bigint> {
  const file = await open(page);
  try {
    return (await file.read(Buffer.alloc(8), 0, 8, OWNER_OFFSET)).buffer.readBigUInt64LE();
  } finally {
    await file.close();
  }
}

/** The engine's `session_id`, for which 0 means no session. */
const ownerFor = (sessionId: string): bigint => createHash('sha256').update(sessionId).digest().readBigUInt64LE() | 1n;

/** Those that only one of these sessions has used, of every model. A worker does the same while one runs. */
export async function removeSessionPages(folder: string, sessionIds: string[]): Promise<void> {
  const owners = new Set(sessionIds.map(ownerFor));
  for (const name of (await partsIn(folder)).filter((part) => part !== 'transcripts')) {
    for await (const page of filesUnder(join(folder, name))) {
      if (owners.has(await ownerOf(page).catch(ifGone(0n)))) await rm(page, { force: true });
    }
  }
}
