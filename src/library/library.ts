import { setImmediate } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { ServeSettings } from '../settings/types.js';
import { removeSessionPages } from '../store/saved-kv.js';
import { messageOf, RequestError } from '../turn/errors.js';
import type { Release } from '../turn/lock.js';
import { closeTurnService, forgetSession, type TurnService } from '../turn/service.js';
import { TranscriptFiles } from '../turn/sessions/transcript-files.js';
import type { Capability, ListedModel } from './details.js';
import { type ModelEntry, namesOf } from './entry.js';
import { matchName, nearestNames } from './names.js';
import { type Loadable, ModelPool, type UnloadReason } from './pool.js';

export interface LibraryOptions {
  /** False for `serve MODEL`, whose one model is pinned. */
  swaps: boolean;
  maxLoaded: number;
  maxWaiting: number;
  log: Logger;
  /** Where a session's files are removed while no worker runs. */
  savedKvFolder?: string;
  /** Finds the entries anew. On a clash of names the earlier wins. */
  scan(): ModelEntry[];
  settingsOf(entry: ModelEntry): ServeSettings;
  /** Starts the entry's worker. */
  open(entry: ModelEntry, signal: AbortSignal): Promise<TurnService>;
}

export interface LeaseOptions {
  /** How long the model stays after its last lease, from now on. It may be infinite, and never blocks a swap. */
  keepAliveMs?: number;
  /** An unknown name gets the model of a request that has none, and no 404. */
  orDefault?: boolean;
}

export interface Lease {
  service: TurnService;
  release: Release;
}

interface Opened {
  entry: ModelEntry;
  service: TurnService;
}

export interface LoadedModel extends Opened {
  leases: number;
  /** Undefined for a model that stays. */
  expiresAt: Date | undefined;
}

/** A name can come to mean another file, as after a pull. */
const keyOf = ({ name, path }: ModelEntry): string => `${name}\n${path}`;

const quoted = (names: string[]): string => names.map((name) => `"${name}"`).join(', ');

function loadFailure({ name }: ModelEntry, cause: unknown): RequestError {
  const message = `The model "${name}" cannot be loaded: ${messageOf(cause)}`;
  return Object.assign(new RequestError(500, 'model_load_failed', message, 'model'), { cause });
}

/** The models that a server has, and those of them that are loaded. */
export class Library {
  readonly swaps: boolean;
  private readonly pool: ModelPool<Opened>;
  /** As the last scan found them, with those that cannot be served. */
  entries: ModelEntry[];
  private lastUsed: string | undefined;
  /** The context that each model had when it was last loaded. */
  private readonly contexts = new Map<string, number>();

  constructor(private readonly options: LibraryOptions) {
    const { swaps, maxLoaded, maxWaiting } = options;
    this.swaps = swaps;
    this.pool = new ModelPool({ maxLoaded, maxWaiting, unload: (opened, reason) => this.stop(opened, reason) });
    this.entries = options.scan();
  }

  /** The most recently used first. */
  get loaded(): LoadedModel[] {
    return this.pool.residents.map(({ value, leases, remainingMs }) => ({
      ...value,
      leases,
      expiresAt: Number.isFinite(remainingMs) ? new Date(Date.now() + remainingMs) : undefined,
    }));
  }

  /** The loaded model that was used last. It is for reports, since nothing keeps it loaded. */
  get current(): TurnService | undefined {
    return this.pool.residents[0]?.value.service;
  }

  /** Requests that wait for a model. */
  get waiting(): number {
    return this.pool.waiting;
  }

  rescan(): void {
    this.entries = this.options.scan();
  }

  /** The models that can be served, after a new scan. The one for requests with no name comes first. */
  async list(): Promise<ListedModel[]> {
    this.rescan();
    const first = this.defaultEntry();
    const listed: ListedModel[] = [];
    for (const entry of new Set(first ? [first, ...this.entries] : this.entries)) {
      listed.push(await this.describe(entry));
      // A header with a large vocabulary takes tens of milliseconds, and streams must go on in between.
      await setImmediate();
    }
    return listed.filter(({ problem }) => problem === undefined);
  }

  /** The model that a request with this name would get. It loads nothing, and refuses a name as `lease` does. */
  async find(name: string | null | undefined): Promise<ListedModel> {
    return this.describe(await this.servable(this.entryOf(name)));
  }

  async describe(entry: ModelEntry): Promise<ListedModel> {
    // The families load on first use, because the start of `serve MODEL` waits for this module.
    const { describeEntry } = await import('./details.js');
    const listed = describeEntry(entry, this.options.settingsOf(entry));
    const service = this.loaded.find((model) => keyOf(model.entry) === keyOf(entry))?.service;
    if (!service) return { ...listed, context: this.contexts.get(keyOf(entry)) ?? listed.context };
    const { facts } = service;
    const capabilities: Capability[] = listed.capabilities.filter((capability) => capability !== 'vision');
    if (facts.vision) capabilities.push('vision');
    return { ...listed, capabilities, context: facts.maxContext, problem: undefined };
  }

  /** Waits for the model's load, if it needs one. The model is not stopped until the lease is released. */
  async lease(name: string | null | undefined, signal: AbortSignal, options: LeaseOptions = {}): Promise<Lease> {
    let entry = this.entryOf(name, options.orDefault);
    const resident = this.loaded.find((model) => keyOf(model.entry) === keyOf(entry));
    // The request then waits for a new worker, or learns why there is none, where it would get a bare 503.
    if (resident?.leases === 0 && !resident.service.supervisor.isUp) await this.pool.unload(keyOf(entry));
    if (this.swaps && !this.pool.has(keyOf(entry))) entry = await this.servable(entry);
    // No request can reach the file that this name meant before.
    for (const { entry: other } of this.loaded) {
      if (other.name === entry.name && other.path !== entry.path) this.pool.retire(keyOf(other));
    }
    const { value, release } = await this.pool.lease(this.loadable(entry), signal, options.keepAliveMs);
    this.lastUsed = entry.name;
    return { service: value.service, release };
  }

  /** One more lease, for work that outlasts the request whose lease gave it `service`. */
  hold(service: TurnService): Release {
    const opened = this.pool.residents.find(({ value }) => value.service === service)?.value;
    return opened ? this.pool.hold(opened) : () => {};
  }

  /** An idle model has stopped when this resolves. A leased one stops after its last lease, and a pinned one stays. */
  async unload(name: string | null | undefined): Promise<void> {
    await this.pool.unload(keyOf(this.entryOf(name)));
  }

  /** Drops the transcripts and KV of these sessions, for every model. */
  async forgetSessions(ids: string[]): Promise<void> {
    // A worker that is stopping may still be saving their pages.
    await this.pool.stopsEnded();
    const services = this.loaded.map(({ service }) => service);
    const forgetAll = async (service: TurnService): Promise<void> => {
      for (const id of ids) await forgetSession(service, id);
    };
    await Promise.all(services.map((service) => forgetAll(service).finally(this.hold(service))));
    const { savedKvFolder: folder, log } = this.options;
    // A worker that saves KV removes a session's files of every model.
    if (folder === undefined || services.some(({ facts }) => facts.savedKv)) return;
    const transcripts = new TranscriptFiles(folder, '', log);
    for (const id of ids) await transcripts.remove(id);
    await removeSessionPages(folder, ids);
  }

  close(): Promise<void> {
    return this.pool.close();
  }

  /** What the headers show is found before a working model gives up its place. */
  private async servable(entry: ModelEntry): Promise<ModelEntry> {
    if ((await this.describe(entry)).problem === undefined) return entry;
    // Its store may have finished a download since the last scan, or replaced its file.
    this.rescan();
    const fresh = this.entryOf(entry.name);
    const { problem } = await this.describe(fresh);
    if (problem !== undefined) throw loadFailure(fresh, new Error(problem));
    return fresh;
  }

  private defaultEntry(): ModelEntry | undefined {
    const { entries } = this;
    const named =
      entries.find(({ source }) => source === 'command') ?? entries.find(({ name }) => name === this.lastUsed);
    const [only, another] = entries.filter(({ problem }) => problem === undefined);
    return named ?? (another ? undefined : only);
  }

  private entryOf(name: string | null | undefined, orDefault = false): ModelEntry {
    const lookUp = (): ModelEntry | undefined => (name ? matchName(name, this.entries, namesOf) : this.defaultEntry());
    const known = lookUp();
    if (known) return known;
    this.rescan();
    const entry = lookUp() ?? (orDefault ? this.defaultEntry() : undefined);
    if (entry) return entry;
    throw this.unknown(name);
  }

  private unknown(name: string | null | undefined): RequestError {
    const names = this.entries.filter(({ problem }) => !problem).flatMap((entry) => [entry.name, ...entry.aliases]);
    const nearest = quoted(nearestNames(name ?? '', names));
    if (!name) {
      const message = 'The request names no model, and none has been used yet. GET /v1/models lists them.';
      return new RequestError(400, 'missing_required_parameter', message, 'model');
    }
    let hint = this.swaps ? `The nearest names are ${nearest}.` : `This server serves ${quoted(names)}.`;
    if (names.length === 0) hint = 'The library is empty: "rekindle pull" downloads a model.';
    return new RequestError(404, 'model_not_found', `The model "${name}" does not exist. ${hint}`, 'model');
  }

  private loadable(entry: ModelEntry): Loadable<Opened> {
    const keepAliveMs = this.options.settingsOf(entry).keepAlive;
    return { key: keyOf(entry), isPinned: entry.isPinned, keepAliveMs, load: (signal) => this.start(entry, signal) };
  }

  private async start(entry: ModelEntry, signal: AbortSignal): Promise<Opened> {
    const log = this.swaps ? this.options.log.child({ model: entry.name }) : undefined;
    const startedAt = performance.now();
    try {
      const service = await this.options.open(entry, signal);
      const { supervisor, facts, notes } = service;
      const loadMs = Math.round(performance.now() - startedAt);
      log?.info(
        { worker_pid: supervisor.workerPid, load_ms: loadMs, max_context: facts.maxContext, notes },
        'model_loaded',
      );
      return { entry, service };
    } catch (error) {
      if (!signal.aborted) log?.error({ cause: messageOf(error) }, 'model_load_failed');
      throw loadFailure(entry, error);
    }
  }

  private async stop({ entry, service }: Opened, reason: UnloadReason): Promise<void> {
    this.contexts.set(keyOf(entry), service.facts.maxContext);
    await closeTurnService(service);
    if (this.swaps) this.options.log.info({ model: entry.name, reason }, 'model_unloaded');
  }
}
