import { existsSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

function findPackageRoot(folder: string): string {
  const isRoot = existsSync(join(folder, 'package.json')) || dirname(folder) === folder;
  return isRoot ? folder : findPackageRoot(dirname(folder));
}

export const packageRoot: string = findPackageRoot(dirname(fileURLToPath(import.meta.url)));

export function readPackage(): { version: string; description: string } {
  return JSON.parse(readFileSync(join(packageRoot, 'package.json'), 'utf8'));
}

/** A file under `src/` as compiled, for child processes and threads: they cannot run TypeScript. */
export function compiledPath(path: string): string {
  return join(packageRoot, 'dist', 'src', path);
}
