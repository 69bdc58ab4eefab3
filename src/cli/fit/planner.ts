/** Plans a model as `serve` would load it, without its weights. */
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { shortHubName } from '../../checkpoint/hub/name.js';
import { localModel } from '../../checkpoint/local.js';
import { hubNameOf, type ResolveOptions, resolveModel } from '../../checkpoint/resolve.js';
import { Catalog, type MainModel } from '../../library/catalog.js';
import { describeEntry } from '../../library/details.js';
import { ggufName } from '../../library/stores/findings.js';
import { withWorkerDefaults } from '../../settings/flags.js';
import type { ServeSettings } from '../../settings/types.js';
import { messageOf } from '../../turn/errors.js';
import { loadAddon, type Machine, type Plan } from '../../worker/addon.js';
import { prepareLoad } from '../../worker/prepare-load.js';
import { draftOptions, modelOptions } from '../serve/launch.js';
import { entryNamed, fitted } from '../serve/library-model.js';
import { workerSettingsOf } from '../serve/settings.js';

/** The model could run, with more memory. */
export class DoesNotFit extends Error {}

export interface Planned {
  name: string;
  plan: Plan;
  weights: string;
  trainedContext: number;
  kvType: string;
  drafts: string;
  vision: string | undefined;
  notes: string[];
}

export interface Quant {
  /** As `serve` takes it. */
  name: string;
  fileBytes: number;
  /** The error says why it cannot be served. */
  outcome: Plan | Error;
}

interface Settled {
  path: string;
  settings: ServeSettings;
  notes: string[];
}

export interface PlannerOptions extends Pick<ResolveOptions, 'signal' | 'onNotice'> {
  /** True takes `gpuMemory` for the sizes of the cards, and false for a cap on this machine's. */
  describesCards: boolean;
  memoryBytes?: number;
}

/** The folder of a stand-in means nothing to the user. */
const withoutScratch = (text: string): string => text.replace(/\S*\/rekindle-fit-\w+\/\S*?\/revisions\/\w+\//g, '');

/** `close` removes the headers that it has fetched. */
export class Planner {
  private readonly catalog: Catalog;
  private readonly resolving: ResolveOptions & { headersIn: string };

  constructor(
    private readonly flags: ServeSettings,
    private readonly options: PlannerOptions,
  ) {
    this.catalog = new Catalog(flags, process.env);
    const { signal, onNotice } = options;
    this.resolving = { signal, onNotice, headersIn: mkdtempSync(join(tmpdir(), 'rekindle-fit-')) };
  }

  close(): void {
    rmSync(this.resolving.headersIn, { recursive: true, force: true });
  }

  plan(typed: string): Promise<Planned> {
    return this.isInLibrary(typed) ? this.planMain({ name: typed }, true) : this.planFileOrHubName(typed);
  }

  async planFileOrHubName(typed: string): Promise<Planned> {
    const { name, path } = await resolveModel(typed, { ...this.resolving, ...modelOptions(this.flags) });
    const hubName = hubNameOf(typed);
    const bare = hubName && shortHubName({ repository: hubName.repository, revision: hubName.revision });
    const synonyms = bare ? [bare, ggufName(bare, basename(path), [basename(path)])] : [];
    return this.planMain({ name, path, synonyms }, this.flags.library);
  }

  /** Nothing unless the name is that of a whole repository. */
  async *quants(typed: string): AsyncGenerator<Quant> {
    const hubName = this.isInLibrary(typed) ? undefined : hubNameOf(typed);
    if (!hubName || hubName.quant || hubName.file) return;
    const { listQuants } = await import('../../checkpoint/hub/pull.js');
    // A model in the cache was planned without the hub, which is not worth a minute's wait now.
    const env = { REKINDLE_RETRY_SECONDS: '3', ...process.env };
    const quants = await listQuants(hubName, { ...this.resolving, ...modelOptions(this.flags), env });
    for (const { file, files, bytes, fetch } of quants) {
      const name = ggufName(shortHubName(hubName), file, files);
      const outcome = await fetch()
        .then(async (path) => (await this.planMain({ name, path }, this.flags.library)).plan)
        .catch((error: Error) => error);
      this.options.signal?.throwIfAborted();
      yield { name, fileBytes: bytes, outcome };
    }
  }

  /** Without a library, `serve` takes what looks like a repository from the hub. `run` knows the other names too. */
  private isInLibrary(typed: string): boolean {
    this.catalog.main = undefined;
    const entry = entryNamed(this.catalog, typed);
    return entry !== undefined && (this.flags.library || entry.source === 'ollama' || !typed.includes('/'));
  }

  private inLibrary(main: MainModel): Settled {
    this.catalog.main = main;
    const { entries, faults } = this.catalog.scan();
    const entry = entries.find(({ source }) => source === 'command');
    if (!entry) throw new Error(`the library has no model ${main.name}`);
    const given = this.catalog.settingsOf(entry);
    const listed = describeEntry(entry, given);
    if (listed.problem) throw new Error(listed.problem);
    const { settings, changes } = fitted(given, listed);
    return { path: entry.path, settings, notes: [...changes, ...faults] };
  }

  private async planMain(main: MainModel, hasLibrary = false): Promise<Planned> {
    try {
      const { path } = main;
      const settled = hasLibrary || !path ? this.inLibrary(main) : { path, settings: this.flags, notes: [] };
      return await this.planSettled(main.name, settled);
    } catch (error) {
      const message = withoutScratch(messageOf(error));
      throw message.startsWith('the model does not fit') ? new DoesNotFit(message) : new Error(message);
    }
  }

  private async planSettled(name: string, { path, settings, notes }: Settled): Promise<Planned> {
    if (settings.workerBin) throw new Error(`${name} runs on ${settings.workerBin}, whose needs are not known`);
    const { draftPath, gpuMemory } = settings;
    const draft = draftPath
      ? await resolveModel(draftPath, { ...this.resolving, ...draftOptions(settings) })
      : undefined;
    const ofWorker = withWorkerDefaults(workerSettingsOf(localModel(path), { ...settings, draftPath: draft?.path }));
    const { checkpoint, options, vision, drafts, notes: ofFiles } = prepareLoad(ofWorker);
    const { describesCards, memoryBytes } = this.options;
    const machine: Machine = { cards: describesCards ? gpuMemory : undefined, memoryBytes };
    const plan = loadAddon().planPlacement(checkpoint.spec, options, machine);
    return {
      ...{ name, plan, drafts, weights: checkpoint.weights, kvType: ofWorker.kvType, vision: vision?.name },
      trainedContext: checkpoint.spec.trainedContext,
      notes: [...plan.notes, ...ofFiles, ...notes].map(withoutScratch),
    };
  }
}
