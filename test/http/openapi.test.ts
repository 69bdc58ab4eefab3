import { Ajv2020 } from 'ajv/dist/2020.js';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { createApp } from '../../src/http/app.js';
import { linesOf } from '../ollama/support.js';
import { hostedServers, withMcpFile } from '../support/hosted-tools.js';
import { startMcpServer } from '../support/mcp-server.mjs';
import { book, hermesCall } from '../support/responses.js';
import { type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { bookTool, eventsOf, user } from '../support/server/serve.js';

let mcp: Awaited<ReturnType<typeof startMcpServer>>;
let server: ScriptedServer;
let document: { paths: object };
const ajv = new Ajv2020({ strict: false, formats: { 'date-time': true } });
const answered = new Set<string>();

beforeAll(async () => {
  mcp = await startMcpServer();
  server = await withMcpFile({ servers: hostedServers(mcp.origin) }, (flags) => serveScripted(flags));
  const text = await (await fetch(`${server.url}/openapi.json`)).text();
  document = JSON.parse(text);
  // The document's objects are open. Closed ones also show a member that it lacks.
  const closed = (_, each) =>
    each?.type === 'object' && each.properties ? { additionalProperties: false, ...each } : each;
  ajv.addSchema(JSON.parse(text), 'open').addSchema(JSON.parse(text, closed), 'closed');
});
afterAll(() => Promise.all([server.stop(), mcp.stop()]));

const documented = () =>
  Object.entries(document.paths).flatMap(([path, methods]) =>
    Object.keys(methods).map((method) => `${method.toUpperCase()} ${path}`),
  );

function expectToFit(form: string, { $ref }, value: unknown) {
  const fits = ajv.getSchema(form + $ref);
  expect(fits(value), `${JSON.stringify(value)}\nis no ${$ref}: ${ajv.errorsText(fits.errors)}`).toBe(true);
}

/** Holds a request that succeeds, and any reply, to the document. */
async function call(route: string, { body, ids = [], query = '', status = 200 } = {}) {
  const [method, pattern] = route.split(' ');
  const operation = document.paths[pattern][method.toLowerCase()];
  const rest = [...ids];
  const path = pattern.replace(/\{\w+\}/g, () => rest.shift());
  const reply = await fetch(server.url + path + query, { method, body: body && JSON.stringify(body) });
  expect(reply.status, await reply.clone().text()).toBe(status);
  if (body && status === 200) expectToFit('open', operation.requestBody.content['application/json'].schema, body);
  const type = reply.headers.get('content-type').split(';')[0];
  const media = (operation.responses[status] ?? operation.responses[`${String(status)[0]}XX`]).content[type];
  expect(media).toBeDefined();
  if (status === 200) answered.add(route);
  if (type === 'text/plain') return reply.text();
  if (type === 'application/json') {
    const value = await reply.json();
    expectToFit('closed', media.schema, value);
    return value;
  }
  if (type === 'application/x-ndjson') {
    for (const line of await linesOf(reply)) expectToFit('closed', media.schema, line);
    return;
  }
  const events = await eventsOf(new Response((await reply.text()).replace(/^event: .*\n/gm, '')));
  expect(events.length).toBeGreaterThan(1);
  const [{ contentSchema }] = media.schema.properties.data.anyOf;
  for (const event of events) if (event !== '[DONE]') expectToFit('closed', contentSchema, event);
  return events;
}

async function bothWays(route: string, body: object, ...scripts: unknown[]) {
  server.worker.say(...scripts, ...scripts);
  await call(route, { body: { ...body, stream: true } });
  return call(route, { body });
}

const busyReply = `<think>Hm.</think>Sure.${hermesCall('book', { nights: 2 })}`;
const failing = { text: 'Half', finish: 'FAILED' };
const messages = [user('Hi')];

it("has every route of the app but the web page's, and no other", () => {
  const { routes } = createApp({ access: { allowedHosts: [], allowedOrigins: [] } });
  const served = routes
    .filter(({ method, path }) => method !== 'ALL' && !/^\/($|page\/)/.test(path))
    .map(({ method, path }) => `${method} ${path.replace(/:(\w+)(\{[^}]*\})?/g, '{$1}')}`);
  expect(documented().sort()).toEqual(served.sort());
});

it('describes chat and completions', async () => {
  const more = { stream_options: { include_usage: true }, n: 2, session_id: 'a' };
  const chat = { messages, tools: [bookTool], logprobs: true, top_logprobs: 2, ...more };
  await bothWays('POST /v1/chat/completions', chat, busyReply, 'Plain.');
  await bothWays('POST /v1/completions', { prompt: [[1, 2], 'Hi'], echo: true, logprobs: 2, ...more });
  server.worker.say(failing, failing);
  await call('POST /v1/chat/completions', { body: { messages, stream: true } });
  await call('POST /v1/chat/completions', { body: { messages }, status: 500 });
  await call('POST /v1/chat/completions', { body: {}, status: 400 });
});

it('describes Messages', async () => {
  const history = [
    user([{ type: 'text', text: 'Hi' }]),
    { role: 'assistant', content: [{ type: 'tool_use', id: 'a', name: 'book', input: {} }] },
    user([{ type: 'tool_result', tool_use_id: 'a', content: 'Done.' }]),
  ];
  const body = { messages: history, max_tokens: 99, tools: [{ name: 'book', input_schema: book.parameters }] };
  await bothWays('POST /v1/messages', body, busyReply);
  await call('POST /v1/messages/count_tokens', { body });
  server.worker.say(failing);
  await call('POST /v1/messages', { body: { ...body, stream: true } });
  await call('POST /v1/messages', { body: {}, status: 400 });
});

it('describes responses, with every kind of item', async () => {
  const create = 'POST /v1/responses';
  const include = ['message.output_text.logprobs', 'reasoning.encrypted_content', 'web_search_call.action.sources'];
  const tools = [book, { type: 'custom', name: 'patch' }];
  const { id } = await bothWays(
    create,
    { input: messages, tools, include },
    busyReply + hermesCall('patch', { input: 'x' }),
  );
  const hosted = ['web_search', 'code_interpreter', 'file_search', 'image_generation'].map((type) => ({ type }));
  const names = ['search', 'run', 'find', 'render'];
  const calls = names.map((name) => hermesCall(name, { query: 'a', code: 'a', prompt: 'a' })).join('');
  const served = await bothWays(create, { input: 'Hi', tools: hosted, include }, calls, 'Done.');
  expect(served.output).toHaveLength(5);
  for (const require_approval of ['never', 'always']) {
    const tool = { type: 'mcp', server_label: 'run-host', allowed_tools: ['echo'], require_approval };
    const scripts = [hermesCall('echo', { text: 'a' }), ...(require_approval === 'never' ? ['Done.'] : [])];
    expect((await bothWays(create, { input: 'Hi', tools: [tool] }, ...scripts)).output[1].type).toMatch(/^mcp_/);
  }
  server.worker.say(failing);
  await call(create, { body: { input: 'Hi', stream: true } });

  await call('POST /v1/responses/input_tokens', { body: { input: messages, tools } });
  await call('POST /v1/responses/compact', { body: { model: null, input: messages } });
  await call('GET /v1/responses', { status: 400 });
  // Its success is a WebSocket, which test/responses/socket.test.ts opens.
  answered.add('GET /v1/responses');
  await call('GET /v1/responses/{id}', { ids: [id] });
  await call('GET /v1/responses/{id}/input_items', { ids: [id], query: '?limit=1&order=asc' });
  await call('DELETE /v1/responses/{id}', { ids: [id] });
  await call('GET /v1/responses/{id}', { ids: [id], status: 404 });
  const [{ response }] = await call(create, { body: { input: 'Hi', background: true, stream: true } });
  await call('GET /v1/responses/{id}', { ids: [response.id], query: '?stream=true&starting_after=0' });
  await call('POST /v1/responses/{id}/cancel', { ids: [response.id] });
});

it('describes conversations and sessions', async () => {
  const { id } = await call('POST /v1/conversations', { body: { items: messages, metadata: { a: 'b' } } });
  await call('POST /v1/conversations/{id}', { ids: [id], body: { metadata: null } });
  await call('POST /v1/responses', { body: { input: 'Hi', conversation: id } });
  const { first_id: item } = await call('POST /v1/conversations/{id}/items', { ids: [id], body: { items: messages } });
  await call('GET /v1/conversations/{id}/items', { ids: [id] });
  for (const path of ['{id}/items/{item}', '{id}']) {
    for (const method of ['GET', 'DELETE']) await call(`${method} /v1/conversations/${path}`, { ids: [id, item] });
  }
  const ids = ['notes'];
  for (const model of ['org/model', 'other']) {
    await call('POST /v1/sessions/{id}/events', { ids, body: { model, input: messages } });
  }
  await call('POST /v1/sessions/{id}/events', { ids, body: {}, status: 400 });
  await call('POST /v1/sessions/{id}/reset', { ids });
  await call('DELETE /v1/sessions/{id}', { ids });
});

it("describes Ollama's API", async () => {
  for (const stream of [true, false]) {
    server.worker.say(busyReply, busyReply, failing);
    await call('POST /api/chat', { body: { messages, tools: [bookTool], logprobs: true, stream } });
    await call('POST /api/generate', { body: { prompt: 'Hi', stream } });
    await call('POST /api/generate', { body: { prompt: 'Hi', stream }, status: stream ? 200 : 500 });
  }
  for (const path of ['version', 'tags', 'ps']) await call(`GET /api/${path}`);
  await call('POST /api/show', { body: { model: 'org/model' } });
  await call('DELETE /api/delete', { body: {}, status: 400 });
});

it('describes the rest, and no route was left out here', async () => {
  for (const path of ['/v1/models', '/v1/models/{id}', '/v1/activity', '/metrics', '/openapi.json', '/health']) {
    await call(`GET ${path}`, { ids: ['org/model'] });
  }
  // These need more than a scripted worker. Their own tests hold their replies to their schemas.
  const elsewhere = /embed|rerank|props|tokenize|apply-template|infill|api\/(pull|create|copy|push|delete)/;
  await call('POST /v1/embeddings', { body: { input: 'a' }, status: 404 });
  expect(documented().filter((route) => !answered.has(route) && !elsewhere.test(route))).toEqual([]);
});
