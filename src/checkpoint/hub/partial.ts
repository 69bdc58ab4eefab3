/**
 * A download in progress is BLOB.OWNER.partial, so the file is its own lock. Whoever finds one with a live owner
 * waits. One whose owner has gone is taken over by a rename, which only one process can win.
 */
import { createHash, randomBytes } from 'node:crypto';
import { mkdirSync, readdirSync, renameSync, rmSync, statSync, utimes, utimesSync, writeFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { basename, dirname, join } from 'node:path';

const heartbeatMs = 2_000;
const staleMs = 30_000;
// A process id means nothing on another host that shares the cache.
const host = createHash('sha256').update(hostname()).digest('hex').slice(0, 8);

export interface PartialFile {
  path: string;
  /** Makes it the blob. False if it was taken over while this process was suspended. */
  publish(): boolean;
  /** Leaves what is there for a later run to resume. */
  release(): void;
}

function isRunning(pid: number): boolean {
  try {
    process.kill(pid, 0);
    return true;
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'EPERM';
  }
}

function hasLiveOwner(path: string): boolean {
  const [, ownerHost, pid] = /\.(\w+)-(\d+)-\w+\.partial$/.exec(path) ?? [];
  if (pid === undefined || (ownerHost === host && !isRunning(Number(pid)))) return false;
  return Date.now() - (statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0) < staleMs;
}

function partialsOf(blob: string): string[] {
  const names = readdirSync(dirname(blob)).filter((name) => name.startsWith(`${basename(blob)}.`));
  return names.map((name) => join(dirname(blob), name));
}

/** The file is touched first, so that it never looks stale under its new name. */
function renameIfPresent(from: string, to: string): boolean {
  try {
    utimesSync(from, new Date(), new Date());
    renameSync(from, to);
    return true;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return false;
    throw error;
  }
}

/** Undefined while somebody else is downloading this blob. */
export function claimPartial(blob: string): PartialFile | undefined {
  mkdirSync(dirname(blob), { recursive: true });
  const path = `${blob}.${host}-${process.pid}-${randomBytes(4).toString('hex')}.partial`;
  const found = partialsOf(blob);
  if (found.some(hasLiveOwner)) return undefined;
  if (found[0] === undefined) {
    writeFileSync(path, '');
    // Two that start at once both step back, and try again after different delays.
    if (partialsOf(blob).length > 1) {
      rmSync(path, { force: true });
      return undefined;
    }
  } else if (!renameIfPresent(found[0], path)) {
    return undefined;
  }
  const heartbeat = setInterval(() => utimes(path, new Date(), new Date(), () => {}), heartbeatMs).unref();
  return {
    path,
    publish: () => renameIfPresent(path, blob),
    release() {
      clearInterval(heartbeat);
      renameIfPresent(path, `${blob}.partial`);
    },
  };
}
