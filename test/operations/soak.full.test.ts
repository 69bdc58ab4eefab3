import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { Load, SOAK_MODEL } from '../../bench/soak/load.js';
import { eventually } from '../support/server/serve.js';
import { tinyModel } from '../support/tiny-model.js';
import { health, idleAndWhole, serveForTest } from './support.js';

const REQUESTS = 5000;
const CLIENTS = 32;

it('answers 5,000 mixed requests rightly in too little KV, and loses no page', { timeout: 600_000 }, async () => {
  const budget = ['--kv-memory', '384KiB', '--kv-disk', '4MiB', '--max-sessions', '4'];
  const server = await serveForTest([tinyModel(SOAK_MODEL), '--threads', '1', ...budget]);
  const load = new Load(server.url);
  const { tally } = load;
  await load.learn(180);
  await load.run(CLIENTS, () => tally.sent < REQUESTS && tally.faults.length === 0);

  expect(tally).toMatchObject({ faults: [], unavailable: 0, sent: tally.answered + tally.cancelled });
  expect(tally.compared).toBeGreaterThan(REQUESTS / 2);
  expect(tally.cancelled).toBeGreaterThan(REQUESTS / 50);
  const stats = await idleAndWhole(server);
  console.info(`soak: ${JSON.stringify({ ...tally, preemptions: stats.preemptions, disk: stats.disk })}`);
  expect(stats.preemptions).toBeGreaterThan(0);
  expect(stats.disk.restoredPages).toBeGreaterThan(0);
  expect(stats.disk).toMatchObject({ setAsideFiles: 0 });
  const folder = join(server.stateFolder, 'kv');
  // The idle worker is still saving, and may remove a folder while it is listed.
  const names = await eventually(() => readdirSync(folder, { recursive: true }));
  const files = names.map((name) => statSync(join(folder, name), { throwIfNoEntry: false }));
  const bytes = files.reduce((sum, file) => sum + (file?.isFile() ? file.size : 0), 0);
  // Transcripts are counted late.
  expect(bytes).toBeLessThanOrEqual((17 / 16) * stats.disk.budgetBytes);
  expect(bytes).toBeGreaterThan(stats.disk.budgetBytes / 4);
  expect(stats.sessions).toBeLessThanOrEqual(4);
  expect([...server.log('worker_down'), ...server.log('request_failed'), ...server.log('worker_output')]).toEqual([]);
  expect(server.stderr.filter((line) => !line.startsWith('{'))).toEqual([]);
  expect(await health(server)).toBe(200);

  // One sequence that fills the context needs nearly all pages back from the cache.
  const [{ max_model_len: context }] = (await server.client.models.list()).data;
  const { usage } = await server.client.completions.create({ prompt: Array(context - 1).fill(70), max_tokens: 1 });
  expect(usage.total_tokens).toBe(context);
});
