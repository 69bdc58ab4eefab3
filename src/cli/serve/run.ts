/** The order of start-up and shutdown. It imports little, because the worker is not spawned until this has loaded. */
import { once } from 'node:events';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { Listener } from '../../http/listener.js';
import type { ServeSettings } from '../../settings/types.js';
import { stopThenEnd } from '../stop-signals.js';
import { accessOf } from './access.js';
import type { ControlPlane } from './app.js';
import { type Launched, launchWorker } from './launch.js';
import { STARTER_MODEL, STARTER_NOTE } from './starter.js';
import { startUpSummary } from './summary.js';

/** For running requests to end, and then for those that the worker's stop has failed to be told so. */
const DRAIN_MS = 5000;
const LAST_WORDS_MS = 500;

/** Serves until a signal comes. Throws an error of one line if it cannot start. */
export async function runServer(modelName: string | undefined, flags: ServeSettings): Promise<void> {
  const stop = new AbortController();
  // The first signal asks for a graceful stop. The second ends the process at once, and the worker follows by itself.
  const [drain, exit] = [(): void => stop.abort(), (): void => process.exit(1)];
  for (const name of ['SIGINT', 'SIGTERM']) process.on(name, stopThenEnd(drain, exit));
  const { signal } = stop;
  const stopped = once(signal, 'abort');
  // The reader of the log may go away, and the server need not follow it.
  for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});
  const access = await accessOf(flags);
  // First of all, so that a port in use is found before a long download or load.
  const listener = await Listener.open(flags.uds ? { path: flags.uds } : { host: flags.host, port: flags.port });
  let launched: Launched | undefined;
  let plane: ControlPlane | undefined;

  const launch = async (): Promise<Launched> => {
    launched = await launchWorker(modelName ?? STARTER_MODEL, flags, signal);
    return launched;
  };
  const openPlane = async (): Promise<ControlPlane> => {
    // Loading it blocks this thread, so a model that needs no download gets its worker first.
    await nextTurn();
    const { openControlPlane } = await import('./app.js');
    plane = await openControlPlane(flags, access, signal);
    await listener.serve(plane.app);
    return plane;
  };
  const start = async (): Promise<void> => {
    const launching = flags.library ? undefined : launch();
    const starting = openPlane().then((opened) => opened.start(launching, modelName));
    const [, served] = await Promise.all([launching, starting]);
    if (launching && modelName === undefined) served.notes.push(STARTER_NOTE);
    process.stdout.write(startUpSummary(served, flags, listener.url));
  };

  try {
    await Promise.race([start(), stopped]);
    await stopped;
  } finally {
    const deadline = performance.now() + flags.stopTimeout * 1000;
    stop.abort();
    await listener.drain(DRAIN_MS);
    await Promise.all([plane?.failRunning(), plane?.stopModels(), launched?.supervisor.stop()]);
    await Promise.all([listener.drain(LAST_WORDS_MS), plane?.closeTools()]);
    listener.close();
    plane?.close(Math.max(0, deadline - performance.now()));
  }
  process.exit(0);
}
