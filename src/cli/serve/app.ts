/** Puts the server's parts together. This module and all that it imports load while the worker starts. */
import { RecentOutput } from '../../api/responses/state/recent.js';
import { expireResponses } from '../../api/responses/state/retention.js';
import { RunningResponses } from '../../api/responses/state/running.js';
import type { Backend } from '../../api/route.js';
import type { ChatTemplates } from '../../checkpoint/resolve.js';
import { type App, createApp } from '../../http/app.js';
import type { Access } from '../../http/guards.js';
import { createLog } from '../../http/log.js';
import { Meter } from '../../http/metrics/meter.js';
import type { ServeSettings } from '../../settings/types.js';
import { openStore } from '../../store/store.js';
import type { Supervisor } from '../../supervisor/supervisor.js';
import { EMPTY_CONFIG, readMcpConfig } from '../../tools/config.js';
import { McpHub } from '../../tools/hub.js';
import { limitsOf } from '../../turn/limits.js';
import { bootTemplateThread } from '../../turn/prompt/renderer.js';
import { openTurnService, type TurnService } from '../../turn/service.js';
import { defaultsOf, notesOnVariables } from './defaults.js';

/** A worker that has been spawned, and what was found on the way. */
export interface Launched {
  supervisor: Supervisor;
  modelId: string;
  embeddingModelId?: string;
  templates?: ChatTemplates;
}

export interface ControlPlane {
  /** Answers 503 until `start` has resolved, and again once the signal has come. */
  app: App;
  start(launching: Promise<Launched>): Promise<TurnService>;
  failRunning(): Promise<void>;
  closeTools(): Promise<void>;
  finishWriting(): Promise<void>;
  close(): void;
}

export async function openControlPlane(
  flags: ServeSettings,
  access: Access,
  signal: AbortSignal,
): Promise<ControlPlane> {
  const log = createLog(flags.logLevel);
  const limits = limitsOf(flags);
  const defaults = defaultsOf(flags);
  const notes: string[] = [];
  const mcpConfig = flags.mcpConfigPath ? await readMcpConfig(flags.mcpConfigPath, notes) : EMPTY_CONFIG;
  const mcp = new McpHub(mcpConfig, limits, log);
  const store: Backend['store'] = openStore(flags.stateDir, process.env, notes);
  const running = new RunningResponses(limits.backgroundBytes);
  const recent = new RecentOutput(limits.transcriptBytes);
  const meter = new Meter();
  let backend: Backend | undefined;
  const app = createApp({
    backend: () => (signal.aborted ? undefined : backend),
    access,
    meter,
    heartbeatMs: flags.heartbeat * 1000,
    log,
  });

  const openService = async ({ supervisor, modelId, templates }: Launched): Promise<TurnService> => {
    const templateThread = bootTemplateThread();
    await supervisor.attach(log);
    return openTurnService({
      modelId,
      supervisor,
      limits,
      defaults,
      log,
      templates,
      templateThread,
      allowChatmlFallback: flags.allowChatmlFallback ?? false,
      toolParser: flags.toolParser,
      think: flags.think,
      imagePolicy: flags.imagePolicy,
    });
  };

  return {
    app,
    async start(launching) {
      signal.throwIfAborted();
      const [service, toolNotes] = await Promise.all([launching.then(openService), mcp.start()]);
      service.activity.onEnd = (turn) => meter.countTurn(turn);
      service.notes.push(...notes, ...toolNotes, ...(await notesOnVariables(service, signal)));
      backend = { service, store, running, recent, mcp, embeddingModelId: (await launching).embeddingModelId };
      log.info({ worker_pid: service.supervisor.workerPid }, 'server_ready');
      if (flags.keepResponses) expireResponses(store, flags.keepResponses, log, signal);
      return service;
    },
    failRunning: () => running.failAll(),
    closeTools: () => mcp.close(),
    finishWriting: async () => backend?.service.sessions.settled(),
    close() {
      backend?.service.chat?.renderer.close();
      store.close();
    },
  };
}
