import type { LoadedModelReport } from '../../api/activity.js';
import { formatBytes } from '../../checkpoint/progress.js';
import { Client, type Target } from '../client.js';
import { printTable } from './table.js';

function untilOf({ expires_at: expiresAt, requests }: LoadedModelReport): string {
  if (expiresAt === null) return 'never';
  const seconds = Math.max(0, Math.round((expiresAt - Date.now()) / 1000));
  const span = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
  return requests > 0 ? `${span} after its last request` : `in ${span}`;
}

function deviceOf({ engine, device, placement }: LoadedModelReport): string {
  if (!engine) return 'its worker is down';
  return placement?.host_bytes ? `${device}, ${formatBytes(placement.host_bytes)} spilled` : device;
}

export async function listLoaded(flags: Target): Promise<void> {
  const client = new Client(flags);
  const { models = [] } = await client.json<{ models?: LoadedModelReport[] }>('GET', '/v1/activity');
  printTable([
    ['NAME', 'WEIGHTS', 'KV BUDGET', 'CONTEXT', 'DEVICE', 'REQUESTS', 'UNLOADS'],
    ...models.map((model) => [
      model.model,
      formatBytes(model.weight_bytes),
      formatBytes(model.kv_bytes),
      `${model.max_context}`,
      deviceOf(model),
      `${model.requests}`,
      untilOf(model),
    ]),
  ]);
}
