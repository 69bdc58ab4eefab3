import type { Backend } from './route.js';

export interface Health {
  status: 'ok' | 'unavailable';
  models?: { name: string; status: Health['status'] }[];
}

const statusOf = (isHealthy: boolean | undefined): Health['status'] => (isHealthy ? 'ok' : 'unavailable');

/** A library can serve its other models while one is down. Its models are named only to a caller that may list them. */
export async function healthOf(backend: Backend | undefined, mayList: boolean): Promise<Health> {
  if (!backend?.library.swaps) return { status: statusOf(await backend?.library.current?.supervisor.isHealthy()) };
  if (!mayList) return { status: 'ok' };
  const workers = [
    ...backend.library.loaded.map(({ entry, service }) => ({ name: entry.name, supervisor: service.supervisor })),
    ...[backend.embedder, backend.reranker].filter((encoder) => encoder !== undefined),
  ];
  const models = workers.map(async ({ name, supervisor }) => ({
    name,
    status: statusOf(await supervisor.isHealthy()),
  }));
  return { status: 'ok', models: await Promise.all(models) };
}
