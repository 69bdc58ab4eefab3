/** Stands in for src/load-module.ts in a test's own process, where the sources are not compiled. */
export function loadModule(specifier: string, parentUrl: string) {
  return import(specifier.startsWith('.') ? new URL(specifier.replace(/js$/, 'ts'), parentUrl).pathname : specifier);
}
