/** What Hugging Face's own tools keep on this machine: a token and a cache. Both are only read. */
import { readdirSync, realpathSync } from 'node:fs';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { CheckpointError } from '../../../models/error.js';
import { readText, statIfPresent } from '../files.js';

const isOn = (value: string | undefined): boolean => /^(1|on|yes|true)$/i.test(value ?? '');

/** huggingface_hub expands a tilde in its variables, which matters where no shell has done so. */
function pathIn(env: NodeJS.ProcessEnv, given: string | undefined, name: string): string {
  const path = given || join(env.HF_HOME || join(env.XDG_CACHE_HOME || '~/.cache', 'huggingface'), name);
  return resolve(path.replace(/^~(?=\/|$)/, () => env.HOME || homedir()));
}

/** Another user's files, or a user without a home, must not stop a download. */
function ifReadable<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

export function hfCacheRoot(env: NodeJS.ProcessEnv): string {
  return pathIn(env, env.HF_HUB_CACHE || env.HUGGINGFACE_HUB_CACHE, 'hub');
}

export function isOffline(env: NodeJS.ProcessEnv): boolean {
  return isOn(env.HF_HUB_OFFLINE);
}

export function findToken(env: NodeJS.ProcessEnv): string | undefined {
  const variable = ['HF_TOKEN', 'HUGGING_FACE_HUB_TOKEN'].find((name) => env[name]?.trim());
  if (!variable && isOn(env.HF_HUB_DISABLE_IMPLICIT_TOKEN)) return undefined;
  const text = variable ? env[variable] : ifReadable(() => readText(pathIn(env, env.HF_TOKEN_PATH, 'token')));
  const token = text?.trim() || undefined;
  if (token === undefined || /^[!-~]+$/.test(token)) return token;
  // Checked here, because fetch would print a bad header's value.
  throw new CheckpointError(`${variable ?? 'the file of "hf auth login"'} holds characters that no token has`);
}

export interface CachedFile {
  /** Behind all links. */
  realPath: string;
  size: number;
}

/** One repository's part of the Hugging Face cache: `refs/REVISION`, `snapshots/COMMIT/PATH` and `blobs/CHECKSUM`. */
export class HfCache {
  constructor(private readonly folder: string) {}

  static of(repository: string, env: NodeJS.ProcessEnv): HfCache | undefined {
    return ifReadable(() => {
      const root = hfCacheRoot(env);
      const wanted = `models--${repository.replace('/', '--')}`;
      // The hub ignores case in names, and the folder is spelled as its user typed it.
      const names = readdirSync(root).filter((name) => name.toLowerCase() === wanted.toLowerCase());
      const name = names.includes(wanted) ? wanted : names[0];
      return name === undefined ? undefined : new HfCache(join(root, name));
    });
  }

  /** Undefined unless there is a snapshot of the revision. */
  commitOf(revision: string): string | undefined {
    const commit = ifReadable(() => readText(join(this.folder, 'refs', revision)).trim()) ?? revision;
    const isThere = /^[0-9a-f]{40,64}$/.test(commit) && ifReadable(() => statIfPresent(this.snapshot(commit)));
    return isThere ? commit : undefined;
  }

  /** A snapshot has only the files that somebody has asked for. */
  pathsIn(commit: string): string[] {
    const paths = ifReadable(() => readdirSync(this.snapshot(commit), { recursive: true, encoding: 'utf8' })) ?? [];
    return paths.filter((path) => this.fileIn(commit, path)).sort();
  }

  fileIn(commit: string, path: string): CachedFile | undefined {
    return this.file(join(this.snapshot(commit), path));
  }

  blob(checksum: string): CachedFile | undefined {
    return this.file(join(this.folder, 'blobs', checksum));
  }

  private snapshot(commit: string): string {
    return join(this.folder, 'snapshots', commit);
  }

  private file(path: string): CachedFile | undefined {
    return ifReadable(() => {
      const stats = statIfPresent(path);
      return stats?.isFile() ? { realPath: realpathSync(path), size: stats.size } : undefined;
    });
  }
}
