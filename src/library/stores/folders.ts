/** Stores that are plain files in folders. */
import { basename, join } from 'node:path';
import { ggufModels } from '../../checkpoint/gguf/choose.js';
import { withoutGgufSuffix } from '../../checkpoint/gguf/split.js';
import { type ModelEntry, newEntry, type Source } from '../entry.js';
import { ggufEntry, isCheckpointFolder, type Problems, repositoryEntries } from './findings.js';
import { REPOSITORY_FOLDER } from './hugging-face.js';

const DEEPEST = 4;

/** A GGUF file is named by its stem, and a Hugging Face folder by its own name. */
export function looseEntries(source: Source, folder: string, problems: Problems, depth: number = 1): ModelEntry[] {
  const { files, folders } = problems.list(folder);
  const models = ggufModels(files);
  const isFolder = isCheckpointFolder(files);
  // llama.cpp's router names a model that has a folder to itself after that folder.
  const synonyms = depth > 1 && models.length === 1 && !isFolder ? [basename(folder)] : [];
  const ggufs = models.map((file) => ggufEntry(source, withoutGgufSuffix(file), join(folder, file), synonyms));
  if (isFolder) return [newEntry(source, basename(folder), folder), ...ggufs];
  const below = depth < DEEPEST ? folders.filter((name) => !REPOSITORY_FOLDER.test(name)) : [];
  return [...ggufs, ...below.flatMap((name) => looseEntries(source, join(folder, name), problems, depth + 1))];
}

/** `OWNER/REPO/FILE`. */
export function lmStudioEntries(root: string, problems: Problems): ModelEntry[] {
  return problems.list(root).folders.flatMap((owner) =>
    problems.list(join(root, owner)).folders.flatMap((name) => {
      const folder = join(root, owner, name);
      return repositoryEntries('lmstudio', `${owner}/${name}`, folder, problems.filesUnder(folder));
    }),
  );
}
