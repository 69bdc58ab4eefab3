/**
 * One repository's part of the cache:
 *   blobs/CHECKSUM           a file that was complete and verified when it got this name
 *   revisions/COMMIT/NAME/   links to the blobs, or into the Hugging Face cache, under the repository's own names
 *   picks/CHOICE.json        the files that a name came to, written once they were all there
 */
import { randomUUID } from 'node:crypto';
import { mkdirSync, readFileSync, renameSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { dirname, isAbsolute, join, relative, resolve } from 'node:path';
import type { HubFile } from './client.js';

/** Another layout gets another folder, so releases can share a cache. */
const layoutVersion = 'v1';

export interface Pick {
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

/** No reader sees `path` half made. */
function replaceAtomically(path: string, create: (temporary: string) => void): void {
  mkdirSync(dirname(path), { recursive: true });
  const temporary = join(dirname(path), `.${randomUUID()}`);
  create(temporary);
  renameSync(temporary, path);
}

export class RepositoryCache {
  private readonly folder: string;

  constructor(repository: string, env: NodeJS.ProcessEnv) {
    // The hub ignores case in names.
    this.folder = join(cacheRoot(env), 'hub', layoutVersion, repository.toLowerCase());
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

  /** Only if all of its files are still there at their full size. A damaged record counts as none. */
  findPick(choice: string): Pick | undefined {
    try {
      const pick: Pick = JSON.parse(readFileSync(this.pickPath(choice), 'utf8'));
      const isWhole = ({ path, size }: HubFile): boolean =>
        statSync(this.revisionPath(pick.revision, path)).size === size;
      return typeof pick.entry === 'string' && pick.files.every(isWhole) ? pick : undefined;
    } catch {
      return undefined;
    }
  }

  private pickPath(choice: string): string {
    return join(this.folder, 'picks', `${choice.toLowerCase()}.json`);
  }
}
