import { existsSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

function findPackageRoot(folder: string): string {
  const isRoot = existsSync(join(folder, 'package.json')) || dirname(folder) === folder;
  return isRoot ? folder : findPackageRoot(dirname(folder));
}

const here = dirname(fileURLToPath(import.meta.url));

export const packageRoot: string = findPackageRoot(here);

export function readPackage(): { version: string; description: string } {
  return JSON.parse(readFileSync(join(packageRoot, 'package.json'), 'utf8'));
}

/** A program under `src/` as users run it. `scripts/bundle.mjs` lists them. */
export function bundledPath(path: string): string {
  return join(packageRoot, 'dist', 'bundle', path.replace(/js$/, 'cjs'));
}

/** The program to start as a child process or a thread. The compiler's own output starts its like, for a debugger. */
export function compiledPath(path: string): string {
  return here === join(packageRoot, 'dist', 'src') ? join(here, path) : bundledPath(path);
}
