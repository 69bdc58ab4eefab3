/** What the control plane needs of a checkpoint. None of it reads weights or a tokenizer. */

import { basename, join, resolve } from 'node:path';
import { CheckpointError } from '../../models/error.js';
import { statIfPresent } from './files.js';
import { readFolderTemplates } from './folder/templates.js';
import { GatedError, HubError } from './hub/error.js';
import { behindHubAddress, type HubName, parseHubName, shortHubName } from './hub/name.js';
import { localModel, refuseForeignFormat, withReader } from './local.js';
import type { ChatTemplates, ResolvedModel, ResolveOptions, SpecialIds } from './types.js';

export { downloadPrinters, progressPrinter } from './progress.js';
export type * from './types.js';

const hubForms = 'owner/repo[@REVISION][:QUANT or :FILE.gguf]';

/** `owner/repo/FILE.gguf` is taken for a mistyped path if `owner` is a folder here. */
function looksLikePath(text: string): boolean {
  if (/^[./~]/.test(text)) return true;
  if (/[:@]/.test(text) || !/\.(gguf|safetensors|json)$/i.test(text)) return false;
  const [first = '', ...others] = text.split('/');
  return others.length < 2 || statIfPresent(first) !== undefined;
}

/** Undefined for something local. What exists on disk wins over a hub name that is spelled the same. */
export function hubNameOf(text: string, { env = process.env }: ResolveOptions = {}): HubName | undefined {
  if (text === '') throw new CheckpointError('the name of the model is empty');
  refuseForeignFormat(text);
  if (statIfPresent(text)) return undefined;
  const onHub = behindHubAddress(text, env.HF_ENDPOINT);
  if (onHub === undefined && looksLikePath(text)) throw new CheckpointError(`${text}: no such file or folder`);
  const name = parseHubName(onHub ?? text);
  if (name) return name;
  if (onHub !== undefined) throw new CheckpointError(`${text} names neither a repository nor a model's file in one`);
  if (text.includes('://')) throw new CheckpointError(`${text} is not on the hub; HF_ENDPOINT names a mirror`);
  throw new CheckpointError(`${text}: no such file or folder, and a hub name looks like ${hubForms}`);
}

type Pull = (hub: typeof import('./hub/pull.js')) => Promise<string>;

/** The hub's client loads on first use, because a local model's start waits for this module. */
async function pulled(text: string, { signal }: ResolveOptions, pull: Pull): Promise<string> {
  const hub = await import('./hub/pull.js');
  try {
    return await pull(hub);
  } catch (error) {
    signal?.throwIfAborted();
    // Until the hub has listed the repository, the name may as well be a mistyped path.
    const mayBePath = error instanceof HubError && !(error instanceof GatedError) && !text.includes(':');
    const lead = mayBePath ? `${text} is not a local file or folder, and` : `cannot get ${text}:`;
    throw new CheckpointError(`${lead} ${(error as Error).message}`, { cause: error });
  }
}

/** Finds a local model, or downloads one. A model that is in the cache needs no network. */
export async function resolveModel(nameOrPath: string, options: ResolveOptions = {}): Promise<ResolvedModel> {
  const name = hubNameOf(nameOrPath, options);
  if (!name) return localModel(nameOrPath);
  const model = localModel(await pulled(nameOrPath, options, (hub) => hub.pullModel(name, options)));
  return { ...model, name: nameOrPath.includes('://') ? shortHubName(name) : nameOrPath };
}

/** The chat template of a folder, a GGUF file or a hub repository, without its weights. */
export async function resolveChatTemplates(nameOrPath: string, options: ResolveOptions = {}): Promise<ChatTemplates> {
  const name = hubNameOf(nameOrPath, options);
  const path = name ? await pulled(nameOrPath, options, (hub) => hub.pullTemplates(name, options)) : nameOrPath;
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
  const name = hubNameOf(nameOrPath, options);
  if (!name) return { path: resolve(nameOrPath), name: basename(resolve(nameOrPath)) };
  return {
    path: await pulled(nameOrPath, options, (hub) => hub.pullEmbeddingModel(name, options)),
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
