/** `serve --library`: a worker for each loaded model, and one for the ONNX models. */
import { statfsSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { statIfPresent } from '../../checkpoint/files.js';
import { Catalog, hasMemoryLimit } from '../../library/catalog.js';
import type { ModelEntry } from '../../library/entry.js';
import { Library } from '../../library/library.js';
import type { ServeSettings } from '../../settings/types.js';
import { messageOf } from '../../turn/errors.js';
import { launchEncoders, launchWorker, resolveServed, WITHOUT_ENCODERS } from './launch.js';
import { entryNamed, fitted } from './library-model.js';
import { type Encoders, encodersOn, loadNow, openModel, type Served, type ServerParts } from './open-model.js';
import { savedKvOf } from './settings.js';

const MOST_DEFAULT_KV_DISK = 32 * 2 ** 30;

/** Each worker trims the shared folder to its budget, so a small model's default would evict a large one's pages. */
function sharedKvDisk(flags: ServeSettings): number | undefined {
  const { kvDir, kvDisk } = savedKvOf(flags);
  if (kvDir === undefined || kvDisk !== undefined) return flags.kvDisk;
  try {
    let place = resolve(kvDir);
    while (!statIfPresent(place)) place = dirname(place);
    const { bavail, bsize } = statfsSync(place);
    return Math.max(1, Math.min(MOST_DEFAULT_KV_DISK, Math.floor((bavail * bsize) / 4)));
  } catch {
    // The workers' log says why the folder cannot be used.
    return MOST_DEFAULT_KV_DISK;
  }
}

async function startEncoders(flags: ServeSettings, server: ServerParts): Promise<Encoders> {
  const launched = await launchEncoders(flags, server.signal);
  if (!launched) return { embedder: undefined, reranker: undefined };
  server.atStop(() => launched.supervisor.stop());
  await launched.supervisor.attach(server.log);
  return encodersOn(launched.supervisor, launched.encoders);
}

export async function serveManyModels(
  modelName: string | undefined,
  given: ServeSettings,
  server: ServerParts,
): Promise<Served> {
  const { log, signal } = server;
  const flags = { ...given, ...WITHOUT_ENCODERS, kvDisk: sharedKvDisk(given) };
  const catalog = new Catalog(flags, process.env);
  if (modelName !== undefined)
    catalog.main = entryNamed(catalog, modelName) ? { name: modelName } : await resolveServed(modelName, flags, signal);
  const encoders = await startEncoders(given, server);

  const notes = new Set<string>();
  const skipped = new Set<string>();
  const note = (problem: string, lines: Set<string>): void => {
    if (!lines.has(problem)) log.warn({ problem }, 'library_problem');
    lines.add(problem);
  };
  const scan = (): ModelEntry[] => {
    const { entries, problems, faults } = catalog.scan();
    // Our cache also holds ONNX models, which are no fault.
    const broken = entries.filter(({ problem, source }) => problem !== undefined && source !== 'rekindle');
    for (const line of [...problems, ...broken.map(({ name, problem }) => `${name} is not served: ${problem}`)])
      note(line, faults.includes(line) ? notes : skipped);
    return entries;
  };
  signal.throwIfAborted();
  const library: Library = new Library({
    ...{ swaps: true, maxLoaded: flags.maxLoaded, maxWaiting: flags.maxWaiting, log, scan },
    savedKvFolder: savedKvOf(flags).kvDir,
    settingsOf: (entry) => catalog.settingsOf(entry),
    async open(entry, closing) {
      const { settings, changes } = fitted(catalog.settingsOf(entry), await library.describe(entry));
      const launched = await launchWorker(entry.path, settings, closing);
      const parts = { ...server, log: log.child({ model: entry.name }) };
      const service = await openModel(entry, launched, settings, parts, closing);
      service.notes.push(...changes);
      const hasCompany = flags.maxLoaded > 1 || library.entries.some(({ isPinned }) => isPinned);
      const spills = service.facts.placement?.cards.some((card) => card.spilledDenseLayers + card.spilledExpertLayers);
      if (hasCompany && spills && !settings.gpuMemory) {
        service.notes.push(`${entry.name} spills, and so fills the GPU that it shares: give each model a gpu-memory.`);
      }
      return service;
    },
  });
  server.atStop(() => library.close());

  for (const { name, isPinned, problem, source } of library.entries) {
    if (!isPinned || problem || source === 'command') continue;
    await loadNow(library, name, signal).catch((error) => notes.add(`${name} is not loaded: ${messageOf(error)}`));
  }
  const service = modelName === undefined ? undefined : await loadNow(library, undefined, signal);
  if (flags.maxLoaded > 1 && library.entries.some((entry) => !hasMemoryLimit(catalog.settingsOf(entry)))) {
    notes.add('Each model sizes its KV for most of the free memory, so set --kv-memory along with --max-loaded.');
  }
  return { library, service, ...encoders, notes: [...notes], skipped: [...skipped] };
}
