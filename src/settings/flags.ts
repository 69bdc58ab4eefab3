/** The table as each command sees it, and the way from a command's settings to those of the next. */
import type { Setting } from './setting.js';
import { GROUPS } from './table.js';
import type { EngineSettings, ServeSettings, WorkerSettings } from './types.js';
import { boolean } from './values.js';

export interface Flag extends Setting {
  /** The setting's key in the table, such as `kvMemory`. */
  name: string;
  /** As the command spells it, such as `--kv-memory`. */
  long: string;
  group: string;
  required?: true;
}

const spell = (name: string, separator: '-' | '_'): string =>
  `--${name.replace(/[A-Z]/g, (capital) => separator + capital.toLowerCase())}`;

const rows: Flag[] = Object.entries<Record<string, Setting>>(GROUPS).flatMap(([group, settings]) =>
  Object.entries(settings).map(([name, setting]) => ({ ...setting, name, long: spell(name, '-'), group })),
);

export const SERVE_FLAGS: Flag[] = rows.filter((row) => row.serve !== false);

/** Parsed, as the command's readers get it. */
export function defaultOf({ value, default: typed }: Setting): unknown {
  const syntax = value?.[1];
  return typeof syntax === 'function' && typed !== undefined ? syntax(String(typed)) : typed;
}

export const SERVE_DEFAULTS = Object.fromEntries(
  SERVE_FLAGS.map((flag) => [flag.name, defaultOf(flag)]),
) as ServeSettings;

/** The worker's switches take a value, as in `--speculate=false`. */
function forWorker(row: Flag): Flag {
  const help = [row.help, row.off && `if false, ${row.off}`].filter(Boolean).join('; ');
  return {
    ...row,
    long: spell(row.name, '_'),
    value: row.value ?? ['boolean', boolean],
    help,
    docs: '',
    ...row.worker,
  };
}

/** In the order of its arguments. Up to the socket, names and order are those of ExecuTorch's worker. */
export const WORKER_FLAGS: Flag[] = rows
  .filter((row) => row.worker)
  .sort((a, b) => Number(a.worker?.position) - Number(b.worker?.position))
  .map(forWorker);

/** What the worker makes of the arguments for these settings. */
export function withWorkerDefaults(settings: Partial<WorkerSettings>): WorkerSettings {
  const valueOfFlag = (flag: Flag): unknown => settings[flag.name as keyof WorkerSettings] ?? defaultOf(flag);
  return Object.fromEntries(WORKER_FLAGS.map((flag) => [flag.name, valueOfFlag(flag)])) as WorkerSettings;
}

/** The benchmark runs the engine itself, so it has the worker's values and defaults under the server's spelling. */
export const BENCH_FLAGS: Flag[] = rows.filter((row) => row.bench).map((row) => ({ ...row, ...row.worker }));

export function workerArguments(settings: Partial<WorkerSettings>): string[] {
  return WORKER_FLAGS.flatMap(({ name, long }) => {
    const value = settings[name as keyof WorkerSettings];
    if (value === undefined) return [];
    return typeof value === 'boolean' ? [`${long}=${value}`] : [long, String(value)];
  });
}

export function engineSettings(settings: Partial<WorkerSettings>): EngineSettings {
  return Object.fromEntries(
    rows.flatMap(({ name, engine }) => (engine ? [[engine, settings[name as keyof WorkerSettings]]] : [])),
  );
}
