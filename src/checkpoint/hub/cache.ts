/**
 * One repository's part of the cache:
 *   blobs/CHECKSUM           a file that was complete and verified when it got this name
 *   revisions/COMMIT/NAME/   links to the blobs, or into the Hugging Face cache, under the repository's own names
 *   picks/CHOICE.json        the files that a name came to, written once they were all there
 */
import { randomUUID } from 'node:crypto';
import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { homedir } from 'node:os';
import { dirname, isAbsolute, join, relative, resolve } from 'node:path';
import { isPlainRelativePath } from '../files.js';
import type { HubFile } from './client.js';

/** Another layout gets another folder, so releases can share a cache. */
const layoutVersion = 'v1';

export interface Pick {
  /** As it was pulled. Early picks lack it. */
  name?: string;
  /** COMMIT/NAME: a folder's own name is what its model is called. */
  revision: string;
  /** The model's path in the revision; empty for the whole folder. */
  entry: string;
  files: HubFile[];
  /** The repository has a projector for the model, and it was left out. */
  lacksProjector?: boolean;
}

export function cacheRoot(env: NodeJS.ProcessEnv): string {
  if (env.REKINDLE_CACHE) return resolve(env.REKINDLE_CACHE);
  const base = env.XDG_CACHE_HOME && isAbsolute(env.XDG_CACHE_HOME) ? env.XDG_CACHE_HOME : undefined;
  return join(base ?? join(env.HOME || homedir(), '.cache'), 'rekindle');
}

/** It has a folder `OWNER/REPO` for each repository. */
export function cachedRepositoriesFolder(env: NodeJS.ProcessEnv): string {
  return join(cacheRoot(env), 'hub', layoutVersion);
}

const namesIn = (folder: string): string[] => (existsSync(folder) ? readdirSync(folder) : []);

/** No reader sees `path` half made. */
function replaceAtomically(path: string, create: (temporary: string) => void): void {
  mkdirSync(dirname(path), { recursive: true });
  const temporary = join(dirname(path), `.${randomUUID()}`);
  create(temporary);
  renameSync(temporary, path);
}

export class RepositoryCache {
  readonly folder: string;

  constructor(repository: string, env: NodeJS.ProcessEnv) {
    // The hub ignores case in names.
    this.folder = join(cachedRepositoriesFolder(env), repository.toLowerCase());
  }

  blobPath({ checksum }: HubFile): string {
    return join(this.folder, 'blobs', checksum);
  }

  revisionPath(revision: string, path: string): string {
    return join(this.folder, 'revisions', revision, path);
  }

  /** `outside` is the absolute path of a file that is used in place of a blob. */
  link(revision: string, file: HubFile, outside?: string): void {
    const path = this.revisionPath(revision, file.path);
    const target = outside ?? relative(dirname(path), this.blobPath(file));
    replaceAtomically(path, (temporary) => symlinkSync(target, temporary));
  }

  savePick(choice: string, pick: Pick): void {
    replaceAtomically(this.pickPath(choice), (temporary) => writeFileSync(temporary, JSON.stringify(pick)));
  }

  /** The keys of all picks, sorted. */
  choices(): string[] {
    const files = namesIn(join(this.folder, 'picks')).filter((name) => name.endsWith('.json'));
    return files.map((name) => name.slice(0, -'.json'.length)).sort();
  }

  /** A damaged record counts as none, and so does one with a path that leaves the cache. */
  readPick(choice: string): Pick | undefined {
    try {
      const pick: Pick = JSON.parse(readFileSync(this.pickPath(choice), 'utf8'));
      const paths = [pick.revision, ...pick.files.flatMap(({ path, checksum }) => [path, checksum])];
      const hasTexts = typeof pick.entry === 'string' && typeof (pick.name ?? '') === 'string';
      return hasTexts && paths.every(isPlainRelativePath) ? pick : undefined;
    } catch {
      return undefined;
    }
  }

  /** Only if all of its files are still there at their full size. */
  findPick(choice: string): Pick | undefined {
    const pick = this.readPick(choice);
    const hasSize = (path: string, size: number): boolean => existsSync(path) && statSync(path).size === size;
    return pick?.files.every(({ path, size }) => hasSize(this.revisionPath(pick.revision, path), size))
      ? pick
      : undefined;
  }

  /** Removes the links and blobs that no other pick needs, and gives the bytes that this frees. */
  removePick(choice: string): number {
    const blobs = join(this.folder, 'blobs');
    const usedBytes = (): number => namesIn(blobs).reduce((total, name) => total + statSync(join(blobs, name)).size, 0);
    const pathsOf = (pick: Pick | undefined): string[] =>
      pick?.files.flatMap((file) => [this.revisionPath(pick.revision, file.path), this.blobPath(file)]) ?? [];
    const [before, own] = [usedBytes(), pathsOf(this.readPick(choice))];
    rmSync(this.pickPath(choice), { force: true });
    const others = this.choices();
    const needed = new Set(others.flatMap((other) => pathsOf(this.readPick(other))));
    for (const path of own) if (!needed.has(path)) rmSync(path, { force: true });
    // With the last pick go the blobs of earlier revisions, unless a download has yet to be resumed.
    const isUnused = others.length === 0 && !namesIn(blobs).some((name) => name.endsWith('.partial'));
    if (isUnused) rmSync(this.folder, { recursive: true, force: true });
    return before - usedBytes();
  }

  private pickPath(choice: string): string {
    return join(this.folder, 'picks', `${choice.toLowerCase()}.json`);
  }
}
