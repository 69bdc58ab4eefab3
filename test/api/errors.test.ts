import { once } from 'node:events';
import { request } from 'node:http';
import { afterAll, beforeAll, beforeEach, describe, expect, it } from 'vitest';
import { Refusal_Kind } from '../../proto/generated/worker.js';
import { type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { bookTool, eventsOf, eventually, user } from '../support/server/serve.js';

let server: ScriptedServer;
beforeAll(async () => {
  const limits = '--max-body-bytes 64KiB --max-messages 5 --max-tools 2 --max-waiting 3 --max-unread-bytes 64KiB';
  server = await serveScripted(limits.split(' '));
});
afterAll(() => server.stop());
beforeEach(() => server.worker.clear());

const messages = [user('Hi')];
const image = { type: 'image_url', image_url: { url: 'data:image/png;base64,AAAA' } };
const forced = { type: 'function', function: { name: 'fly' } };

describe('a bad request gets a plain error, even if it asks for a stream', () => {
  it.each([
    [{ messages: undefined }, 'invalid_value', 'messages'],
    [{ messages: [] }, 'invalid_value', 'messages'],
    [{ messages: [{ role: 'robot' }] }, 'invalid_value', 'messages[0].role'],
    [{ messages: [user(4)] }, 'invalid_value', 'messages[0].content'],
    [{ messages: [user([{ type: 'text', text: 4 }])] }, 'invalid_value', 'messages[0].content[0].text'],
    [{ messages: [user([{ type: 'smell' }])] }, 'invalid_value', 'messages[0].content[0].type'],
    [{ temperature: 'hot' }, 'invalid_value', 'temperature'],
    [{ top_p: 1.5 }, 'invalid_value', 'top_p'],
    [{ seed: 1.5 }, 'invalid_value', 'seed'],
    [{ max_tokens: 0 }, 'invalid_value', 'max_tokens'],
    [{ logit_bias: { word: 1 } }, 'invalid_value', 'logit_bias.word'],
    [{ top_logprobs: 2 }, 'invalid_value', 'top_logprobs'],
    [{ tools: [{ type: 'function' }] }, 'invalid_value', 'tools[0].function'],
    [{ tool_choice: 'required' }, 'invalid_value', 'tool_choice'],
    [{ tools: [bookTool], tool_choice: forced }, 'invalid_value', 'tool_choice'],
    [{ response_format: { type: 'yaml' } }, 'invalid_value', 'response_format.type'],
    [{ tools: [{ type: 'web_search' }] }, 'unsupported_parameter', 'tools[0].type'],
    [{ functions: [{ name: 'f' }] }, 'unsupported_parameter', 'functions'],
    [{ modalities: ['audio'] }, 'unsupported_parameter', 'modalities'],
    [{ session_id: '' }, 'invalid_session_id', 'session_id'],
    [{ session_id: 'a b' }, 'invalid_session_id', 'session_id'],
    [{ session_id: 'é' }, 'invalid_session_id', 'session_id'],
    [{ session_id: 'a'.repeat(129) }, 'invalid_session_id', 'session_id'],
    [{ messages: [user([{ type: 'text', text: 'Is ' }, image])] }, 'invalid_image', 'messages[0].content[1]'],
    [{ messages: Array(6).fill(user('')) }, 'limit_exceeded', 'messages'],
    [{ tools: Array(3).fill(bookTool) }, 'limit_exceeded', 'tools'],
    [{ n: 4 }, 'limit_exceeded', 'n'],
  ])('%j', async (fields, code, param) => {
    const error = await server.refusal({ messages, stream: true, ...fields });
    expect(error).toEqual({ status: 400, type: 'invalid_request_error', code, param, message: expect.any(String) });
    expect(server.worker.requests).toEqual([]);
  });

  it.each(['', '{"messages":', '[]', 'null'])('the body %j', async (body) => {
    expect(await server.refusal(body)).toMatchObject({ status: 400, code: 'invalid_value' });
  });

  it.each([
    [{ prompt: [] }, 'invalid_value'],
    [{ prompt: [-1] }, 'invalid_value'],
    [{ prompt: [1.5] }, 'invalid_value'],
    [{ prompt: 'a', suffix: 'b' }, 'unsupported_parameter'],
    [{ prompt: 'a', best_of: 2 }, 'unsupported_parameter'],
  ])('the completion %j', async (body, code) => {
    expect(await server.refusal(body, {}, '/v1/completions')).toMatchObject({ status: 400, code });
  });

  it("another model's name, or an unknown route", async () => {
    const error = await server.refusal({ messages, model: 'gpt' });
    expect(error).toMatchObject({ status: 404, code: 'model_not_found', type: 'invalid_request_error' });
    expect(error.message).toContain('org/model');
    expect(await server.refusal({}, {}, '/v1/nothing')).toMatchObject({ status: 404, code: 'not_found' });
  });

  it('a schema that cannot be enforced, but only where it is needed', async () => {
    const parameters = { type: 'object', properties: { a: { $ref: '#/$defs/missing' } } };
    const tools = [{ type: 'function', function: { name: 'odd', parameters } }];
    expect((await server.chat({ messages, tools })).choices[0].message.content).toBe('ok');
    tools[0].function.strict = true;
    const error = await server.refusal({ messages, tools });
    expect(error).toMatchObject({ status: 400, message: expect.stringMatching(/odd.*\$ref|\$ref.*odd/) });
  });

  it.each([
    ['CONTEXT_EXCEEDED', 400, 'context_length_exceeded'],
    ['INVALID_LOGIT_BIAS', 400, 'invalid_value'],
    ['INVALID_GRAMMAR', 400, 'invalid_value'],
    ['QUEUE_FULL', 429, 'queue_full'],
  ])("the worker's refusal %s", async (kind, status, code) => {
    server.worker.say({ refusal: { kind: Refusal_Kind[kind], message: 'Its words.' } });
    expect(await server.refusal({ messages, stream: true })).toMatchObject({ status, code, message: 'Its words.' });
  });

  it('one refused choice, which cancels the others', async () => {
    server.worker.say({ hold: true }, { refusal: { kind: Refusal_Kind.QUEUE_FULL } });
    expect(await server.refusal({ messages, n: 2, stream: true })).toMatchObject({ status: 429 });
    expect(server.worker.journal.slice(2)).toEqual(['cancel', 'closing']);
  });
});

describe('limits', () => {
  it('refuse a large body, declared or not', async () => {
    const body = JSON.stringify({ messages: [user('a'.repeat(70_000))] });
    for (const init of [{}, { body: new Blob([body]).stream(), duplex: 'half' }]) {
      const error = await server.refusal(body, init);
      expect(error).toMatchObject({ status: 413, message: expect.stringContaining('65536 bytes (--max-body-bytes)') });
    }
  });

  it('refuse deep nesting, but not brackets inside text', async () => {
    const nested = (depth: number) => `{"messages":[{"role":"user"}],"x":${'['.repeat(depth)}${']'.repeat(depth)}}`;
    expect((await server.post('/v1/chat/completions', nested(127))).status).toBe(200);
    expect((await server.refusal(nested(128))).message).toContain('128 levels');
    await server.chat({ messages: [user(`\\"${'['.repeat(500)}`)] });
  });

  it('refuse more waiting requests, with Retry-After', async () => {
    server.worker.say({ hold: true });
    const holder = await server.chat({ messages, session_id: 'busy', stream: true });
    const waiters = Array.from({ length: 4 }, () =>
      server.post('/v1/chat/completions', { messages, session_id: 'busy' }),
    );
    const refused = await Promise.race(waiters);
    expect([refused.status, refused.headers.get('retry-after')]).toEqual([429, '1']);
    holder.controller.abort();
    expect((await Promise.all(waiters)).map(({ status }) => status).sort()).toEqual([200, 200, 200, 429]);
  });

  it('cancel a request whose client does not read', async () => {
    server.worker.say({ text: 'a'.repeat(150_000), bundle: 500, hold: true });
    const sent = request(`${server.url}/v1/chat/completions`, { method: 'POST' });
    sent.on('error', () => {}).end(JSON.stringify({ messages, stream: true, logprobs: true, top_logprobs: 2 }));
    const [response] = await once(sent, 'response');
    await eventually(() => expect(server.worker.journal).toEqual(['generate', 'cancel', 'closing']));
    await eventually(() => expect(server.log('client_not_reading')).toHaveLength(1));
    response.destroy();
  });
});

describe('a generation that fails', () => {
  it('is a 500', async () => {
    server.worker.say({ text: 'Half', finish: 'FAILED' });
    const error = await server.refusal({ messages });
    expect(error).toMatchObject({ status: 500, type: 'server_error', message: expect.stringContaining('script says') });
  });

  it('ends a stream with one error event and [DONE]', async () => {
    server.worker.say({ text: 'Hal', finish: 'FAILED' });
    const events = await eventsOf(await server.post('/v1/chat/completions', { messages, stream: true }));
    expect(events.slice(1)).toMatchObject([
      { choices: [{ delta: { content: 'Hal' } }] },
      { error: { type: 'server_error', code: 'generation_failed' } },
      '[DONE]',
    ]);
  });
});
