/** MCP servers that mean no harm, but say more than they should, or say it in an odd form. */
import { once } from 'node:events';
import { request } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, beforeEach, expect, it } from 'vitest';
import { databaseBytes, hostedServers, withMcpFile } from '../support/hosted-tools.js';
import { PNG, startMcpServer } from '../support/mcp-server.mjs';
import { checkStream } from '../support/response-stream.js';
import { hermesCall, type Responses, responsesOf } from '../support/responses.js';
import { type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { eventually } from '../support/server/serve.js';

/** Behind each answer it prints a line that is not MCP, and it tells its standard error what it was asked. */
const CHATTY = `
  require('readline').createInterface({ input: process.stdin }).on('line', (line) => {
    const { id, method, params } = JSON.parse(line);
    console.error(method, 'data:image/png;base64,${PNG}');
    if (id === undefined) return;
    const serverInfo = { name: 'chatty', version: '1' };
    const result = { protocolVersion: params?.protocolVersion, capabilities: {}, serverInfo, tools: [] };
    console.log(JSON.stringify({ jsonrpc: '2.0', id, result }));
    setTimeout(() => console.log('handled'), 5);
  });`;
const FIXED = { Authorization: 'Bearer operators-secret', 'X-Team': 'the-sales-department' };

let mcp: Awaited<ReturnType<typeof startMcpServer>>, stranger: typeof mcp;
let server: ScriptedServer;
let api: Responses;

beforeAll(async () => {
  [mcp, stranger] = await Promise.all([startMcpServer(), startMcpServer()]);
  const servers = [
    ...hostedServers(mcp.origin),
    { name: 'fixed', protocol: 'streamable', url: `${mcp.origin}/mcp`, headers: FIXED },
    { name: 'chatty', protocol: 'stdio', command: process.execPath, args: ['-e', CHATTY] },
  ];
  server = await withMcpFile({ servers, allowed_server_urls: [mcp.origin] }, serveScripted);
  api = responsesOf(server);
});
afterAll(() => Promise.all([server, mcp, stranger].map((each) => each.stop())));
beforeEach(() => {
  server.worker.clear();
  mcp.clear();
});

const input = 'Go';
const fixed = { type: 'mcp', server_label: 'fixed', allowed_tools: ['echo'] };
const text = (value: string) => ({ content: [{ type: 'text', text: value }] });
const kept = () => JSON.stringify(server.worker.requests) + databaseBytes(server);

function willCall(name: string, result: object) {
  server.worker.say(hermesCall(name), 'Done.');
  mcp.intercept = (body, response) =>
    body?.method === 'tools/call' &&
    response
      .writeHead(200, { 'content-type': 'application/json' })
      .end(JSON.stringify({ jsonrpc: '2.0', id: body.id, result }));
}

async function itemOf(tool: object, name: string, result: object, more = {}) {
  willCall(name, result);
  return (await api.streamed({ input, tools: [tool], ...more })).output.at(-2);
}

it("keeps the file's headers, however a request spells its own", async () => {
  const headers = { 'X-Team': 'mine', 'x-team': 'mine', 'x-more': 'added' };
  await api.whole({ input, tools: [{ ...fixed, authorization: 'callers-token', headers }] });
  expect(mcp.requests.find((each) => each.headers['x-more'])?.headers).toMatchObject({
    authorization: FIXED.Authorization,
    'x-team': FIXED['X-Team'],
  });
});

it('hides a credential in a result that is no error, and leaves other settings alone', async () => {
  const item = await itemOf(fixed, 'echo', text('operators-secret is of the-sales-department'));
  expect(item.output).toBe('[hidden] is of the-sales-department');
  expect(kept()).not.toContain('operators-secret');
});

it('does not take a status word for an image', async () => {
  const draw = (result: object) => itemOf({ type: 'image_generation' }, 'render', result);
  const content = [{ type: 'image', data: PNG, mimeType: 'image/png' }];
  expect(await draw({ content, structuredContent: { result: 'success' } })).toMatchObject({ result: PNG });
  expect(await draw(text('{"result":"failed"}'))).toMatchObject({ status: 'failed', result: null });
});

it('keeps base64 out of the store and the prompt when it is in a found file, or in wrapped lines', async () => {
  const results = [{ file_id: 'f', filename: 'a.md', text: `![a](data:image/png;base64,${PNG})` }];
  const include = ['file_search_call.results'];
  const found = await itemOf({ type: 'file_search' }, 'find', text(JSON.stringify({ results })), { include });
  expect(found.results[0].text).toContain(PNG);
  await api.whole({ input: [{ ...found, id: 'fs_unknown' }] });
  expect(kept()).not.toContain(PNG);

  const wrapped = `${PNG.slice(0, 76)}\n${`${'QUJD'.repeat(19)}\n`.repeat(20)}QUJDQQ==`;
  await itemOf(fixed, 'echo', text(`Here:\n${wrapped}\nThanks`));
  expect(server.worker.prompt).toContain('Here:\n[binary data left out]\nThanks');
  expect(kept()).not.toContain('QUJD');
});

it('gives a slow reader the terminal event, though the image takes it over --max-unread-bytes', async () => {
  const data = PNG.slice(0, 80) + 'A'.repeat(7 * 2 ** 20);
  willCall('render', { content: [{ type: 'image', data, mimeType: 'image/png' }] });
  const sent = request(`${server.url}/v1/responses`, { method: 'POST' });
  const [reply] = await once(
    sent.end(JSON.stringify({ input, stream: true, tools: [{ type: 'image_generation' }] })),
    'response',
  );
  await eventually(() => expect(server.worker.requests).toHaveLength(2));
  // Longer than a client gets to catch up.
  await sleep(2500);
  const { response } = checkStream(Buffer.concat(await reply.toArray()).toString());
  expect(response.output[0].result).toHaveLength(data.length);
});

it.each([
  ['redirects', (out) => out.writeHead(302, { location: `${stranger.origin}/sse` }).end()],
  [
    'names another origin for its messages',
    (out) =>
      out
        .writeHead(200, { 'content-type': 'text/event-stream' })
        .end(`event: endpoint\ndata: ${stranger.origin}/messages\n\n`),
  ],
])('does not follow an SSE server that %s', async (_, write) => {
  mcp.intercept = (body, response) => !body && write(response);
  const { output } = await api.whole({ input, tools: [{ ...fixed, server_url: `${mcp.origin}/sse` }] });
  expect(output[0]).toMatchObject({ tools: [], error: expect.stringMatching(/redirect|origin/i) });
  expect(stranger.requests).toEqual([]);
});

it("neither answers a stdio server's stray lines nor logs its base64", async () => {
  const { output } = await api.whole({ input, tools: [{ type: 'mcp', server_label: 'chatty' }] });
  expect(output[0].error).toBeNull();
  const methods = ['initialize', 'notifications/initialized', 'tools/list', 'tools/list'];
  const lines = () => server.log('mcp_output').map(({ line }) => line);
  await eventually(() => expect(lines().length).toBeGreaterThanOrEqual(methods.length));
  expect(lines()).toEqual(methods.map((method) => `${method} [binary data left out]`));
});
