/** What the readers of stores share. They only read: saved KV depends on a file's real path and its `ctime`. */
import { readdirSync, type Stats, statSync } from 'node:fs';
import { basename, join } from 'node:path';
import { chooseGguf, ggufModels, quantOf } from '../../checkpoint/gguf/choose.js';
import { partPaths } from '../../checkpoint/gguf/split.js';
import { type ModelEntry, newEntry, type Source } from '../entry.js';

/** A repository has a folder for each quant at most, and the bound also ends a circle of links. */
const DEEPEST = 4;

export interface Listing {
  files: string[];
  folders: string[];
}

/** Collects what a scan cannot read, so that one bad place hides no other. */
export class Problems {
  readonly lines = new Set<string>();

  add(place: string, cause: string): void {
    this.lines.add(`${place}: ${cause}`);
  }

  /** Sorted names, with links followed. A folder that does not exist is empty. */
  list(folder: string): Listing {
    const listing: Listing = { files: [], folders: [] };
    try {
      for (const entry of readdirSync(folder, { withFileTypes: true })) {
        const kind = entry.isSymbolicLink() ? targetOf(join(folder, entry.name)) : entry;
        if (entry.name.startsWith('.')) continue;
        if (kind?.isDirectory()) listing.folders.push(entry.name);
        else if (kind?.isFile()) listing.files.push(entry.name);
      }
    } catch (error) {
      const { code } = error as NodeJS.ErrnoException;
      if (code !== 'ENOENT') this.add(folder, `the folder cannot be read (${code})`);
    }
    return { files: listing.files.sort(), folders: listing.folders.sort() };
  }

  /** The files in a folder and below it, by their paths from it. */
  filesUnder(folder: string, depth: number = DEEPEST): string[] {
    const { files, folders } = this.list(folder);
    const below = (name: string): string[] =>
      this.filesUnder(join(folder, name), depth - 1).map((path) => `${name}/${path}`);
    return [...files, ...(depth > 1 ? folders.flatMap(below) : [])];
  }
}

/** Undefined for a link that leads nowhere. */
export function targetOf(path: string): Stats | undefined {
  try {
    return statSync(path);
  } catch {
    return undefined;
  }
}

export function isCheckpointFolder(files: string[]): boolean {
  return files.includes('config.json') && files.some((name) => /^[^/]+\.safetensors$/.test(name));
}

export function ggufEntry(source: Source, name: string, path: string, synonyms: string[] = []): ModelEntry {
  const missing = partPaths(path).find((part) => !targetOf(part));
  return newEntry(source, name, path, { synonyms, problem: missing && `its part ${basename(missing)} is missing` });
}

/** As the hub's names go: `OWNER/REPO:QUANT`, or the file's name where its quant does not tell it from the others. */
export function ggufName(repository: string, file: string, all: string[]): string {
  const quant = quantOf(file);
  if (all.filter((other) => quantOf(other) === quant).length > 1) return `${repository}:${file}`;
  if (quant) return `${repository}:${quant}`;
  return all.length === 1 ? repository : `${repository}:${file}`;
}

/** The models among the `files` of a repository's folder. The name alone means the one that a pull would take. */
export function repositoryEntries(source: Source, repository: string, folder: string, files: string[]): ModelEntry[] {
  const models = ggufModels(files);
  const isFolder = isCheckpointFolder(files);
  const preferred = isFolder ? undefined : chooseGguf(models, undefined)?.[0];
  const ggufs = models.map((file) => {
    const synonyms = [`${repository}:${basename(file)}`, ...(file === preferred ? [repository] : [])];
    return ggufEntry(source, ggufName(repository, file, models), join(folder, file), synonyms);
  });
  return isFolder ? [newEntry(source, repository, folder), ...ggufs] : ggufs;
}
