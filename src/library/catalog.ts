/** Joins the stores, the settings file and the command line into one list of entries, each with its settings. */
import { realpathSync } from 'node:fs';
import { isAbsolute, join } from 'node:path';
import { localModel } from '../checkpoint/local.js';
import { SERVE_DEFAULTS } from '../settings/flags.js';
import { CHECKPOINT_SETTINGS } from '../settings/scopes.js';
import type { ServeSettings } from '../settings/types.js';
import { messageOf } from '../turn/errors.js';
import { type ModelEntry, namesOf, newEntry } from './entry.js';
import { matchName, normalName } from './names.js';
import { readSettingsFile, type Section, type SettingsFile } from './settings-file.js';
import { Problems, targetOf } from './stores/findings.js';
import { storeEntries } from './stores/index.js';

export interface Scan {
  entries: ModelEntry[];
  /** Those whose name an earlier entry has. Their `problem` says which. */
  hidden: ModelEntry[];
  /** A line for each fault that belongs to no entry. */
  problems: string[];
  /** Those of `problems` that lie in the settings file. */
  faults: string[];
}

/** MODEL: the name of an entry, or with a `path` any model on this machine. */
export interface MainModel {
  name: string;
  path?: string;
  /** The names that it will answer to once it is downloaded. */
  synonyms?: string[];
}

const checkpointSettingsOf = (settings: ServeSettings): Partial<ServeSettings> =>
  Object.fromEntries(CHECKPOINT_SETTINGS.map((name) => [name, settings[name]]));

/** A section that moves a model to the CPU does not inherit what is said of the GPU. */
function overlaid(settings: ServeSettings, section: Partial<ServeSettings>): ServeSettings {
  return { ...settings, ...(section.device === 'cpu' && { gpuMemory: undefined, spill: undefined }), ...section };
}

/** The real path of its weights. Two caches have a folder each for one model, with links to the same files. */
function weightsOf({ path }: Pick<ModelEntry, 'path'>): string {
  const shard = targetOf(path)?.isDirectory()
    ? new Problems().list(path).files.find((name) => name.endsWith('.safetensors'))
    : undefined;
  const file = shard ? join(path, shard) : path;
  return targetOf(file) ? realpathSync(file) : file;
}

/** Ollama's apps look for their tag in the listing, and try to pull one that is not there. */
function withTwin(first: ModelEntry, twin: ModelEntry): ModelEntry {
  const isListed = [first.name, ...first.aliases].some((name) => normalName(name) === normalName(twin.name));
  const aliases = twin.source === 'ollama' && !isListed ? [...first.aliases, twin.name] : first.aliases;
  return { ...first, aliases, synonyms: [...first.synonyms, ...namesOf(twin)] };
}

/** Ollama's models can share their weights and differ in their defaults, and are then two entries. */
function merged(entries: ModelEntry[]): ModelEntry[] {
  const kept = new Map<string, ModelEntry>();
  // An entry that is known to be broken takes no name from one that may work.
  for (const entry of entries.toSorted((a, b) => Number(Boolean(a.problem)) - Number(Boolean(b.problem)))) {
    const { problem, name, params, system, projector, settings } = entry;
    const key = JSON.stringify([weightsOf(entry), problem && name, params, system, projector, settings]);
    const first = kept.get(key);
    kept.set(key, first ? withTwin(first, entry) : entry);
  }
  return [...kept.values()];
}

function withSection(entry: ModelEntry, { aliases, isPinned, settings, faults }: Section): ModelEntry {
  return {
    ...entry,
    aliases: [...entry.aliases, ...aliases],
    isPinned: entry.isPinned || isPinned,
    settings: { ...entry.settings, ...settings },
    problem: faults.length > 0 ? faults.join(' ') : entry.problem,
  };
}

/** A section with a `path` is an entry of its own. It takes the place of the one that a store has for its file. */
function withDefined(found: ModelEntry[], { sections, path: origin }: SettingsFile): ModelEntry[] {
  const rest = new Set(found);
  const defined = sections.flatMap((section) => {
    const { name, path } = section;
    if (path === undefined) return [];
    const entry = newEntry('settings', name, path);
    try {
      const named = isAbsolute(path) ? undefined : matchName(path, found, namesOf);
      if (named) return withSection({ ...named, source: 'settings', name, aliases: [], synonyms: [] }, section);
      if (!targetOf(path) || !isAbsolute(path))
        throw new Error(`${path} is neither a file nor a model on this machine`);
      entry.path = localModel(path).path;
    } catch (error) {
      entry.problem = `The path of "${name}" in ${origin} is wrong: ${messageOf(error)}`;
    }
    const isTwin = (other: ModelEntry): boolean => other.source !== 'ollama' && weightsOf(other) === weightsOf(entry);
    const twin = entry.problem || section.faults.length > 0 ? undefined : [...rest].find(isTwin);
    if (twin) rest.delete(twin);
    return withSection({ ...entry, synonyms: twin ? namesOf(twin) : [] }, section);
  });
  return [...defined, ...rest];
}

function withoutClashes(entries: ModelEntry[]): Pick<Scan, 'entries' | 'hidden'> {
  const owners = new Map<string, ModelEntry>();
  const scan: Pick<Scan, 'entries' | 'hidden'> = { entries: [], hidden: [] };
  for (const entry of entries) {
    const owner = owners.get(normalName(entry.name));
    if (owner) {
      scan.hidden.push({ ...entry, problem: entry.problem ?? `its name is taken by ${owner.path}` });
      continue;
    }
    for (const name of [entry.name, ...entry.aliases])
      owners.set(normalName(name), owners.get(normalName(name)) ?? entry);
    scan.entries.push(entry);
  }
  const owns = (entry: ModelEntry, name: string): boolean => (owners.get(normalName(name)) ?? entry) === entry;
  scan.entries = scan.entries.map((entry) => ({
    ...entry,
    aliases: entry.aliases.filter((name) => owns(entry, name)),
    synonyms: entry.synonyms.filter((name) => owns(entry, name)),
  }));
  return scan;
}

/** Without one, a model takes most of the memory that is free. */
export const hasMemoryLimit = ({ kvMemory, gpuMemory }: ServeSettings): boolean =>
  kvMemory !== undefined || gpuMemory !== undefined;

export class Catalog {
  /** Set once MODEL has been found or downloaded. */
  main: MainModel | undefined;
  private readonly file: SettingsFile;

  /** Throws if a path on the command line leads nowhere. The settings file is read only here. */
  constructor(
    private readonly flags: ServeSettings,
    private readonly env: NodeJS.ProcessEnv,
  ) {
    const stray = flags.modelsDir?.find((folder) => !targetOf(folder)?.isDirectory());
    if (stray !== undefined) throw new Error(`--models-dir ${stray} is not a folder`);
    this.file = flags.models ? readSettingsFile(flags.models) : { path: '', forAll: {}, sections: [], faults: [] };
  }

  scan(): Scan {
    const [problems, ofFile] = [new Problems(), new Problems()];
    const { file } = this;
    const entries = this.withMain(
      withDefined(merged(storeEntries(this.env, this.flags.modelsDir ?? [], problems)), file),
    );
    for (const section of file.sections.filter(({ path }) => path === undefined)) {
      const entry = matchName(section.name, entries, namesOf);
      if (entry) entries[entries.indexOf(entry)] = withSection(entry, section);
      else
        ofFile.add(
          file.path,
          [`"${section.name}" has no path, and no model has that name.`, ...section.faults].join(' '),
        );
    }
    const scan = withoutClashes(entries.map((entry) => this.withPinChecked(entry)));
    const faults = [...file.faults, ...ofFile.lines];
    return { ...scan, faults, problems: [...faults, ...problems.lines] };
  }

  /** Its own settings, else those of `*`, else the flags. */
  settingsOf(entry: ModelEntry): ServeSettings {
    const flags = { ...this.flags, ...checkpointSettingsOf(SERVE_DEFAULTS) };
    const settings = overlaid(overlaid(flags, this.file.forAll), entry.settings);
    // A library holds both formats, and only a folder is quantised at load.
    const ignoresQuantize = entry.settings.quantize === undefined && !targetOf(entry.path)?.isDirectory();
    return {
      ...settings,
      ...(ignoresQuantize && { quantize: undefined }),
      ...(settings.textOnly && { mmprojPath: undefined }),
    };
  }

  private withMain(entries: ModelEntry[]): ModelEntry[] {
    if (!this.main) return entries;
    const { name: typed, path, synonyms } = this.main;
    const weights = path && weightsOf({ path });
    const known = weights ? entries.find((entry) => weightsOf(entry) === weights) : matchName(typed, entries, namesOf);
    const base =
      known ?? (path === undefined ? undefined : newEntry('command', typed, path, { synonyms: synonyms ?? [] }));
    if (!base) return entries;
    const [name = path ? typed : base.name, ...aliases] = this.flags.modelId ?? [];
    const given = Object.entries(checkpointSettingsOf(this.flags)).filter(
      ([key, value]) => value !== SERVE_DEFAULTS[key as keyof ServeSettings],
    );
    const main: ModelEntry = {
      ...base,
      source: 'command',
      name,
      path: path ?? base.path,
      aliases: [...aliases, ...base.aliases],
      synonyms: [typed, base.name, ...base.synonyms],
      settings: { ...base.settings, ...Object.fromEntries(given) },
    };
    return [main, ...entries.filter((entry) => entry !== known)];
  }

  private withPinChecked(entry: ModelEntry): ModelEntry {
    if (!entry.isPinned || hasMemoryLimit(this.settingsOf(entry))) return entry;
    const problem = `"${entry.name}" is pinned in ${this.file.path}, so it needs kv-memory or gpu-memory, or it leaves none for the others.`;
    return { ...entry, problem: entry.problem ?? problem };
  }
}
