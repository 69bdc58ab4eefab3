import { closeSync, openSync } from 'node:fs';
import { createRequire } from 'node:module';

/**
 * `import()` for a part that a running process loads on first use. Node remembers a failed `import()` for good, even
 * if it only ran out of file descriptors. `require` tries again, and has just one file open at a time.
 */
export async function loadModule<Module>(specifier: string, parentUrl: string): Promise<Module> {
  // Node would take a package.json that it cannot open for missing, and remember that too.
  closeSync(openSync(new URL(parentUrl), 'r'));
  return createRequire(parentUrl)(specifier);
}
