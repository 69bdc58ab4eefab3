import type { ServeSettings } from '../../settings/types.js';
import { bootTemplateThread } from '../../turn/prompt/renderer.js';
import { openTurnService, type ServiceOptions, type TurnService } from '../../turn/service.js';
import { defaultsOf, notesOnVariables } from './defaults.js';
import type { Launched } from './launch.js';

/** What every model of one server shares. */
export type ServerParts = Pick<ServiceOptions, 'activity' | 'limits' | 'log'>;

/** Waits for a spawned worker. If that fails, or `signal` fires first, the worker is stopped. */
export async function openModel(
  modelId: string,
  { supervisor, templates }: Launched,
  settings: ServeSettings,
  server: ServerParts,
  signal: AbortSignal,
): Promise<TurnService> {
  const templateThread = bootTemplateThread();
  const stop = (): void => void supervisor.stop();
  signal.addEventListener('abort', stop);
  try {
    signal.throwIfAborted();
    await supervisor.attach(server.log);
    const service = await openTurnService({
      ...server,
      modelId,
      supervisor,
      defaults: defaultsOf(settings),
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
