/** Real weights on the CUDA back end, through the real server and worker. */
import { describe, expect, test } from 'vitest';
import { realModel } from '../support/real-model.js';
import { serve, user } from '../support/server/serve.js';
import { cudaAddon } from './addons.js';

const model = cudaAddon && (await realModel());

async function answer(device: string, env: object = {}) {
  const flags = ['--device', device, '--kv-memory', '64MiB', '--hang-timeout', '0'];
  const server = await serve([model, ...flags], { REKINDLE_ADDON: cudaAddon, ...env });
  expect(server.stdout.join('\n')).toMatch(new RegExp(`Device:? +${device}`));
  const messages = [user('What is the capital of France?')];
  const { choices } = await server
    .chat({ messages, temperature: 0, max_tokens: 12, logprobs: true, top_logprobs: 5 })
    .finally(server.stop);
  return { text: choices[0].message.content, steps: choices[0].logprobs.content };
}

/** Two replies may part at a near tie, so they are compared up to that step, in the exact one's best two tokens. */
function distance({ steps }, { steps: exact }) {
  const parted = steps.findIndex(({ token }, index) => token !== exact[index]?.token);
  const compared = parted < 0 ? steps : steps.slice(0, parted + 1);
  const errors = compared.flatMap(({ top_logprobs: found }, index) =>
    exact[index].top_logprobs
      .slice(0, 2)
      .map(({ token, logprob }) =>
        Math.abs(logprob - (found.find((one) => one.token === token)?.logprob ?? -Infinity)),
      ),
  );
  expect(compared.length).toBeGreaterThan(5);
  return Math.max(...errors);
}

describe.skipIf(!model)('SmolLM2-135M with CUDA', () => {
  test("answers a question with the CPU's log-probabilities, to within rounding", { timeout: 900_000 }, async () => {
    const exact = await answer('cpu', { REKINDLE_CPU: 'portable' });
    const rounded = await answer('cpu', { REKINDLE_CPU: 'portable-rounded' });
    const actual = await answer('cuda');
    const [error, rounding] = [actual, rounded].map((reply) => distance(reply, exact));
    console.log(`"${actual.text}": off by at most ${error.toFixed(4)}, and the rounded CPU by ${rounding.toFixed(4)}`);
    expect(actual.text).toContain('Paris');
    // Any difference sends inputs to other 8-bit steps, so the GPU may stray about as far as the CPU does.
    expect(error).toBeLessThan(2 * rounding + 0.005);
  });
});
