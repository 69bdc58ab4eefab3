import Anthropic from '@anthropic-ai/sdk';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { comparable, responsesOf } from '../support/responses.js';
import { type Server, serve, user } from '../support/server/serve.js';
import { tinyModel } from '../support/tiny-model.js';

let server: Server;
beforeAll(async () => {
  server = await serve([tinyModel()]);
});
afterAll(() => server.stop());

it('a chained response reuses all that the engine computed for its parent', async () => {
  const api = responsesOf(server);
  const settings = { temperature: 0, max_output_tokens: 12 };
  const first = await api.whole({ ...settings, input: 'Hello' });
  expect(comparable(await api.streamed({ ...settings, input: 'Hello' })).output).toEqual(comparable(first).output);
  const second = await api.streamed({ ...settings, input: 'More', previous_response_id: first.id });
  // The last generated token is never computed.
  expect(second.usage.input_tokens_details.cached_tokens).toBe(first.usage.total_tokens - 1);
});

it('a message with max_tokens 0 fills the cache with the prompt that count_tokens counts', async () => {
  const { messages } = new Anthropic({ baseURL: server.url, apiKey: 'unused', maxRetries: 0 });
  const prompt = { model: 'any', system: 'Rules', messages: [user('Good morning')] };
  const { input_tokens: length } = await messages.countTokens(prompt);
  const filled = await messages.stream({ ...prompt, max_tokens: 0 }).finalMessage();
  expect(filled).toMatchObject({ content: [], stop_reason: 'max_tokens', usage: { output_tokens: 0 } });
  const { usage } = await messages.create({ ...prompt, max_tokens: 1 });
  expect(usage).toMatchObject({ input_tokens: 1, cache_read_input_tokens: length - 1 });
});
