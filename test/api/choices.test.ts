/** What the turn core does between a request and its generations. */
import { afterAll, beforeAll, beforeEach, expect, it } from 'vitest';
import { gate, type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { eventually, user } from '../support/server/serve.js';

let server: ScriptedServer;
beforeAll(async () => {
  server = await serveScripted();
});
afterAll(() => server.stop());
beforeEach(() => server.worker.clear());

it('sends a refused prompt to the worker once, however many replies it asks for', async () => {
  const refusal = await server.refusal({ messages: [user('x'.repeat(5000))], n: 32 });
  expect(refusal.code).toBe('context_length_exceeded');
  expect(server.worker.requests).toHaveLength(1);
});

it('shows in the live view how far a running prompt has been read', async () => {
  const { open, opened } = gate();
  server.worker.say({ hold: opened });
  const reply = server.chat({ messages: [user('Hi')] });
  await eventually(async () => {
    const [turn] = (await (await fetch(`${server.url}/v1/activity`)).json()).running;
    expect(turn).toMatchObject({ cached_tokens: 2, processed_tokens: turn.prompt_tokens });
  });
  open();
  await reply;
});
