/** Where each program keeps its models. */
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { readText } from '../../checkpoint/files.js';
import { hfCacheRoot } from '../../checkpoint/hub/hf-home.js';
import { messageOf } from '../../turn/errors.js';
import type { ModelEntry } from '../entry.js';
import { type Problems, targetOf } from './findings.js';
import { lmStudioEntries, looseEntries } from './folders.js';
import { huggingFaceEntries } from './hugging-face.js';
import { ollamaEntries } from './ollama.js';
import { ownCacheEntries } from './own-cache.js';

/** Where Ollama's installer for Linux makes its service keep them. */
const OLLAMA_SERVICE_MODELS = '/usr/share/ollama/.ollama/models';

function lmStudioHomes(home: string, problems: Problems): string[] {
  const pointer = join(home, '.lmstudio-home-pointer');
  const usual = [join(home, '.lmstudio'), join(home, '.cache', 'lm-studio')];
  try {
    return targetOf(pointer) ? [resolve(home, readText(pointer).trim()), ...usual] : usual;
  } catch (error) {
    problems.add(pointer, messageOf(error));
    return usual;
  }
}

/** The user's own folder may be laid out as any of the stores. */
function folderEntries(folder: string, problems: Problems): ModelEntry[] {
  return [
    ...looseEntries('folder', folder, problems),
    ...huggingFaceEntries('folder', folder, problems),
    ...ollamaEntries(folder, problems),
  ];
}

/** In the order in which they win a clash of names. One file can be there several times. */
export function storeEntries(env: NodeJS.ProcessEnv, folders: string[], problems: Problems): ModelEntry[] {
  const home = env.HOME || homedir();
  const llamaCache = resolve(env.LLAMA_CACHE || join(env.XDG_CACHE_HOME || join(home, '.cache'), 'llama.cpp'));
  const ollamaRoots = env.OLLAMA_MODELS
    ? [resolve(env.OLLAMA_MODELS)]
    : [join(home, '.ollama', 'models'), OLLAMA_SERVICE_MODELS];
  return [
    ...ownCacheEntries(env, problems),
    ...huggingFaceEntries('huggingface', hfCacheRoot(env), problems),
    ...huggingFaceEntries('llama.cpp', llamaCache, problems),
    ...looseEntries('llama.cpp', llamaCache, problems),
    ...[...new Set(lmStudioHomes(home, problems))].flatMap((folder) =>
      lmStudioEntries(join(folder, 'models'), problems),
    ),
    ...ollamaRoots.flatMap((root) => ollamaEntries(root, problems)),
    ...folders.flatMap((folder) => folderEntries(resolve(folder), problems)),
  ];
}
