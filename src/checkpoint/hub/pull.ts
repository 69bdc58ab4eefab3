/** Decides which files of a repository a name stands for, and brings them into the cache. */
import { basename, dirname, join } from 'node:path';
import { CheckpointError, quote } from '../../../models/error.js';
import { isDflash } from '../../../models/families/dflash.js';
import { findFamily } from '../../../models/families/index.js';
import { embeddingFilesOf } from '../embedding-model.js';
import { readOptionalSettings } from '../files.js';
import { folderReader } from '../folder/reader.js';
import { readShardNames, shardIndex, singleShard } from '../folder/safetensors.js';
import { templateFiles } from '../folder/templates.js';
import { chooseGguf, draftsBeside, projectorsBeside } from '../gguf/choose.js';
import type { ResolveOptions } from '../types.js';
import { RepositoryCache } from './cache.js';
import { HubClient, type HubFile } from './client.js';
import { downloadBlob } from './download.js';
import type { HubName } from './name.js';

interface Revision {
  paths: string[];
  localPath(path: string): string;
  /** With `folder`, they are put there instead of where the repository has them. */
  fetch(paths: string[], folder?: string): Promise<void>;
  fetchIfListed(paths: string[]): Promise<void>;
}

const defaultStallSeconds = 60;
const tokenizerFiles = ['generation_config.json', 'tokenizer.json', 'special_tokens_map.json', ...templateFiles];
const preprocessorFiles = ['preprocessor_config.json', 'processor_config.json'];

/** `choose` fetches what it needs, and returns the model's path in the repository. */
async function pull(
  repository: string,
  choice: string,
  { env = process.env, refresh = false, onProgress, signal }: ResolveOptions,
  choose: (revision: Revision) => Promise<string>,
): Promise<string> {
  const cache = new RepositoryCache(repository, env);
  const cached = refresh ? undefined : cache.findPick(choice);
  if (cached) return cache.revisionPath(cached.revision, cached.entry);

  const client = new HubClient(repository, env, signal);
  const { commit, files } = await client.list();
  const revision = `${commit}/${basename(repository)}`;
  const listed = new Map(files.map((file) => [file.path, file]));
  const stallSeconds = Number(env.HF_HUB_DOWNLOAD_TIMEOUT);
  const stallMs = 1000 * (stallSeconds > 0 ? Math.min(stallSeconds, 86_400) : defaultStallSeconds);
  const fetched: HubFile[] = [];
  const find = (path: string): HubFile => {
    const file = listed.get(path);
    if (!file?.checksum) throw new CheckpointError(`the hub lists no ${file ? 'checksum for ' : ''}${quote(path)}`);
    return file;
  };
  const fetch = async (paths: string[], folder?: string): Promise<void> => {
    for (const file of paths.map(find)) {
      const request = (from: number, limit: AbortSignal): Promise<Response> =>
        client.content(commit, file.path, from, limit);
      const blob = cache.blobPath(file);
      await downloadBlob({ file, blob, request, stallMs, verifyCached: refresh, onProgress, signal }).catch((error) => {
        signal?.throwIfAborted();
        throw new CheckpointError(`${file.path} did not download: ${error.message}`);
      });
      const placed = folder === undefined ? file : { ...file, path: join(folder, basename(file.path)) };
      cache.link(revision, placed);
      fetched.push(placed);
    }
  };
  const entry = await choose({
    paths: [...listed.keys()],
    localPath: (path) => cache.revisionPath(revision, path),
    fetch,
    fetchIfListed: (paths) => fetch(paths.filter((path) => listed.has(path))),
  });
  cache.savePick(choice, { revision, entry, files: fetched });
  return cache.revisionPath(revision, entry);
}

async function fetchFolder(revision: Revision, { needsTokenizer }: ResolveOptions): Promise<string> {
  const { paths, localPath, fetch, fetchIfListed } = revision;
  const isSharded = !paths.includes(singleShard);
  if (isSharded && !paths.includes(shardIndex)) {
    throw new CheckpointError('the repository has neither a GGUF model nor safetensors weights');
  }
  await fetch(['config.json']);
  // Before gigabytes are spent on a network that cannot run.
  const architecture = folderReader(localPath('')).architecture();
  if (!isDflash(architecture)) findFamily(architecture).checkConfig?.(readOptionalSettings(localPath('config.json')));
  if (needsTokenizer && !paths.includes('tokenizer.json')) {
    throw new CheckpointError(
      'the repository has no tokenizer.json: pass --tokenizer-path, or take a GGUF of the model',
    );
  }
  await fetchIfListed([...tokenizerFiles, ...preprocessorFiles]);
  if (isSharded) await fetch([shardIndex]);
  await fetch(isSharded ? readShardNames(localPath(shardIndex)) : [singleShard]);
  return '';
}

/** The local path of a GGUF file or a folder. */
export function pullModel({ repository, quant }: HubName, options: ResolveOptions): Promise<string> {
  return pull(repository, quant ? `model-${quant}` : 'model', options, async (revision) => {
    const parts = chooseGguf(revision.paths, quant);
    if (!parts) return fetchFolder(revision, options);
    const companions = [draftsBeside, projectorsBeside].flatMap((find) => find(parts[0], revision.paths).slice(0, 1));
    await revision.fetch(parts);
    // The worker looks for them only beside the model.
    await revision.fetch(companions, dirname(parts[0]));
    return parts[0];
  });
}

/** A local folder with the repository's sentence-embedding model. */
export function pullEmbeddingModel(repository: string, options: ResolveOptions): Promise<string> {
  return pull(repository, 'embedding', options, async ({ paths, fetch }) => {
    await fetch(embeddingFilesOf(paths));
    return '';
  });
}

/** A local folder with the repository's template files. */
export function pullTemplates(repository: string, options: ResolveOptions): Promise<string> {
  return pull(repository, 'templates', options, async ({ paths, fetchIfListed }) => {
    if (!templateFiles.some((file) => paths.includes(file))) throw new CheckpointError('it has no chat template file');
    await fetchIfListed(templateFiles);
    return '';
  });
}
