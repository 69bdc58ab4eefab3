import type { Backend } from '../../api/route.js';
import type { ModelEntry } from '../../library/entry.js';
import type { Library } from '../../library/library.js';
import type { ServeSettings } from '../../settings/types.js';
import type { Supervisor } from '../../supervisor/supervisor.js';
import { bootTemplateThread } from '../../turn/prompt/renderer.js';
import { openTurnService, type ServiceOptions, type TurnService } from '../../turn/service.js';
import { defaultsOf, notesOnVariables } from './defaults.js';
import type { EncoderModels, Launched } from './launch.js';

/** What every model of one server shares. */
export interface ServerParts extends Pick<ServiceOptions, 'activity' | 'limits' | 'log'> {
  /** Fires when the server starts to shut down. */
  signal: AbortSignal;
  /** `stop` runs once the open requests have drained. */
  atStop(stop: () => Promise<void>): void;
}

export type Encoders = Pick<Backend, 'embedder' | 'reranker'>;

export interface Served extends Encoders {
  library: Library;
  /** MODEL's. */
  service: TurnService | undefined;
  /** Lines for the start-up summary. */
  notes: string[];
  /** What a library cannot serve or read. These are no notes, because `run` and `launch` pass those on. */
  skipped?: string[];
}

export function encodersOn(supervisor: Supervisor, { embedder, reranker }: EncoderModels): Encoders {
  return { embedder: embedder && { ...embedder, supervisor }, reranker: reranker && { ...reranker, supervisor } };
}

/** For the start-up, whose failure is told in the worker's own words. */
export async function loadNow(library: Library, name: string | undefined, signal: AbortSignal): Promise<TurnService> {
  const { service, release } = await library.lease(name, signal).catch((error) => {
    throw error.cause ?? error;
  });
  release();
  return service;
}

/** Waits for a spawned worker. If that fails, or `signal` fires first, the worker is stopped. */
export async function openModel(
  entry: ModelEntry,
  { supervisor, templates }: Launched,
  settings: ServeSettings,
  { activity, limits, log }: ServerParts,
  signal: AbortSignal,
): Promise<TurnService> {
  const templateThread = bootTemplateThread();
  const stop = (): void => void supervisor.stop();
  signal.addEventListener('abort', stop);
  try {
    signal.throwIfAborted();
    await supervisor.attach(log);
    const service = await openTurnService({
      ...{ activity, limits, log },
      modelId: entry.name,
      supervisor,
      defaults: defaultsOf(settings, entry),
      templates,
      templateThread,
      allowChatmlFallback: settings.allowChatmlFallback ?? false,
      toolParser: settings.toolParser,
      think: settings.think,
      imagePolicy: settings.imagePolicy,
    });
    service.notes.push(...(await notesOnVariables(service, signal)));
    return service;
  } catch (error) {
    await Promise.all([supervisor.stop(), templateThread.terminate()]);
    throw error;
  } finally {
    signal.removeEventListener('abort', stop);
  }
}
