/** The life of the worker process. */
import { resolve } from 'node:path';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { logVerbosity, Server, setLogVerbosity } from '@grpc/grpc-js';
import { WorkerService } from '../../proto/generated/worker.js';
import { Embedder } from './embeddings/embedder.js';
import { Generations } from './generations.js';
import type { Lifetime } from './lifetime.js';
import { loadModel } from './model.js';
import { workerService } from './service.js';
import type { WorkerSettings } from './settings.js';
import { claimSocketPath, listen } from './socket.js';

/** Holds the largest request body after a template has added to it. */
const MESSAGE_BYTES = 256 * 2 ** 20;
/** How long the last closing records may take to leave. */
const FAREWELL_MS = 2000;

/** Returns the parsed checkpoint's memory now, and not whenever V8 comes round to it. */
function collectGarbage(): void {
  setFlagsFromString('--expose-gc');
  (runInNewContext('gc') as () => void)();
}

/** Resolves once the worker listens. */
export async function runWorker(settings: WorkerSettings, lifetime: Lifetime): Promise<void> {
  // grpc-js would log a failure to bind beside our own line about it.
  if (!process.env.GRPC_VERBOSITY) setLogVerbosity(logVerbosity.NONE);
  const socket = resolve(settings.socket);
  await claimSocketPath(socket);

  // First, because it is quick, and so that the engine's budget of KV leaves room for it.
  const embedder = settings.embeddingModel
    ? await Embedder.open(settings.embeddingModel, settings.maxWaiting)
    : undefined;
  let generations: Generations | undefined;
  const model = await loadModel(settings, (events) => {
    for (const event of events) {
      if (event.kind === 'fatal') lifetime.fail(`the engine failed: ${event.error}`);
      else generations?.dispatch(event);
    }
  });
  generations = new Generations(model, settings.maxWaiting);
  collectGarbage();

  const server = new Server({ 'grpc.max_receive_message_length': MESSAGE_BYTES, 'grpc.enable_channelz': 0 });
  server.addService(WorkerService, workerService(model, generations, embedder));
  lifetime.beforeExit(async () => {
    generations.failAll('the worker is stopping');
    await embedder?.close();
    await new Promise((done) => {
      server.tryShutdown(done);
      setTimeout(done, FAREWELL_MS);
    });
    model.engine.close();
  });
  await listen(server, socket);
}
