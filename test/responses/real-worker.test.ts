import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import Anthropic from '@anthropic-ai/sdk';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { WorkerLink } from '../../src/supervisor/link.js';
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

it('responses that are not continued take no pin', async () => {
  const { sessions } = await server.workerStats();
  const create = (more = {}) => server.client.responses.create({ input: 'Once', max_output_tokens: 1, ...more });
  const { id } = await create();
  expect((await server.workerStats()).sessions).toBe(sessions);
  await create({ previous_response_id: id });
  expect((await server.workerStats()).sessions).toBe(sessions + 1);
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

it('counts the input that a response gets, and a warm-up computes it', async () => {
  const { responses } = server.client;
  const prompt = { instructions: 'Warm rules', input: 'Good evening' };
  const { input_tokens: length } = await responses.inputTokens.count(prompt);
  const warmed = await responses.create({ ...prompt, generate: false });
  expect(warmed).toMatchObject({ status: 'completed', output: [], usage: { input_tokens: length, output_tokens: 0 } });
  const { usage } = await responses.create({
    previous_response_id: warmed.id,
    instructions: 'Warm rules',
    max_output_tokens: 1,
  });
  expect(usage).toMatchObject({ input_tokens: length, input_tokens_details: { cached_tokens: length - 1 } });
});

it('stops counting at a limit', async () => {
  const link = await WorkerLink.connect(join(server.temporary, readdirSync(server.temporary)[0], 'worker.sock'));
  const prompt = { segments: [{ content: { $case: 'literalText', value: 'a b '.repeat(10_000) } }], addBos: false };
  const [all, some] = await Promise.all([link.countTokens(prompt), link.countTokens({ ...prompt, countLimit: 100 })]);
  link.close();
  expect(some).toBeGreaterThan(100);
  expect(some).toBeLessThan(all / 2);
});
