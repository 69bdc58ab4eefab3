/** What the control plane needs of a checkpoint. None of it reads weights or a tokenizer. */
import { basename, join, resolve } from 'node:path';
import { CheckpointError } from '../../models/error.js';
import { statIfPresent } from './files.js';
import { readFolderTemplates } from './folder/templates.js';
import { type HubName, parseHubName } from './hub/name.js';
import { localModel, refuseForeignFormat, withReader } from './local.js';
import type { ChatTemplates, ResolvedModel, ResolveOptions, SpecialIds } from './types.js';

export { progressPrinter } from './progress.js';
export type * from './types.js';

/** Undefined for something local. What exists on disk wins over a hub name that is spelled the same. */
function hubNameOf(text: string): HubName | undefined {
  if (text === '') throw new CheckpointError('the name of the model is empty');
  refuseForeignFormat(text);
  if (statIfPresent(text)) return undefined;
  const looksLikePath = /^[./~]|\.(gguf|safetensors|json)$/i.test(text);
  const name = looksLikePath ? undefined : parseHubName(text);
  if (name) return name;
  const hint = looksLikePath ? '' : ', and a hub name looks like owner/repo or owner/repo:QUANT';
  throw new CheckpointError(`${text}: no such file or folder${hint}`);
}

type Pull = (hub: typeof import('./hub/pull.js')) => Promise<string>;

/** The hub's client loads on first use, because a local model's start waits for this module. */
async function pulled(text: string, { signal }: ResolveOptions, pull: Pull): Promise<string> {
  const [hub, { HubError }] = await Promise.all([import('./hub/pull.js'), import('./hub/client.js')]);
  try {
    return await pull(hub);
  } catch (error) {
    signal?.throwIfAborted();
    // Until the hub has listed the repository, the name may as well be a mistyped path.
    const mayBePath = error instanceof HubError && !text.includes(':');
    const lead = mayBePath ? `${text} is not a local file or folder, and` : `cannot get ${text}:`;
    throw new CheckpointError(`${lead} ${(error as Error).message}`, { cause: error });
  }
}

/** Finds a local model, or downloads one. A model that is in the cache needs no network. */
export async function resolveModel(nameOrPath: string, options: ResolveOptions = {}): Promise<ResolvedModel> {
  const name = hubNameOf(nameOrPath);
  if (!name) return localModel(nameOrPath);
  return { ...localModel(await pulled(nameOrPath, options, (hub) => hub.pullModel(name, options))), name: nameOrPath };
}

/** The chat template of a folder, a GGUF file or a hub repository, without its weights. */
export async function resolveChatTemplates(nameOrPath: string, options: ResolveOptions = {}): Promise<ChatTemplates> {
  const name = hubNameOf(nameOrPath);
  const path = name
    ? await pulled(nameOrPath, options, (hub) => hub.pullTemplates(name.repository, options))
    : nameOrPath;
  const templates = statIfPresent(path)?.isDirectory()
    ? readFolderTemplates(path)
    : withReader(localModel(path), (reader) => reader.chatTemplates());
  if (templates.chatTemplate === undefined) throw new CheckpointError(`${nameOrPath} has no chat template`);
  return templates;
}

/** Finds the folder of a sentence-embedding model, or downloads it. */
export async function resolveEmbeddingModel(
  nameOrPath: string,
  options: ResolveOptions = {},
): Promise<{ path: string; name: string }> {
  if (nameOrPath.endsWith('.onnx'))
    throw new CheckpointError(`${nameOrPath}: name the model's folder, which holds its tokenizer too`);
  const name = hubNameOf(nameOrPath);
  if (!name) return { path: resolve(nameOrPath), name: basename(resolve(nameOrPath)) };
  return {
    path: await pulled(nameOrPath, options, (hub) => hub.pullEmbeddingModel(name.repository, options)),
    name: name.repository,
  };
}

export function readSpecialIds(path: string): SpecialIds {
  return withReader(localModel(path), (reader) => reader.specialIds());
}

/** A folder's `tokenizer.json`. A GGUF file holds its own tokenizer. */
export function defaultTokenizerPath(path: string): string {
  const model = localModel(path);
  return model.format === 'gguf' ? model.path : join(model.path, 'tokenizer.json');
}
