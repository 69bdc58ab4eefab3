/** Models that are already on this machine. */
import { readdirSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import { CheckpointError } from '../../models/error.js';
import { statIfPresent } from './files.js';
import { folderReader } from './folder/reader.js';
import { ggufModels } from './gguf/choose.js';
import { ggufReader } from './gguf/reader.js';
import { partPaths, withoutGgufSuffix } from './gguf/split.js';
import type { CheckpointReader } from './reader.js';
import type { ResolvedModel } from './types.js';

export function refuseForeignFormat(path: string): void {
  const extension = /\.(pte|onnx)$/i.exec(path)?.[0];
  if (!extension || statIfPresent(path)?.isDirectory()) return;
  throw new CheckpointError(
    `${path}: ${extension} files do not load; give a GGUF file, a Hugging Face folder of safetensors, or a hub name`,
  );
}

function ggufModel(path: string): ResolvedModel {
  return { path: partPaths(path)[0], name: withoutGgufSuffix(basename(path)), format: 'gguf' };
}

/** In Hugging Face's own cache a folder is named after a commit, and its grandparent after the repository. */
function folderName(folder: string): string {
  return /\/models--([^/]+)\/snapshots\/[0-9a-f]+$/.exec(folder)?.[1]?.replace('--', '/') ?? basename(folder);
}

/** A safetensors file stands for its folder, and a folder that holds only one GGUF model for that model. */
export function localModel(typedPath: string): ResolvedModel {
  refuseForeignFormat(typedPath);
  const path = resolve(typedPath);
  const stats = statIfPresent(path);
  if (!stats) throw new CheckpointError(`${typedPath}: no such file or folder`);
  if (!stats.isDirectory() && !path.endsWith('.safetensors')) return ggufModel(path);
  const folder = stats.isDirectory() ? path : dirname(path);
  const names = readdirSync(folder).sort();
  const isHuggingFace = names.includes('config.json') && names.some((name) => name.endsWith('.safetensors'));
  const [first, ...others] = isHuggingFace ? [] : ggufModels(names);
  if (first === undefined) return { path: folder, name: folderName(folder), format: 'folder' };
  if (others.length === 0) return ggufModel(join(folder, first));
  throw new CheckpointError(`${typedPath} holds several models; name one of ${[first, ...others].join(', ')}`);
}

/** A GGUF is served as it is, so `--quantize` needs a folder to act on: the model or its draft. */
export function checkQuantizeApplies(model: ResolvedModel, draftPath: string | undefined): void {
  if (model.format === 'folder' || (draftPath !== undefined && localModel(draftPath).format === 'folder')) return;
  throw new CheckpointError('--quantize does not apply to a GGUF file, only to a model or a draft that is a folder');
}

/** Runs `read` on a model's reader, and puts the model's path before the cause of a failure. */
export function withReader<T>({ path, format }: ResolvedModel, read: (reader: CheckpointReader) => T): T {
  try {
    return read(format === 'gguf' ? ggufReader(path) : folderReader(path));
  } catch (error) {
    if (error instanceof CheckpointError) throw new CheckpointError(`cannot load ${path}: ${error.message}`);
    throw error;
  }
}
