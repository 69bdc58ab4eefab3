/** The layout of Hugging Face's cache, which llama.cpp uses too. */
import { join } from 'node:path';
import { HfCache } from '../../checkpoint/hub/hf-home.js';
import type { ModelEntry, Source } from '../entry.js';
import { type Problems, repositoryEntries, targetOf } from './findings.js';

export const REPOSITORY_FOLDER = /^models--(.+?)--(.+)$/;

/** That of `main` first, and then the newest: a snapshot has only the files that were asked for at its time. */
function snapshotsIn(folder: string, problems: Problems): string[] {
  const main = new HfCache(folder).commitOf('main');
  const pathOf = (commit: string): string => join(folder, 'snapshots', commit);
  const dateOf = (commit: string): number =>
    commit === main ? Number.MAX_VALUE : (targetOf(pathOf(commit))?.mtimeMs ?? 0);
  const { folders: commits } = problems.list(join(folder, 'snapshots'));
  return commits.sort((a, b) => dateOf(b) - dateOf(a)).map(pathOf);
}

export function huggingFaceEntries(source: Source, root: string, problems: Problems): ModelEntry[] {
  return problems.list(root).folders.flatMap((folder) => {
    const [, owner, name] = REPOSITORY_FOLDER.exec(folder) ?? [];
    if (!name) return [];
    const entries = snapshotsIn(join(root, folder), problems).flatMap((snapshot) =>
      repositoryEntries(source, `${owner}/${name}`, snapshot, problems.filesUnder(snapshot)),
    );
    return entries.filter((entry) => entries.find((first) => first.name === entry.name) === entry);
  });
}
