import { request } from 'node:http';
import { join } from 'node:path';
import { afterAll, beforeAll, beforeEach, describe, expect, it } from 'vitest';
import { checkStream } from '../support/response-stream.js';
import { book, hermesCall } from '../support/responses.js';
import { gate, type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { scratchFolder, user } from '../support/server/serve.js';

const folder = scratchFolder();
const socketPath = join(folder.path, 'http.sock');
let server: ScriptedServer;
beforeAll(async () => {
  server = await serveScripted(['--uds', socketPath]);
});
afterAll(() => server.stop().finally(folder.remove));
beforeEach(() => server.worker.clear());

/** `onText` sees the reply grow. */
function call(path: string, body?: unknown, onText = (_: string) => {}) {
  return new Promise<{ status: number; text: string }>((resolve, reject) => {
    const outgoing = request({ socketPath, path, method: body === undefined ? 'GET' : 'POST' }, async (reply) => {
      let text = '';
      for await (const chunk of reply.setEncoding('utf8')) {
        text += chunk;
        onText(text);
      }
      resolve({ status: reply.statusCode, text });
    });
    outgoing.on('error', reject).end(typeof body === 'string' ? body : JSON.stringify(body));
  });
}

async function turn(id: string, body: object, onText?: (text: string) => void) {
  const { text } = await call(`/v1/sessions/${id}/events`, { model: 'org/model', ...body }, onText);
  return checkStream(text, { endsInDone: false });
}

describe('session events over a Unix socket', () => {
  it('stream while the turn runs, store nothing, and resume by their label', async () => {
    const { opened: hold, open } = gate();
    server.worker.say({ text: `<think>Hm</think>${hermesCall('book')}`, hold });
    const first = {
      content: [user('Hi')],
      input: [],
      tools: [book],
      instructions: 'Rules',
      connection_params: { a: 1 },
      store: true,
    };
    const { response } = await turn('label', first, (text) => text.includes('arguments.delta') && open());
    expect(response).toMatchObject({
      status: 'completed',
      store: false,
      output: [{ type: 'reasoning' }, { name: 'book' }],
    });
    expect((await call(`/v1/responses/${response.id}`)).status).toBe(404);
    const result = { type: 'function_call_output', call_id: response.output[1].call_id, output: 'Done' };
    await turn('label', { ...first, input: [user('Hi'), ...response.output, result] });
    expect(server.worker.addedBy()).toBe('<|im_end|>\n<|im_start|>tool book\nDone<|im_end|>\n<|im_start|>assistant\n');
  });

  it('join the conversation that they name', async () => {
    const { id } = JSON.parse((await call('/v1/conversations', { items: [user('Earlier')] })).text);
    await turn(id, { input: [user('Hi')] });
    const { data } = JSON.parse((await call(`/v1/conversations/${id}/items?order=asc`)).text);
    expect(data.map((item) => item.content[0].text)).toEqual(['Earlier', 'Hi', 'ok']);
  });

  it.each([
    { input: [] },
    { model: 7, input: [] },
    { model: 'm' },
    { model: 'm', input: 'Hi' },
    { model: 'm', content: 'Hi' },
    '{',
  ])('answer %j with a plain 400', async (body) => {
    const { status, text } = await call('/v1/sessions/label/events', body);
    expect([status, JSON.parse(text)]).toEqual([400, { error: 'invalid_request', detail: expect.any(String) }]);
  });

  it.each([
    [{ input: [{ type: 'smell' }] }, 'invalid_value', 'invalid_request_error'],
    [{ input: [user('Hi')], model: 'other' }, 'model_not_found', 'invalid_request_error'],
    [{ input: [user('x'.repeat(5000))] }, 'context_length_exceeded', 'invalid_request_error'],
    [{ input: [user('Hi')] }, 'server_error', 'server_error'],
  ])('tell of a later failure inside the stream (%#)', async (body, code, type) => {
    server.worker.say({ finish: 'FAILED' });
    const { events, response } = await turn('label', body);
    expect(response.error.code).toBe(code);
    expect(events.at(-1).error).toEqual({ type, message: response.error.message });
  });
});
