/** The life of the worker process. What the weights do not need is imported late, so that they start to load first. */
import { resolve } from 'node:path';
import type { Respell } from '../settings/respell.js';
import type { WorkerSettings } from '../settings/types.js';
import { type Encoders, openEncoders } from './embeddings/open.js';
import type { Generations } from './generations.js';
import type { Lifetime } from './lifetime.js';
import { loadModel } from './model.js';
import { claimSocketPath } from './socket.js';

/** Late enough to miss a request that was waiting for the start. */
const COLLECT_AFTER_MS = 500;

/** Returns the parsed checkpoint's memory now, and not whenever V8 comes round to it. */
async function collectGarbage(): Promise<void> {
  const [{ setFlagsFromString }, { runInNewContext }] = await Promise.all([import('node:v8'), import('node:vm')]);
  setFlagsFromString('--expose-gc');
  (runInNewContext('gc') as () => void)();
}

async function serveEncoders(encoders: Encoders, socket: string, lifetime: Lifetime, respell?: Respell): Promise<void> {
  const [{ encoderService }, { WorkerEndpoint }] = await Promise.all([import('./service.js'), import('./server.js')]);
  const endpoint = new WorkerEndpoint(encoderService(encoders), respell);
  lifetime.beforeExit(async () => {
    await encoders.close();
    await endpoint.close();
  });
  await endpoint.listen(socket);
}

/** Resolves once the worker listens. Without `respell`, its messages name flags as `serve` does. */
export async function runWorker(settings: WorkerSettings, lifetime: Lifetime, respell?: Respell): Promise<void> {
  const socket = resolve(settings.socket);
  await claimSocketPath(socket);

  // A warning must not end the worker when its reader has gone: it may have KV to save.
  process.stderr.on('error', () => {});

  // First, because it is quick, and so that the engine's budget of KV leaves room for it.
  const encoders = await openEncoders(settings);
  if (settings.modelPath === '' && (encoders.embedder || encoders.reranker))
    return serveEncoders(encoders, socket, lifetime, respell);
  let generations: Generations | undefined;
  const [model, generating, { workerService }, { WorkerEndpoint }] = await Promise.all([
    loadModel(settings, (events) => {
      for (const event of events) {
        if (event.kind === 'fatal') lifetime.fail(`the engine failed: ${event.error}`);
        else if (event.kind === 'warning') process.stderr.write(`${respell?.(event.warning) ?? event.warning}\n`);
        else generations?.dispatch(event);
      }
    }),
    import('./generations.js'),
    import('./service.js'),
    import('./server.js'),
  ]);
  generations = new generating.Generations(model, settings.maxWaiting);

  const endpoint = new WorkerEndpoint(workerService(model, generations, encoders), respell);
  lifetime.beforeExit(async () => {
    generations.failAll('the worker is stopping');
    await encoders.close();
    await endpoint.close();
    model.engine.close();
  });
  await endpoint.listen(socket);
  setTimeout(collectGarbage, COLLECT_AFTER_MS);
}
