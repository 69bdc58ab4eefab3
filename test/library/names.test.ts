/** The names and the facts of `serve MODEL`. */
import Anthropic from '@anthropic-ai/sdk';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { workerPid } from '../operations/support.js';
import { type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { eventually, user } from '../support/server/serve.js';

let server: ScriptedServer;
beforeAll(async () => {
  server = await serveScripted(['--model-id', 'gpt-4o', '--model-id', 'a,b']);
});
afterAll(() => server.stop());

it.each(['org/model', 'ORG/Model', 'model', 'model:latest', 'gpt-4o', 'a,b'])('answers to %s', async (model) => {
  expect(await server.chat({ model, messages: [user('Hi')] })).toMatchObject({ model: 'org/model' });
  expect(await server.client.completions.create({ model, prompt: 'Hi' })).toMatchObject({ model: 'org/model' });
  expect(await server.client.responses.create({ model, input: 'Hi' })).toMatchObject({ model: 'org/model' });
});

it("does not answer to another owner's model", async () => {
  expect(await server.refusal({ model: 'other/model', messages: [user('Hi')] })).toMatchObject({
    status: 404,
    message: 'The model "other/model" does not exist. This server serves "org/model", "gpt-4o", "a,b".',
  });
});

it("lists every alias, with the members that Anthropic's types require", async () => {
  const { models } = new Anthropic({ baseURL: server.url, apiKey: 'unused' });
  const page = await models.list();
  expect(page).toMatchObject({ has_more: false, first_id: 'org/model', last_id: 'a,b' });
  expect(page.data.map(({ id }) => id)).toEqual(['org/model', 'gpt-4o', 'a,b']);
  expect(await models.retrieve('gpt-4o')).toMatchObject({
    ...{
      id: 'gpt-4o',
      type: 'model',
      display_name: 'gpt-4o',
      lifecycle: 'active',
      max_input_tokens: 4096,
      max_tokens: 4096,
    },
    ...{ capabilities: null, line: null, deprecated_at: null, retires_at: null },
    created_at: expect.stringMatching(/^\d{4}-\d\d-\d\dT.*Z$/),
  });
});

it("takes a restarted worker's context", async () => {
  server.worker.facts.maxContext = 1024;
  process.kill(await workerPid(server), 'SIGKILL');
  await eventually(() => expect(server.log('worker_restarted')).toHaveLength(1));
  expect((await server.client.models.list()).data[0].max_model_len).toBe(1024);
  expect((await (await fetch(`${server.url}/v1/activity`)).json()).max_context).toBe(1024);
  const refusal = await server.refusal({ max_tokens: 1, messages: [user('x'.repeat(5000))] }, {}, '/v1/messages');
  expect(refusal.message).toMatch(/> 1023 maximum$/);
});
