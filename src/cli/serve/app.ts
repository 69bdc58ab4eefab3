/** Puts the server's parts together. This module and all that it imports load while the worker starts. */

import { finishDeletion } from '../../api/responses/state/deletion.js';
import { RecentOutput } from '../../api/responses/state/recent.js';
import { expireResponses } from '../../api/responses/state/retention.js';
import { RunningResponses } from '../../api/responses/state/running.js';
import type { Backend } from '../../api/route.js';
import { type App, createApp } from '../../http/app.js';
import type { Access } from '../../http/guards.js';
import { createLog } from '../../http/log.js';
import { Meter } from '../../http/metrics/meter.js';
import type { ServeSettings } from '../../settings/types.js';
import { openStore } from '../../store/store.js';
import { EMPTY_CONFIG, readMcpConfig } from '../../tools/config.js';
import { McpHub } from '../../tools/hub.js';
import { Activity } from '../../turn/activity.js';
import { limitsOf } from '../../turn/limits.js';
import { defaultsOf } from './defaults.js';
import type { Launched } from './launch.js';
import { serveOneModel } from './one-model.js';
import type { Served, ServerParts } from './open-model.js';

export interface ControlPlane {
  /** Answers 503 until `start` has resolved, and again once the signal has come. */
  app: App;
  /** Without a worker that is being launched, it serves the library, and `modelName` by default. */
  start(launching: Promise<Launched> | undefined, modelName: string | undefined): Promise<Served>;
  failRunning(): Promise<void>;
  closeTools(): Promise<void>;
  stopModels(): Promise<void>;
  /** `ms` is what is left of the time to stop. */
  close(ms: number): void;
}

export async function openControlPlane(
  flags: ServeSettings,
  access: Access,
  signal: AbortSignal,
): Promise<ControlPlane> {
  const log = createLog(flags.logLevel, flags.logFormat);
  const limits = limitsOf(flags);
  // Flags that contradict each other are refused before the model has loaded.
  defaultsOf(flags);
  const notes: string[] = [];
  const mcpConfig = flags.mcpConfigPath ? await readMcpConfig(flags.mcpConfigPath, notes) : EMPTY_CONFIG;
  const mcp = new McpHub(mcpConfig, limits, log);
  const store: Backend['store'] = openStore(flags.stateDir, process.env, notes);
  const running = new RunningResponses(limits.backgroundBytes);
  const recent = new RecentOutput(limits.transcriptBytes);
  const meter = new Meter(flags.library);
  const activity = new Activity();
  activity.onEnd = (turn) => meter.countTurn(turn);
  const stops: Array<() => Promise<void>> = [];
  const parts: ServerParts = { activity, limits, log, signal, atStop: (stop) => void stops.push(stop) };
  let backend: Backend | undefined;
  const app = createApp({
    backend: () => (signal.aborted ? undefined : backend),
    access,
    meter,
    heartbeatMs: flags.heartbeat * 1000,
    log,
  });

  return {
    app,
    async start(launching, modelName) {
      signal.throwIfAborted();
      const serving = launching
        ? launching.then((launched) => serveOneModel(launched, flags, parts))
        : import('./many-models.js').then(({ serveManyModels }) => serveManyModels(modelName, flags, parts));
      const [served, toolNotes] = await Promise.all([serving, mcp.start()]);
      const { library, service, embedder, reranker } = served;
      backend = {
        ...{ library, limits, log, activity, store, running, recent, mcp, embedder, reranker },
        allowsPull: flags.allowPull ?? false,
      };
      log.info({ worker_pid: service?.supervisor.workerPid }, 'server_ready');
      void finishDeletion(backend, store.deletions.pending);
      if (flags.keepResponses) expireResponses(backend, flags.keepResponses, signal);
      return { ...served, notes: [...(service?.notes ?? []), ...served.notes, ...notes, ...toolNotes] };
    },
    failRunning: () => running.failAll(),
    closeTools: () => mcp.close(),
    stopModels: async () => void (await Promise.all(stops.map((stop) => stop()))),
    close: (ms) => store.close(ms),
  };
}
