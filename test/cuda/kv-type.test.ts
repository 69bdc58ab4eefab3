/** `--kv-type q8_0` through a real server and worker: on the CPU, and under `npm run test:cuda` on CUDA too. */
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { randomTokens } from '../numerics/cases.js';
import { type Server, serve } from '../support/server/serve.js';
import { tinyModel } from '../support/tiny-model.js';
import { cudaAddon } from './addons.js';

const model = () => tinyModel({ format: 'gguf', headSize: 64, window: 37 });
const [prompt, other] = [70, 9].map((length) => randomTokens(`prompt ${length}`, length));
const reply = { max_tokens: 8, temperature: 0.9, top_p: 1, top_k: 0, seed: 3, logprobs: 3 };

async function served<T>(flags: string[], use: (server: Server) => Promise<T>) {
  const server = await serve([model(), '--threads', '1', '--kv-memory', '32MiB', ...flags]);
  return use(server).finally(() => server.stop());
}

const complete = async ({ client }: Server, tokens: number[], settings: object) =>
  client.completions.create({ model: (await client.models.list()).data[0].id, prompt: tokens, ...settings });

async function score(server: Server) {
  const { choices } = await complete(server, prompt, { echo: true, max_tokens: 0, logprobs: 0 });
  return choices[0].logprobs.token_logprobs.slice(1);
}

describe.each(cudaAddon ? ['cpu', 'cuda'] : ['cpu'])('q8_0 KV on %s', (device) => {
  beforeAll(() => {
    if (device === 'cuda') vi.stubEnv('REKINDLE_ADDON', cudaAddon);
  });
  afterAll(() => {
    vi.unstubAllEnvs();
  });

  test('gives one reply cold, warm, batched and with drafts, and stays near f16', async () => {
    const flags = ['--device', device, '--kv-type', 'q8_0'];
    const { cold, scores } = await served([...flags, '--no-speculate'], async (server) => {
      expect(server.stdout.join('\n')).toMatch(/KV budget .* in q8_0$/m);
      const cold = await complete(server, prompt, reply);
      const [warm] = await Promise.all([complete(server, prompt, reply), complete(server, other, reply)]);
      expect([cold, warm].map(({ usage }) => usage.prompt_tokens_details.cached_tokens)).toEqual([0, 69]);
      expect(warm.choices).toEqual(cold.choices);
      return { cold, scores: await score(server) };
    });

    const drafted = await served([...flags, '--draft-path', model(), '--draft-length', '3'], (server) =>
      complete(server, prompt, reply),
    );
    expect(drafted.choices).toEqual(cold.choices);
    expect(drafted.timings.accepted_tokens).toBeGreaterThan(3);

    const halves = await served(['--device', device], score);
    const distance = Math.hypot(...scores.map((value, index) => value - halves[index])) / Math.sqrt(halves.length);
    expect(distance).toBeGreaterThan(0);
    expect(distance).toBeLessThan(0.03);
  });
});
