import type { PlacementFacts, Stats } from '../../proto/generated/worker.js';
import type { LoadedModel } from '../library/library.js';
import type { TurnService } from '../turn/service.js';
import type { Call, Reply, Route } from './route.js';

/** Undefined while the worker is down or does not answer. */
export async function workerStatsOf({ supervisor }: TurnService): Promise<Stats | undefined> {
  return supervisor.isUp ? supervisor.link.stats().catch(() => undefined) : undefined;
}

function engineOf(stats: Stats, service: TurnService): object {
  const { traffic } = stats;
  return {
    running: stats.running,
    waiting: stats.waiting + service.waiting,
    sessions: stats.sessions,
    total_pages: stats.totalPages,
    free_pages: stats.freePages,
    cached_pages: stats.cachedPages,
    preemptions: stats.preemptions,
    disk: stats.disk ? { bytes: stats.disk.bytes, budget_bytes: stats.disk.budgetBytes } : null,
    traffic: traffic
      ? { hits: traffic.hits, misses: traffic.misses, fetched_bytes: traffic.fetchedBytes, cpu_bytes: traffic.cpuBytes }
      : null,
  };
}

interface PlacementReport {
  gpu_bytes: number[];
  host_bytes: number;
}

function placementReport({ cards, hostBytes }: PlacementFacts): PlacementReport {
  return { gpu_bytes: cards.map(({ bytes }) => bytes), host_bytes: hostBytes };
}

/** Of one loaded model. */
export interface LoadedModelReport {
  model: string;
  device: string;
  weights: string;
  weight_bytes: number;
  drafts: string;
  max_context: number;
  vision: boolean;
  kv_bytes: number;
  placement: PlacementReport | null;
  worker_restarts: number;
  engine: object | null;
  requests: number;
  expires_at: number | null;
}

const NO_MODEL: Omit<LoadedModelReport, 'requests' | 'expires_at'> = {
  ...{ model: '', device: '', weights: '', weight_bytes: 0, drafts: '', max_context: 0, vision: false },
  ...{ kv_bytes: 0, placement: null, worker_restarts: 0, engine: null },
};

async function reportOf({ service, leases, expiresAt }: LoadedModel): Promise<LoadedModelReport> {
  const { facts } = service;
  const stats = await workerStatsOf(service);
  return {
    model: service.modelId,
    device: facts.device,
    weights: facts.weights,
    weight_bytes: facts.weightBytes,
    drafts: facts.drafts,
    max_context: facts.maxContext,
    vision: facts.vision !== undefined,
    kv_bytes: facts.kvBytes,
    placement: facts.placement ? placementReport(facts.placement) : null,
    worker_restarts: Object.values(service.supervisor.restarts).reduce((sum, count) => sum + count),
    engine: stats ? engineOf(stats, service) : null,
    requests: leases,
    expires_at: expiresAt?.getTime() ?? null,
  };
}

async function handle({ library, activity, mcp, embedder, reranker }: Call): Promise<Reply> {
  const models = await Promise.all(library.loaded.map(reportOf));
  const {
    requests: _requests,
    expires_at: _expiresAt,
    ...lastUsed
  }: Partial<LoadedModelReport> = models[0] ?? NO_MODEL;
  return {
    json: {
      ...lastUsed,
      library: library.swaps,
      models,
      waiting_for_model: library.waiting,
      encoders: [embedder, reranker].flatMap((encoder) => encoder?.name ?? []),
      mcp_servers: mcp.offered,
      totals: activity.totals,
      running: activity.running,
      turns: activity.recent,
    },
  };
}

export const activityRoute: Route = { method: 'GET', path: '/v1/activity', handle };
