/** A served model that `--gpu-memory` holds below its size. */
import { describe, expect, onTestFinished, test } from 'vitest';
import { launch, serve } from '../support/server/serve.js';
import { tinyModel } from '../support/tiny-model.js';
import { cudaAddon } from './addons.js';

const env = { REKINDLE_ADDON: cudaAddon };

async function planOf(args: string[]) {
  return JSON.parse((await launch(['fit', ...args, '--json'], env).exited).stdout.join('\n'));
}

async function run(args: string[]) {
  const server = await serve([...args, '--device', 'cuda', '--threads', '1'], env);
  onTestFinished(server.stop);
  const ask = (prompt: string) =>
    server.client.completions.create({ prompt, max_tokens: 8, temperature: 0.8, seed: 5, logprobs: 3 });
  const replies = [await ask('Once upon a time'), ...(await Promise.all(['Once upon a hill', 'The end.'].map(ask)))];
  const get = (path: string) => fetch(server.url + path);
  const [metrics, activity] = [await (await get('/metrics')).text(), await (await get('/v1/activity')).json()];
  await server.stop();
  const metric = (name: string) => Number(new RegExp(`^rekindle_${name} (.*)`, 'm').exec(metrics)?.[1]);
  return { choices: replies.map(({ choices }) => choices), summary: server.stdout.join('\n'), metric, activity };
}

describe.skipIf(!cudaAddon)('with CUDA', () => {
  test('spilled experts give the resident replies, lie as fit says, and are counted', {
    timeout: 400_000,
  }, async () => {
    const model = tinyModel({ family: 'qwen3_moe', format: 'gguf', type: 'Q8_0', experts: 24, usedExperts: 2 });
    const args = [model, '--max-context', '128', '--kv-memory', '1MiB', '--chunk-tokens', '32', '--no-speculate'];
    const [whole] = (await planOf([...args, '--gpu-memory', '8GiB'])).cards;
    const held = [
      ...args,
      '--gpu-memory',
      `${Math.floor(whole.bytes + whole.reserved_bytes - whole.weight_bytes / 8)}`,
    ];
    const [plan, resident, spilled] = [await planOf(held), await run(args), await run(held)];

    expect(resident.choices[0][0].logprobs.token_logprobs.length).toBeGreaterThan(3);
    expect(spilled.choices).toEqual(resident.choices);
    expect(plan.fits).toBe('spilled');
    expect(spilled.activity.placement).toEqual({ gpu_bytes: plan.gpu_bytes, host_bytes: plan.host_bytes });
    expect(spilled.summary).toContain(`caches ${plan.cards[0].cached_experts} of 24 experts`);
    expect(spilled.summary).toMatch(/^Spilled .* in main memory: the experts of .*; the bus moves/m);
    for (const name of ['expert_cache_hits_total', 'expert_cache_misses_total', 'spill_fetched_bytes_total']) {
      expect(spilled.metric(name), name).toBeGreaterThan(0);
      expect(resident.metric(name), name).toBeNaN();
    }
    expect(resident.summary).not.toContain('Spilled');
  });
});
