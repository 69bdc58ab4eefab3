import { once } from 'node:events';
import { pino } from 'pino';
import { RecentOutput } from '../../api/responses/recent.js';
import { RunningResponses } from '../../api/responses/running.js';
import type { Backend } from '../../api/route.js';
import { progressPrinter, resolveEmbeddingModel, resolveModel } from '../../checkpoint/resolve.js';
import { createApp } from '../../http/app.js';
import { Listener } from '../../http/listener.js';
import { openStore } from '../../store/store.js';
import { Supervisor } from '../../supervisor/supervisor.js';
import { EMPTY_CONFIG, readMcpConfig } from '../../tools/config.js';
import { McpHub } from '../../tools/hub.js';
import { openTurnService, type TurnService } from '../../turn/service.js';
import { type ServeFlags, STARTER_MODEL } from '../serve.js';
import { limitsOf, templatesOf, workerSettingsOf } from './settings.js';
import { startUpSummary } from './summary.js';

/** For running requests to end, and then for those that the worker's stop has failed to be told so. */
const DRAIN_MS = 5000;
const LAST_WORDS_MS = 500;

/** The first signal asks for a graceful stop. The second ends the process at once, and the worker follows by itself. */
function watchSignals(): AbortSignal {
  const stop = new AbortController();
  for (const name of ['SIGINT', 'SIGTERM']) {
    let firstAt: number | undefined;
    process.on(name, () => {
      // npm passes on a Ctrl-C that the terminal has already delivered.
      firstAt ??= performance.now();
      if (performance.now() - firstAt > 300) process.exit(1);
      stop.abort();
    });
  }
  return stop.signal;
}

/** Serves until a signal comes. Throws an error of one line if it cannot start. */
export async function runServer(modelName: string | undefined, flags: ServeFlags): Promise<void> {
  const signal = watchSignals();
  const stopped = once(signal, 'abort');
  // The reader of the log may go away, and the server need not follow it.
  for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});
  const log = pino({ level: flags.logLevel, base: undefined }, process.stderr);
  const limits = limitsOf(flags);
  const notes: string[] = [];
  const mcp = new McpHub(
    flags.mcpConfigPath ? await readMcpConfig(flags.mcpConfigPath, notes) : EMPTY_CONFIG,
    limits,
    log,
  );
  const store: Backend['store'] = openStore(flags.stateDir, process.env, notes);
  const running = new RunningResponses();
  const recent = new RecentOutput(limits.transcriptBytes);
  let service: TurnService | undefined;
  let embedding: { path: string; name: string } | undefined;
  let supervisor: Supervisor | undefined;
  const app = createApp({
    backend: () =>
      service && !signal.aborted
        ? { service, store, running, recent, mcp, embeddingModelId: embedding?.name }
        : undefined,
    apiKey: flags.apiKey ?? process.env.REKINDLE_API_KEY,
    heartbeatMs: flags.heartbeat * 1000,
    log,
  });
  // First of all, so that a port in use is found before a long download or load.
  const listener = await Listener.open(app, flags.uds ? { path: flags.uds } : { host: flags.host, port: flags.port });

  const start = async (): Promise<void> => {
    notes.push(...(await mcp.start()));
    const templates = await templatesOf(flags, signal);
    const download = { signal, onProgress: progressPrinter() };
    if (flags.embeddingModel) embedding = await resolveEmbeddingModel(flags.embeddingModel, download);
    const model = await resolveModel(modelName ?? STARTER_MODEL, download);
    const draft = flags.draftPath ? await resolveModel(flags.draftPath, download) : undefined;
    signal.throwIfAborted();
    supervisor = new Supervisor(
      workerSettingsOf(model, { ...flags, embeddingModel: embedding?.path, draftPath: draft?.path }),
      flags.workerBin,
      log,
    );
    await supervisor.start();
    service = await openTurnService({
      modelId: flags.modelId ?? model.name,
      supervisor,
      limits,
      log,
      templates,
      allowChatmlFallback: flags.allowChatmlFallback ?? false,
      toolParser: flags.toolParser,
      think: flags.think,
      imagePolicy: flags.imagePolicy,
    });
    service.notes.push(...notes);
    log.info({ worker_pid: supervisor.workerPid }, 'server_ready');
    process.stdout.write(startUpSummary(service, listener.url, modelName === undefined, embedding?.name));
  };

  try {
    await Promise.race([start(), stopped]);
    await stopped;
  } finally {
    await listener.drain(DRAIN_MS);
    await Promise.all([running.failAll(), supervisor?.stop()]);
    await Promise.all([listener.drain(LAST_WORDS_MS), mcp.close()]);
    listener.close();
    service?.chat?.renderer.close();
    store.close();
  }
  process.exit(0);
}
