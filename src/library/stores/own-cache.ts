/** The models that `rekindle pull` has downloaded. */
import { basename, join } from 'node:path';
import { cachedRepositoriesFolder, type Pick, RepositoryCache } from '../../checkpoint/hub/cache.js';
import { messageOf } from '../../turn/errors.js';
import { type ModelEntry, newEntry } from '../entry.js';
import { ggufName, type Problems } from './findings.js';

export interface CachedEntry extends ModelEntry {
  cache: RepositoryCache;
  /** The key of its pick. */
  choice: string;
}

/** The cache's folders are in lower case, and early picks have no name. Their revision keeps a part of the spelling. */
function nameOf(repository: string, choice: string, { name, revision }: Pick): string {
  if (name) return name;
  const spelled = `${repository.split('/')[0]}/${basename(revision)}`;
  return choice.includes('@') ? `${spelled}@${revision.split('/')[0]}` : spelled;
}

function entryOf(repository: string, cache: RepositoryCache, choice: string, files: string[]): ModelEntry {
  const pick = cache.findPick(choice);
  if (!pick) {
    const name =
      cache.readPick(choice)?.name ??
      repository + choice.replace(/^[a-z]+-?/, (kind) => (kind.endsWith('-') ? ':' : ''));
    return newEntry('rekindle', name, cache.folder, { problem: 'its files are incomplete: pull it again' });
  }
  const pulledAs = nameOf(repository, choice, pick);
  const path = cache.revisionPath(pick.revision, pick.entry);
  if (choice.startsWith('embedding')) {
    return newEntry('rekindle', pulledAs, path, { problem: 'it is an ONNX model: name it with --embedding-model' });
  }
  const [bare = ''] = pulledAs.split(':');
  const name = pick.entry === '' ? bare : ggufName(bare, pick.entry, files);
  return newEntry('rekindle', name, path, { synonyms: [pulledAs, bare] });
}

function pickedEntries(repository: string, cache: RepositoryCache): CachedEntry[] {
  // The plain `model` sorts first, so the repository's name alone means what it meant to the pull.
  const choices = cache.choices().filter((choice) => !choice.startsWith('templates'));
  const files = [...new Set(choices.flatMap((choice) => cache.readPick(choice)?.entry || []))];
  return choices.map((choice) => ({ ...entryOf(repository, cache, choice, files), cache, choice }));
}

export function ownCacheEntries(env: NodeJS.ProcessEnv, problems: Problems): CachedEntry[] {
  const root = cachedRepositoriesFolder(env);
  const repositories = problems
    .list(root)
    .folders.flatMap((owner) => problems.list(join(root, owner)).folders.map((name) => `${owner}/${name}`));
  return repositories.flatMap((repository) => {
    const cache = new RepositoryCache(repository, env);
    try {
      return pickedEntries(repository, cache);
    } catch (error) {
      problems.add(cache.folder, messageOf(error));
      return [];
    }
  });
}
