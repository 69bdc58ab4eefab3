import type { Stats } from '../../proto/generated/worker.js';
import type { TurnService } from '../turn/service.js';
import type { Call, Reply, Route } from './route.js';

/** Undefined while the worker is down or does not answer. */
export async function workerStatsOf({ supervisor }: TurnService): Promise<Stats | undefined> {
  return supervisor.isUp ? supervisor.link.stats().catch(() => undefined) : undefined;
}

function engineOf(stats: Stats, service: TurnService): object {
  return {
    running: stats.running,
    waiting: stats.waiting + service.waiting,
    sessions: stats.sessions,
    total_pages: stats.totalPages,
    free_pages: stats.freePages,
    cached_pages: stats.cachedPages,
    preemptions: stats.preemptions,
    disk: stats.disk ? { bytes: stats.disk.bytes, budget_bytes: stats.disk.budgetBytes } : null,
  };
}

async function handle({ library, activity, mcp }: Call): Promise<Reply> {
  const service = library.current as TurnService;
  const { facts } = service;
  const stats = await workerStatsOf(service);
  return {
    json: {
      model: service.modelId,
      device: facts.device,
      weights: facts.weights,
      drafts: facts.drafts,
      max_context: facts.maxContext,
      vision: facts.vision !== undefined,
      kv_bytes: facts.kvBytes,
      mcp_servers: mcp.offered,
      worker_restarts: Object.values(service.supervisor.restarts).reduce((sum, count) => sum + count),
      engine: stats ? engineOf(stats, service) : null,
      totals: activity.totals,
      running: activity.running,
      turns: activity.recent,
    },
  };
}

export const activityRoute: Route = { method: 'GET', path: '/v1/activity', handle };
