/** Puts the server's parts together. This module and all that it imports load while the worker starts. */

import { RecentReplies } from '../../api/ollama/recent-replies.js';
import { finishDeletion } from '../../api/responses/state/deletion.js';
import { RecentOutput } from '../../api/responses/state/recent.js';
import { expireResponses } from '../../api/responses/state/retention.js';
import { RunningResponses } from '../../api/responses/state/running.js';
import type { Backend } from '../../api/route.js';
import { type App, createApp } from '../../http/app.js';
import type { Access } from '../../http/guards.js';
import { createLog } from '../../http/log.js';
import { Meter } from '../../http/metrics/meter.js';
import { newEntry } from '../../library/entry.js';
import { Library } from '../../library/library.js';
import type { ServeSettings } from '../../settings/types.js';
import { openStore } from '../../store/store.js';
import { EMPTY_CONFIG, readMcpConfig } from '../../tools/config.js';
import { McpHub } from '../../tools/hub.js';
import { Activity } from '../../turn/activity.js';
import { limitsOf } from '../../turn/limits.js';
import type { TurnService } from '../../turn/service.js';
import { defaultsOf } from './defaults.js';
import type { Launched } from './launch.js';
import { openModel } from './open-model.js';

export interface ControlPlane {
  /** Answers 503 until `start` has resolved, and again once the signal has come. */
  app: App;
  start(launching: Promise<Launched>): Promise<TurnService>;
  failRunning(): Promise<void>;
  closeTools(): Promise<void>;
  stopModels(): Promise<void>;
  close(): void;
}

export async function openControlPlane(
  flags: ServeSettings,
  access: Access,
  signal: AbortSignal,
): Promise<ControlPlane> {
  const log = createLog(flags.logLevel);
  const limits = limitsOf(flags);
  // Flags that contradict each other are refused before the model has loaded.
  defaultsOf(flags);
  const notes: string[] = [];
  const mcpConfig = flags.mcpConfigPath ? await readMcpConfig(flags.mcpConfigPath, notes) : EMPTY_CONFIG;
  const mcp = new McpHub(mcpConfig, limits, log);
  const store: Backend['store'] = openStore(flags.stateDir, process.env, notes);
  const running = new RunningResponses(limits.backgroundBytes);
  const recent = new RecentOutput(limits.transcriptBytes);
  const meter = new Meter();
  const activity = new Activity();
  activity.onEnd = (turn) => meter.countTurn(turn);
  let library: Library | undefined;
  let backend: Backend | undefined;
  const app = createApp({
    backend: () => (signal.aborted ? undefined : backend),
    access,
    meter,
    heartbeatMs: flags.heartbeat * 1000,
    log,
  });

  const openLibraryOfOne = async (launched: Launched): Promise<TurnService> => {
    const [name = launched.model.name, ...aliases] = flags.modelId ?? [];
    const entry = newEntry('command', name, launched.model.path, { aliases, isPinned: true });
    library = new Library({
      swaps: false,
      defaultName: name,
      maxLoaded: 1,
      maxWaiting: limits.maxWaiting,
      log,
      scan: () => [entry],
      settingsOf: () => flags,
      keepAliveMsOf: () => Number.POSITIVE_INFINITY,
      open: (_, closing) => openModel(name, launched, flags, { activity, limits, log }, closing),
    });
    const { service, release } = await library.lease(name, signal).catch((error) => {
      throw error.cause ?? error;
    });
    release();
    return service;
  };

  return {
    app,
    async start(launching) {
      signal.throwIfAborted();
      const [service, toolNotes] = await Promise.all([launching.then(openLibraryOfOne), mcp.start()]);
      service.notes.push(...notes, ...toolNotes);
      const { encoders, supervisor } = await launching;
      const embedder = encoders.embedder && { ...encoders.embedder, supervisor };
      const reranker = encoders.reranker && { ...encoders.reranker, supervisor };
      backend = {
        ...{ library: library as Library, limits, log, activity, store, running, recent, mcp, embedder, reranker },
        recentReplies: new RecentReplies(limits.transcriptBytes),
        allowsPull: flags.allowPull ?? false,
      };
      log.info({ worker_pid: service.supervisor.workerPid }, 'server_ready');
      void finishDeletion(backend, store.deletions.pending);
      if (flags.keepResponses) expireResponses(backend, flags.keepResponses, signal);
      return service;
    },
    failRunning: () => running.failAll(),
    closeTools: () => mcp.close(),
    stopModels: async () => library?.close(),
    close: () => store.close(),
  };
}
