/** What the server says of a model that is spilled, and split over cards. */
import { afterAll, beforeAll, expect, it } from 'vitest';
import { activity as activitySchema } from '../../src/http/openapi/replies.js';
import { type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { launch } from '../support/server/serve.js';
import { spilledFacts, spilledTraffic } from '../support/server/spilled.js';

const GiB = 2 ** 30;
let server: ScriptedServer;
beforeAll(async () => {
  server = await serveScripted(['--gpu-memory', '8GiB,4GiB'], spilledFacts);
  server.worker.stats = { traffic: spilledTraffic };
});
afterAll(() => server.stop());

const get = (path: string) => fetch(server.url + path);

it('the worker gets the sizes, and no flag that was not given', () => {
  expect(server.workerArguments().join(' ')).toContain(`--gpu_memory ${8 * GiB},${4 * GiB}`);
  expect(server.workerArguments().join(' ')).not.toContain('--spill');
});

it('the summary has both sides, the cache, the layers and the bus', () => {
  expect(server.stdout.filter((line) => /^(GPU|Spilled)/.test(line))).toEqual([
    'GPU 0    layers 0 to 19; 7.00 GiB (weights 1.00 GiB, cached experts 4.00 GiB, staging 512.0 MiB, KV 1.00 GiB, ' +
      'work 512.0 MiB); caches 40 of 128 experts in 20 layers',
    'GPU 1    layer 20; 3.00 GiB (weights 2.00 GiB, KV 1.00 GiB)',
    'GPU 2    not used',
    'Spilled  15.00 GiB in main memory: the experts of 20 layers, the embedding; the bus moves 24.5 GB/s',
  ]);
});

it('the metrics and the activity have the traffic', async () => {
  expect((await (await get('/metrics')).text()).split('\n')).toEqual(
    expect.arrayContaining([
      `rekindle_gpu_memory_bytes{card="1"} ${3 * GiB}`,
      `rekindle_spilled_bytes ${15 * GiB}`,
      'rekindle_expert_cache_hits_total 900',
      'rekindle_expert_cache_misses_total 300',
      `rekindle_spill_fetched_bytes_total ${5 * GiB}`,
      `rekindle_spill_cpu_bytes_total ${2 * GiB}`,
    ]),
  );
  expect(activitySchema.parse(await (await get('/v1/activity')).json())).toMatchObject({
    placement: { gpu_bytes: [7 * GiB, 3 * GiB, 0], host_bytes: 15 * GiB },
    engine: { traffic: { hits: 900, misses: 300, fetched_bytes: 5 * GiB, cpu_bytes: 2 * GiB } },
  });
});

it("ps, and Ollama's, tell the GPU's share from the rest", async () => {
  const { models } = await (await get('/api/ps')).json();
  expect(models).toMatchObject([{ size: 25 * GiB, size_vram: 10 * GiB }]);
  const { stdout } = await launch(['ps', '--url', server.url]).exited;
  expect(stdout[1]).toContain('cuda (two cards), 16.11 GB spilled');
});
