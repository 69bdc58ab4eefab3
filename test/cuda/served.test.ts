/**
 * One reply through HTTP on the CUDA back end, however it is computed. REKINDLE_CHECK_MODEL names a model to use in
 * place of a tiny one.
 */
import { afterEach, describe, expect, test } from 'vitest';
import { scratchFolders } from '../checkpoint/scratch.js';
import { type Server, serve } from '../support/server/serve.js';
import { tinyModel } from '../support/tiny-model.js';
import { cudaAddon } from './addons.js';

const scratch = scratchFolders();
let server: Server | undefined;
afterEach(() => server?.stop());

async function restart(model: string, flags: string[]) {
  await server?.stop();
  server = await serve([model, '--device', 'cuda', '--max-context', '1024', ...flags], { REKINDLE_ADDON: cudaAddon });
}

const complete = (prompt: string) =>
  server.client.completions.create({ prompt, max_tokens: 12, temperature: 0.8, seed: 5, logprobs: 3 });

describe.skipIf(!cudaAddon)('with CUDA', () => {
  test('a reply is the same cold, warm, batched, restored and speculative', { timeout: 400_000 }, async () => {
    const ownModel = process.env.REKINDLE_CHECK_MODEL;
    const model = ownModel || tinyModel({ format: 'gguf', window: 37 });
    const plain = ['--no-speculate', '--state-dir', scratch({})];
    const prompt = 'A long story. '.repeat(20);

    await restart(model, plain);
    const cold = await complete(prompt);
    const warm = await complete(prompt);
    const [batched] = await Promise.all([prompt, 'Once upon a time', 'The end.'].map(complete));
    await restart(model, plain);
    const restored = await complete(prompt);
    // A real model repeats this prompt, so suffix drafts serve. A tiny one needs itself as a draft.
    await restart(model, ['--draft-length', '3', '--chunk-tokens', '70', ...(ownModel ? [] : ['--draft-path', model])]);
    const speculative = await complete(prompt);

    const reused = cold.usage.prompt_tokens - 1;
    const replies = [cold, warm, batched, restored, speculative];
    const cached = replies.map(({ usage }) => usage.prompt_tokens_details.cached_tokens);
    expect(cached).toEqual([0, reused, reused, reused, 0]);
    expect(cold.usage.completion_tokens).toBeGreaterThan(3);
    expect(speculative.timings.drafted_tokens).toBeGreaterThan(0);
    for (const reply of replies) expect(reply.choices).toEqual(cold.choices);
  });
});
