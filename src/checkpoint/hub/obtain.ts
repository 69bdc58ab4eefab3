/** Decides where a name's files come from: Rekindle's cache, the hub, or the Hugging Face cache alone. */
import { createHash } from 'node:crypto';
import type { ResolveOptions } from '../types.js';
import { type Pick, RepositoryCache } from './cache.js';
import { HubClient } from './client.js';
import { HubError, PassingError } from './error.js';
import { HfCache, isOffline } from './hf-home.js';
import { type HubName, shortHubName } from './name.js';
import { Revision, type Stores } from './revision.js';
import { StandIns } from './stand-ins.js';

export type Chosen = Omit<Pick, 'name' | 'revision' | 'files'>;

/** Fetches what it needs of a revision. */
type Choose = (revision: Revision) => Promise<Chosen>;

/** A name with no revision and no file keeps the key that released caches have for it. */
function pickKey(kind: string, { revision, quant, file }: HubName): string {
  const key = quant ? `${kind}-${quant}` : kind;
  if (revision === undefined && file === undefined) return key;
  return `${key}@${createHash('sha256')
    .update(JSON.stringify([revision, file]))
    .digest('hex')
    .slice(0, 16)}`;
}

function snapshotOf(stores: Stores, revision: string, options: ResolveOptions): Revision | undefined {
  const { hfCache } = stores;
  const commit = hfCache?.commitOf(revision);
  if (!hfCache || !commit) return undefined;
  const files = hfCache
    .pathsIn(commit)
    .map((path) => ({ path, size: hfCache.fileIn(commit, path)?.size ?? 0, checksum: '' }));
  return new Revision(stores, { commit, files, isGated: false }, undefined, options);
}

/** Gives the local path of what `choose` chose. */
export async function obtain(kind: string, name: HubName, options: ResolveOptions, choose: Choose): Promise<string> {
  const { env = process.env, refresh, textOnly, headersIn } = options;
  const { repository, revision = 'main' } = name;
  const cache = new RepositoryCache(repository, env);
  const key = pickKey(kind, name);
  const pick = cache.findPick(key);
  const picked = pick && cache.revisionPath(pick.revision, pick.entry);
  if (picked && !refresh && (textOnly || !pick.lacksProjector)) return picked;

  const standIns = headersIn === undefined ? undefined : new StandIns(repository, headersIn, options);
  const stores = { repository, cache, hfCache: HfCache.of(repository, env), standIns };
  const snapshot = snapshotOf(stores, revision, options);
  // No pick is saved for a snapshot, because only the hub knows whether it lacks a template or a projector.
  const withoutHub = async (): Promise<string | undefined> =>
    picked ?? snapshot?.localPath((await choose(snapshot)).entry);
  const fromHub = async (retries: boolean): Promise<string> => {
    const client = new HubClient(repository, options);
    const listed = new Revision(stores, await client.list(revision, retries), client, options);
    const chosen = await choose(listed);
    if (standIns) return listed.localPath(chosen.entry);
    cache.savePick(key, {
      ...chosen,
      name: shortHubName(name),
      revision: listed.name,
      files: [...listed.fetched.values()],
    });
    return listed.localPath(chosen.entry);
  };

  if (isOffline(env)) {
    const path = await withoutHub().catch((error) => {
      error.message = `HF_HUB_OFFLINE is set, and the copy in the Hugging Face cache will not do: ${error.message}`;
      throw error;
    });
    if (path) return path;
    throw new HubError("HF_HUB_OFFLINE is set, and it is neither in Rekindle's cache nor in Hugging Face's");
  }
  if (refresh || !(picked || snapshot)) return fromHub(true);
  try {
    return await fromHub(false);
  } catch (error) {
    if (!(error instanceof HubError)) throw error;
    // If the files on this machine will not do either, the hub's failure is the one to report.
    const path = await withoutHub().catch(() => undefined);
    if (path) options.onNotice?.(`${error.message}; using the files of ${repository} that are on this machine`);
    if (path) return path;
    if (error instanceof PassingError) return fromHub(true);
    throw error;
  }
}
