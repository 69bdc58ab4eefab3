import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll } from 'vitest';
import { encodeGguf, type GgufContents } from '../support/tiny/encode.js';
import { tinyConfig, tinyFolder, tinyGguf } from '../support/tiny/network.js';
import { type TinyOptions, writeFiles } from '../support/tiny-model.js';

type Files = Parameters<typeof writeFiles>[1];

/** Returns a maker of new folders, which are removed after the file's tests. */
export function scratchFolders() {
  const folders: string[] = [];
  afterAll(() => {
    for (const folder of folders) rmSync(folder, { recursive: true, force: true });
  });
  return (files: Files = {}) => {
    const folder = mkdtempSync(join(tmpdir(), 'rekindle-checkpoint-'));
    folders.push(folder);
    return writeFiles(folder, files);
  };
}

/** Makers of tiny checkpoints with something changed. */
export function alteredModels() {
  const scratch = scratchFolders();
  const folder = (files: Files, options?: TinyOptions) => scratch({ ...tinyFolder(options), ...files });
  const file = (bytes: Buffer | string) => join(scratch({ 'model.gguf': bytes }), 'model.gguf');
  const gguf = (metadata: object, options?: TinyOptions, alter = (tensors: GgufContents['tensors']) => tensors) => {
    const contents = tinyGguf(options);
    return file(encodeGguf({ metadata: { ...contents.metadata, ...metadata }, tensors: alter(contents.tensors) }));
  };
  const config = (keys: object, options?: TinyOptions) =>
    folder({ 'config.json': { ...tinyConfig(options), ...keys } }, options);
  return { scratch, folder, file, gguf, config };
}

/** A tiny GGUF model as `count` files, by name. */
export function splitGguf(stem: string, count: number, alter: object = {}) {
  const { metadata, tensors } = tinyGguf();
  const digits = (number: number) => String(number).padStart(5, '0');
  const parts = Array.from({ length: count }, (_, part) => {
    const split = { 'split.no': part, 'split.count': count, 'split.tensors.count': tensors.length, ...alter };
    const bytes = encodeGguf({
      metadata: { ...(part === 0 && metadata), ...split },
      tensors: tensors.filter((_, index) => index % count === part),
    });
    return [`${stem}-${digits(part + 1)}-of-${digits(count)}.gguf`, bytes] as const;
  });
  return Object.fromEntries(parts);
}
