/** The metrics that are read at each scrape. What only the worker knows is left out while it is down. */
import { readFile } from 'node:fs/promises';
import { Counter, Gauge, Registry } from 'prom-client';
import type { DiskStats, PlacementFacts, Stats, TrafficStats } from '../../../proto/generated/worker.js';
import { workerStatsOf } from '../../api/activity.js';
import type { Library } from '../../library/library.js';
import type { TurnService } from '../../turn/service.js';

/** One value, or a label's name with the value for each of its words. A name that ends in `_total` is a counter's. */
type Reading = [name: string, help: string, value: number | [label: string, values: Record<string, number>]];

function ofProcess(): Reading[] {
  const { user, system } = process.cpuUsage();
  return [
    ['process_cpu_seconds_total', 'CPU time of the server, without its worker', (user + system) / 1e6],
    ['process_resident_memory_bytes', 'Memory of the server, without its worker', process.memoryUsage.rss()],
    ['process_start_time_seconds', 'When the server started', Math.round(performance.timeOrigin / 1000)],
  ];
}

/** Only Linux tells. */
async function ofWorkerProcess(pid: number | undefined): Promise<Reading[]> {
  const status = await readFile(`/proc/${pid}/status`, 'utf8').catch(() => '');
  const kibibytes = /^VmRSS:\s*(\d+)/m.exec(status)?.[1];
  return kibibytes ? [['rekindle_worker_resident_memory_bytes', 'Memory of the worker', 1024 * Number(kibibytes)]] : [];
}

function ofDisk(disk: DiskStats): Reading[] {
  const pages = { saved: disk.savedPages, restored: disk.restoredPages, skipped: disk.skippedPages };
  return [
    ['rekindle_disk_bytes', 'The size of the KV on disk', disk.bytes],
    ['rekindle_disk_budget_bytes', 'The most that it may take', disk.budgetBytes],
    ['rekindle_disk_pages_total', 'KV pages, by what became of them', ['event', pages]],
    ['rekindle_disk_set_aside_files_total', 'Files of KV that could not be used', disk.setAsideFiles],
  ];
}

function ofSnapshots({ snapshots = 0, disk }: Stats): Reading[] {
  const files = { saved: disk?.savedSnapshots ?? 0, restored: disk?.restoredSnapshots ?? 0 };
  return [
    ['rekindle_snapshots', 'Snapshots of recurrent states in memory', snapshots],
    ['rekindle_disk_snapshots_total', 'Snapshots that went to the disk, or came from it', ['event', files]],
  ];
}

function ofPlacement({ cards, hostBytes }: PlacementFacts): Reading[] {
  const allocated = Object.fromEntries(cards.map(({ bytes }, index) => [index, bytes]));
  return [
    ['rekindle_gpu_memory_bytes', 'What the model has allocated on each card', ['card', allocated]],
    ['rekindle_spilled_bytes', 'Weights that are kept in main memory, since the GPU has no room', hostBytes],
  ];
}

function ofTraffic({ hits, misses, fetchedBytes, cpuBytes }: TrafficStats): Reading[] {
  return [
    ['rekindle_expert_cache_hits_total', 'Spilled experts that a step found on the GPU', hits],
    ['rekindle_expert_cache_misses_total', 'Spilled experts that a step did not find there', misses],
    ['rekindle_spill_fetched_bytes_total', 'Spilled weights that crossed the bus', fetchedBytes],
    ['rekindle_spill_cpu_bytes_total', "Spilled weights that the CPU multiplied in the GPU's place", cpuBytes],
  ];
}

function ofEngine(stats: Stats, service: TurnService): Reading[] {
  const { totalPages, freePages: free, cachedPages: cached } = stats;
  return [
    ['rekindle_requests_running', 'Requests in the batch', stats.running],
    ['rekindle_requests_waiting', 'Requests that wait, for anything', stats.waiting + service.waiting],
    ['rekindle_sessions', 'Pinned sessions', stats.sessions],
    ['rekindle_kv_pages', 'KV pages', ['state', { free, cached, running: totalPages - free - cached }]],
    ['rekindle_kv_budget_bytes', 'The size of all KV pages', service.facts.kvBytes],
    ['rekindle_engine_steps_total', 'Forward passes', stats.steps],
    ['rekindle_preemptions_total', 'Running requests that had to give up their pages', stats.preemptions],
    ...(service.facts.states ? ofSnapshots(stats) : []),
    ...(stats.disk ? ofDisk(stats.disk) : []),
    ...(service.facts.placement ? ofPlacement(service.facts.placement) : []),
    ...(stats.traffic ? ofTraffic(stats.traffic) : []),
  ];
}

async function ofWorker(service: TurnService | undefined): Promise<Reading[]> {
  const stats = service && (await workerStatsOf(service));
  const up: Reading = ['rekindle_worker_up', '1 if the worker has its model and answers', stats ? 1 : 0];
  if (!service) return [up];
  const { restarts, workerPid } = service.supervisor;
  return [
    up,
    ['rekindle_worker_restarts_total', 'Workers that were lost', ['cause', restarts]],
    ...(stats ? [...ofEngine(stats, service), ...(await ofWorkerProcess(workerPid))] : []),
  ];
}

function ofLibrary({ loaded, waiting }: Library): Reading[] {
  const models = Object.fromEntries(loaded.map(({ entry }) => [entry.name, 1]));
  return [
    ['rekindle_model_loaded', '1 for each model that is loaded', ['model', models]],
    ['rekindle_requests_waiting_for_model', 'Requests that wait for a model to be loaded', waiting],
  ];
}

function record(registry: Registry, [name, help, value]: Reading, labels: { model?: string } = {}): void {
  const labelNames = [...Object.keys(labels), ...(typeof value === 'number' ? [] : [value[0]])];
  const settings = { name, help, labelNames, registers: [registry] };
  const known = registry.getSingleMetric(name) as Counter | Gauge | undefined;
  const metric = known ?? (name.endsWith('_total') ? new Counter(settings) : new Gauge(settings));
  if (typeof value === 'number') metric.inc(labels, value);
  else for (const [word, each] of Object.entries(value[1])) metric.inc({ ...labels, [value[0]]: word }, each);
}

export async function readings(library: Library | undefined): Promise<Registry> {
  const registry = new Registry();
  const workers = library?.swaps
    ? library.loaded.map(async ({ entry, service }) => ({
        labels: { model: entry.name },
        all: await ofWorker(service),
      }))
    : [ofWorker(library?.current).then((all) => ({ labels: {}, all }))];
  for (const { labels, all } of await Promise.all(workers)) for (const each of all) record(registry, each, labels);
  for (const each of [...(library ? ofLibrary(library) : []), ...ofProcess()]) record(registry, each);
  return registry;
}
