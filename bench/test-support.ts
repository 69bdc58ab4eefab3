import { createViteServer } from 'vitest/node';
import { packageRoot } from '../src/paths.js';

/** Loads a file of test/support, such as the generator of tiny models. Those are not compiled to dist/. */
export async function loadTestSupport<Module>(name: string): Promise<Module> {
  const server = { middlewareMode: true, ws: false, watch: null } as const;
  const vite = await createViteServer({
    root: packageRoot,
    configFile: false,
    server,
    optimizeDeps: { noDiscovery: true },
  });
  return (await vite.ssrLoadModule(`/test/support/${name}.ts`).finally(() => vite.close())) as Module;
}
