/** Tiny checkpoints, made from a seed on first use and kept under `.cache/`. */
import { createHash } from 'node:crypto';
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { packageRoot } from '../../src/paths.js';
import { encodeGguf } from './tiny/encode.js';
import { type TinyOptions, tinyFolder, tinyGguf } from './tiny/network.js';

export type { TinyOptions } from './tiny/network.js';
export { tinyChatTemplate, tinyIds, tinyTokens } from './tiny/tokenizer.js';

const generatorFolder = join(packageRoot, 'test', 'support', 'tiny');
const generatorSource = Buffer.concat(
  readdirSync(generatorFolder).map((name) => readFileSync(join(generatorFolder, name))),
);

/** An object is written as JSON, and an undefined file is left out. */
export function writeFiles(folder: string, files: Record<string, Buffer | string | object | undefined>) {
  for (const [name, content] of Object.entries(files)) {
    if (content === undefined) continue;
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    const isRaw = typeof content === 'string' || Buffer.isBuffer(content);
    writeFileSync(join(folder, name), isRaw ? content : JSON.stringify(content));
  }
  return folder;
}

/** The path of a folder `tiny-FAMILY`, or of a file `tiny-FAMILY.gguf`. Both hold the same network. Do not change it. */
export function tinyModel(options: TinyOptions = {}): string {
  const key = createHash('sha256').update(generatorSource).update(JSON.stringify(options)).digest('hex').slice(0, 16);
  const folder = join(packageRoot, '.cache', 'tiny-models', key);
  if (!existsSync(folder)) {
    mkdirSync(dirname(folder), { recursive: true });
    const staging = mkdtempSync(`${folder}-`);
    const name = `tiny-${options.family ?? (options.window ? 'qwen3' : 'llama')}`;
    if (options.format === 'gguf') writeFiles(staging, { [`${name}.gguf`]: encodeGguf(tinyGguf(options)) });
    else writeFiles(join(staging, name), tinyFolder(options));
    try {
      renameSync(staging, folder);
    } catch (error) {
      // Another test process may have made it first.
      rmSync(staging, { recursive: true });
      if (!existsSync(folder)) throw error;
    }
  }
  return join(folder, readdirSync(folder)[0]);
}
