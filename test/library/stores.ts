/** Lays out stores as their own programs do, in a home folder of the test's. */
import { createHash } from 'node:crypto';
import { lstatSync, mkdirSync, readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { tinyModel, writeFiles } from '../support/tiny-model.js';

export const sha256 = (content: Buffer | string) => createHash('sha256').update(content).digest('hex');

/** Each seed is another model. */
export const gguf = (seed: number) => readFileSync(tinyModel({ format: 'gguf', seed }));

export function folderFiles(seed: number) {
  const folder = tinyModel({ seed });
  return Object.fromEntries(readdirSync(folder).map((name) => [name, readFileSync(join(folder, name))]));
}

/** With these, a program sees no store but those in `home`. */
export function homeVariables(home: string) {
  const unset = ['XDG_CACHE_HOME', 'REKINDLE_CACHE', 'HF_HOME', 'HF_HUB_CACHE', 'HUGGINGFACE_HUB_CACHE', 'LLAMA_CACHE'];
  return {
    ...Object.fromEntries(unset.map((name) => [name, ''])),
    HOME: home,
    OLLAMA_MODELS: join(home, '.ollama/models'),
  };
}

export function addSnapshot(root: string, repository: string, files: Record<string, Buffer>, commit = 'a'.repeat(40)) {
  const folder = writeFiles(join(root, `models--${repository.replace('/', '--')}`), { 'refs/main': commit });
  for (const [name, content] of Object.entries(files)) {
    const [blob, link] = [join('blobs', sha256(content)), join(folder, 'snapshots', commit, name)];
    writeFiles(folder, { [blob]: content });
    mkdirSync(dirname(link), { recursive: true });
    symlinkSync(relative(dirname(link), join(folder, blob)), link);
  }
  return join(folder, 'snapshots', commit);
}

/** `place` is `HOST/SPACE/MODEL/TAG`, and `layers` are by their type. */
export function addManifest(root: string, place: string, layers: Record<string, Buffer | string>) {
  const stored = (mediaType: string, content: Buffer | string) => {
    writeFiles(root, { [`blobs/sha256-${sha256(content)}`]: content });
    return { mediaType, digest: `sha256:${sha256(content)}`, size: content.length };
  };
  const manifest = JSON.stringify({
    schemaVersion: 2,
    mediaType: 'application/vnd.docker.distribution.manifest.v2+json',
    config: stored('application/vnd.docker.container.image.v1+json', '{"model_format":"gguf"}'),
    layers: Object.entries(layers).map(([type, content]) => stored(`application/vnd.ollama.image.${type}`, content)),
  });
  writeFiles(root, { [`manifests/${place}`]: manifest });
  return manifest;
}

/** Every name, byte, mode, link count and date but that of the last read. */
export function stateOf(folder: string) {
  return ['', ...readdirSync(folder, { recursive: true })].sort().map((name) => {
    const stats = lstatSync(join(folder, name), { bigint: true });
    const content = stats.isFile() ? sha256(readFileSync(join(folder, name))) : '';
    return [name, content, stats.mode, stats.nlink, stats.mtimeNs, stats.ctimeNs].join(' ');
  });
}
