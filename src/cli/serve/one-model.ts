/** `serve MODEL`: a library of one pinned model, whose worker also runs the ONNX models. */
import { newEntry } from '../../library/entry.js';
import { Library } from '../../library/library.js';
import type { ServeSettings } from '../../settings/types.js';
import type { Launched } from './launch.js';
import { encodersOn, loadNow, openModel, type Served, type ServerParts } from './open-model.js';

export async function serveOneModel(launched: Launched, flags: ServeSettings, server: ServerParts): Promise<Served> {
  const [name = launched.model.name, ...aliases] = flags.modelId ?? [];
  const entry = newEntry('command', name, launched.model.path, { aliases, isPinned: true });
  const library = new Library({
    ...{ swaps: false, maxLoaded: 1, maxWaiting: server.limits.maxWaiting, log: server.log },
    scan: () => [entry],
    settingsOf: () => flags,
    open: (_, closing) => openModel(entry, launched, flags, server, closing),
  });
  server.atStop(() => library.close());
  const service = await loadNow(library, name, server.signal);
  return { library, service, ...encodersOn(launched.supervisor, launched.encoders), notes: [] };
}
