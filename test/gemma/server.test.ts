import { expect, it, onTestFinished } from 'vitest';
import { scratchFolders } from '../checkpoint/scratch.js';
import { dataUrl, imagePart, noisy, png, textPart } from '../images/pictures.js';
import { serve, user } from '../support/server/serve.js';
import { tinyGemmaGgufs, tinyGemmas } from '../support/tiny-gemma/index.js';
import { gemmaId } from '../support/tiny-gemma/tokenizer.js';

const scratch = scratchFolders();

it('a server gives the same reply to an image after a restart, never samples a suppressed token, and refuses audio', async () => {
  const model = scratch(
    tinyGemmaGgufs(tinyGemmas['Gemma 4 with experts'], { 'tokenizer.ggml.suppress_tokens': [gemmaId('x')] }),
  );
  const args = [
    model,
    '--device',
    'cpu',
    '--threads',
    '1',
    '--state-dir',
    scratch(),
    '--kv-disk',
    '64MiB',
    '--kv-memory',
    '64MiB',
  ];
  const messages = [user([imagePart(dataUrl(await png(noisy(90, 70)))), textPart('What is it?')])];
  const request = { messages, max_tokens: 6, temperature: 1, seed: 3, logprobs: true, top_logprobs: 5 };
  let server = await serve(args);
  onTestFinished(() => server.stop());
  const cold = await server.chat(request);
  await server.stop();
  server = await serve(args);
  const restored = await server.chat(request);
  expect(restored.timings.cached_tokens).toBe(cold.usage.prompt_tokens - 1);
  expect([cold.choices[0].logprobs.content.length, restored.choices]).toEqual([6, cold.choices]);

  for (const temperature of [0, 1]) {
    const logit_bias = { [gemmaId('x')]: 100, [gemmaId('y')]: 50 };
    const { choices } = await server.chat({ messages: [user('Hi')], max_tokens: 3, temperature, logit_bias });
    expect(choices[0].message.content).toBe('yyy');
  }
  const audio = { type: 'input_audio', input_audio: { data: 'AAAA', format: 'wav' } };
  await expect(server.chat({ messages: [user([audio])] })).rejects.toThrow(/400.*input_audio/);
});
