import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { realModel } from '../support/real-model.js';
import { type Server, serve, user } from '../support/server/serve.js';

const model = await realModel();

describe.skipIf(!model)('SmolLM2-135M', () => {
  let server: Server;
  beforeAll(async () => {
    server = await serve([model]);
  });
  afterAll(() => server.stop());

  it('streams a sensible answer to the official SDK, and is warm on the next turn', async () => {
    const messages = [user('What is the capital of France?')];
    const settings = { temperature: 0, max_tokens: 24, stream_options: { include_usage: true } };
    const first = await server.client.chat.completions.stream({ messages, ...settings }).finalChatCompletion();
    expect(first.choices[0].message.content).toContain('Paris');
    const second = await server.chat({
      messages: [...messages, first.choices[0].message, user('And of Italy?')],
      ...settings,
    });
    expect(second.choices[0].message.content).toContain('Rome');
    expect(second.usage.prompt_tokens_details.cached_tokens).toBeGreaterThanOrEqual(first.usage.total_tokens - 1);
  });

  it('scores a prompt without generating', async () => {
    const score = async (prompt: string) => {
      const { choices } = await server.client.completions.create({ prompt, echo: true, logprobs: 0, max_tokens: 0 });
      expect(choices[0].text).toBe(prompt);
      return choices[0].logprobs.token_logprobs.at(-1);
    };
    expect(await score('One, two, three, four')).toBeGreaterThan((await score('One, two, three, soup')) + 3);
  });
});
