import { afterAll, beforeAll, beforeEach, describe, expect, it } from 'vitest';
import { Refusal_Kind } from '../../proto/generated/worker.js';
import { databaseBytes, withMcpFile } from '../support/hosted-tools.js';
import { PNG, program, startMcpServer } from '../support/mcp-server.mjs';
import { book, hermesCall, type Responses, responsesOf, typesOf } from '../support/responses.js';
import { gate, type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { eventually, user } from '../support/server/serve.js';

type Mcp = Awaited<ReturnType<typeof startMcpServer>>;
/** `stranger` is a server of the test's own that the configuration does not allow. `mortal` gets stopped. */
let mcp: Mcp, stranger: Mcp, mortal: Mcp;
let server: ScriptedServer;
let api: Responses;

beforeAll(async () => {
  [mcp, stranger, mortal] = await Promise.all([startMcpServer(), startMcpServer(), startMcpServer()]);
  const config = `
call_timeout: 3
allowed_server_urls: [${mcp.origin}]
pool: { max_connections: 4 }
servers:
  - { name: piped, protocol: stdio, command: ${process.execPath}, args: [${program}], envs: { ECHO_PREFIX: Piped, SHOWS_INPUT: 1 } }
  - { name: old, protocol: sse, url: ${mcp.origin}/sse }
  - { name: mortal, protocol: streamable, url: ${mortal.origin}/mcp, builtin_type: web_search, builtin_tool_name: search }
  - name: web
    protocol: streamable
    url: ${mcp.origin}/mcp
    token: operators-secret
    builtin_type: image_generation
    builtin_tool_name: render
    tools:
      find: { arg_mapping: { overrides: { team: 9007199254740993 } } }
      render:
        alias: draw
        response_format: passthrough
        arg_mapping: { renames: { idea: prompt }, defaults: { steps: 20, size: tiny }, overrides: { quality: safe } }
`;
  server = await withMcpFile(config, (flags) => serveScripted([...flags, '--max-body-bytes', '1MiB']));
  api = responsesOf(server);
});
afterAll(() => Promise.all([server, mcp, stranger, mortal].map((each) => each.stop())));
beforeEach(() => {
  server.worker.clear();
  mcp.clear();
});

const input = 'Go';
const labelled = (server_label: string, more = {}) => ({ type: 'mcp', server_label, allowed_tools: ['echo'], ...more });
const web = labelled('web');
const echo = (text: string) => hermesCall('echo', { text });
const framed = (...results: string[]) =>
  `<|im_end|>\n${results.map((result) => `<|im_start|>tool echo\n${result}<|im_end|>\n`).join('')}<|im_start|>assistant\n`;

/** The item of one call, after which the turn must have gone on. */
async function callItem(tool: object, script: string) {
  server.worker.say(script, 'Done.');
  const { response } = await api.events({ input, tools: [tool] });
  expect(response).toMatchObject({ status: 'completed' });
  expect(response.output.at(-1).content[0].text).toBe('Done.');
  return response.output.at(-2);
}

describe('an MCP tool', () => {
  it.each([
    ['stdio', () => labelled('piped'), 'Piped: hi'],
    ['SSE', () => labelled('old'), 'Echo: hi'],
    ['streamable HTTP', () => web, 'Echo: hi'],
    ["a request's URL", () => labelled('own', { server_url: `${mcp.origin}/mcp` }), 'Echo: hi'],
    ["a request's SSE URL", () => labelled('own', { server_url: `${mcp.origin}/sse` }), 'Echo: hi'],
  ])('is listed and run over %s', async (_, tool, output) => {
    const response = await api.both({ input, tools: [tool()] }, echo('hi'), 'Done.');
    const { server_label } = tool();
    expect(response.output).toMatchObject([
      {
        type: 'mcp_list_tools',
        server_label,
        error: null,
        tools: [{ name: 'echo', input_schema: { required: ['text'] } }],
      },
      {
        type: 'mcp_call',
        server_label,
        name: 'echo',
        arguments: '{"text":"hi"}',
        output,
        error: null,
        status: 'completed',
      },
      { type: 'message' },
    ]);
    expect(server.worker.addedBy(1)).toBe(framed(output));
  });

  it('gets long numbers with all their digits', async () => {
    const values = '{"text":"a","id":1234567890123456789,"in":[{"x":-0.12345678901234567891}],"n":2}';
    const call = (name: string) => `<tool_call>{"name":"${name}","arguments":${values}}</tool_call>`;
    const sent = () => mcp.requests.findLast((each) => each.sent.includes('tools/call')).sent;
    for (const label of ['web', 'old']) {
      mcp.clear();
      await callItem(labelled(label), call('echo'));
      expect(sent()).toContain(values);
    }
    await callItem(labelled('piped'), call('echo'));
    await eventually(() => expect(server.log('mcp_output').at(-1).line).toContain(values));
    await callItem({ ...web, allowed_tools: ['find'] }, call('find'));
    expect(sent()).toContain('"team":9007199254740993');
    server.worker.say(call('draw'));
    await server.post('/v1/responses', '{"input":"Go","tools":[{"type":"image_generation","seed":9007199254740995}]}');
    expect(sent()).toContain('"seed":9007199254740995');
  });

  it.each([301, 302, 307, 308])('is reached through a %i within its origin', async (status) => {
    mcp.intercept = (_, out, path) =>
      path === '/moved' ? out.writeHead(status, { location: '/mcp' }).end() : undefined;
    const item = await callItem(labelled('own', { server_url: `${mcp.origin}/moved` }), echo('a'));
    expect(item).toMatchObject({ status: 'completed', output: 'Echo: a' });
    expect(mcp.calls).toHaveLength(1);
  });

  it('is listed once in a chain, and its results come back as they were', async () => {
    server.worker.say(echo('a') + echo('b'), echo('c'), 'Done.');
    const first = await api.whole({ input, tools: [web] });
    expect([1, 2].map((pass) => server.worker.addedBy(pass))).toEqual([
      framed('Echo: a', 'Echo: b'),
      framed('Echo: c'),
    ]);
    expect(typesOf(await api.whole({ input: 'More', tools: [web], previous_response_id: first.id }))).toEqual([
      'message',
    ]);
    expect(server.worker.addedBy()).not.toContain('Echo');
    const chained = server.worker.prompt;
    await api.whole({
      input: [user(input), ...first.output.map(({ output, ...item }) => item), user('More')],
      tools: [web],
    });
    expect(server.worker.prompt).toBe(chained);
  });

  it("yields its name to a client's function, whose call ends the response", async () => {
    const tools = [labelled('web', { allowed_tools: { read_only: true } }), { ...book, name: 'echo' }];
    const response = await api.both({ input, tools }, echo('mine') + hermesCall('mcp_web_echo', { text: 'yours' }));
    expect(response.output).toMatchObject([
      { tools: [{ name: 'echo' }] },
      { type: 'function_call' },
      { name: 'echo', output: 'Echo: yours' },
    ]);
  });

  it("gets the file's alias and mapping, and keeps its base64 out of the prompt and the store", async () => {
    const tool = { type: 'image_generation', size: 'big', quality: 'high' };
    const item = await callItem(tool, hermesCall('draw', { idea: 'A cat' }));
    expect(mcp.calls).toEqual([
      { name: 'render', values: { prompt: 'A cat', steps: 20, size: 'big', quality: 'safe' } },
    ]);
    expect(item).toMatchObject({ type: 'mcp_call', name: 'render', output: expect.stringContaining(PNG) });
    expect((await callItem({ ...web, allowed_tools: ['snap'] }, hermesCall('snap'))).output).toContain(PNG);
    expect(JSON.stringify(server.worker.requests) + databaseBytes(server)).not.toContain(PNG.slice(0, 40));
  });

  it('keeps an approval good while its tool is not listed', async () => {
    const tools = [labelled('web', { require_approval: 'always' })];
    server.worker.say(echo('late'));
    const { id, output } = await api.whole({ input, tools });
    const approval = { type: 'mcp_approval_response', approval_request_id: output[1].id, approve: true };
    const callWith = async (tools: object[]) =>
      (await api.whole({ input: [approval], previous_response_id: id, tools })).output[0];
    const without = [labelled('web', { allowed_tools: ['find'] })];
    expect(await callWith(without)).toMatchObject({ status: 'failed' });
    for (const each of [tools, tools, without]) expect(await callWith(each)).toMatchObject({ output: 'Echo: late' });
    expect(mcp.calls).toHaveLength(1);
  });

  it('waits for approval, and then runs once or is declined', async () => {
    const tools = [labelled('web', { require_approval: { always: { tool_names: ['echo'] } } })];
    const asked = await api.both({ input, tools }, echo('a') + echo('b'));
    expect(typesOf(asked)).toEqual(['mcp_list_tools', 'mcp_approval_request', 'mcp_approval_request']);
    const [, a, b] = asked.output;
    const answers = [
      { type: 'mcp_approval_response', approval_request_id: a.id, approve: false, reason: 'Not a.' },
      { type: 'mcp_approval_response', approval_request_id: b.id, approve: true },
    ];
    const next = { input: answers, previous_response_id: asked.id };
    expect(await api.refusal(next)).toMatchObject({ status: 400, param: 'tools' });
    expect(await api.refusal({ ...next, tools, instructions: 'x'.repeat(5000) })).toMatchObject({
      code: 'context_length_exceeded',
    });
    expect(mcp.calls).toEqual([]);

    const ran = await api.streamed({ ...next, tools });
    expect(ran.output).toMatchObject([
      { type: 'mcp_call', approval_request_id: b.id, output: 'Echo: b' },
      { type: 'message' },
    ]);
    expect(server.worker.addedBy()).toBe(framed('The user declined this call. Not a.', 'Echo: b'));
    await api.whole({ input: answers.slice(1), previous_response_id: ran.id, tools });
    expect(mcp.calls).toEqual([{ name: 'echo', values: { text: 'b' } }]);
  });

  it.each([true, false])('runs once for one approval though the worker fails behind it (store: %s)', async (store) => {
    const tools = [labelled('web', { require_approval: 'always' })];
    server.worker.say(echo('once'), { refusal: { kind: Refusal_Kind.QUEUE_FULL } });
    const { output } = await api.whole({ input, tools, store });
    const approval = { type: 'mcp_approval_response', approval_request_id: output[1].id, approve: true };
    const next = { input: [user(input), ...output, approval], tools, store };
    const call = { type: 'mcp_call', status: 'completed', output: 'Echo: once' };
    expect(await api.whole(next, { maxRetries: 2 })).toMatchObject({ status: 'failed', output: [call] });
    expect(await api.streamed(next)).toMatchObject({ status: 'completed', output: [call, { type: 'message' }] });
    expect(server.worker.prompt).toContain('Echo: once');
    expect(mcp.calls).toHaveLength(1);
  });

  it('is held to max_tool_calls and to one budget of tokens', async () => {
    const response = await api.both({ input, tools: [web, book], max_tool_calls: 1 }, echo('a') + echo('b'), 'Done.');
    expect(typesOf(response)).toEqual(['mcp_list_tools', 'mcp_call', 'message']);
    expect(server.worker.prompt.match(/Runs echo|Books|"[ab]"/g)).toEqual(['Books', '"a"']);

    server.worker.say(...Array(11).fill(echo('a')));
    const endless = await api.whole({ input, tools: [web], max_tool_calls: 50 });
    expect(endless).toMatchObject({ status: 'failed', error: { code: 'max_tool_calls_exceeded' } });
    expect(endless.output).toHaveLength(11);

    const pass = echo('a').length + 1;
    const spent = await api.both({ input, tools: [web], max_output_tokens: 2 * pass }, echo('a'), echo('b'));
    expect(spent).toMatchObject({ status: 'incomplete', usage: { output_tokens: 2 * pass } });
    expect(server.worker.last.maxTokens).toBe(pass);
  });

  it('ends the response as incomplete if its arguments leave no room', async () => {
    const response = await api.both({ input, tools: [web] }, echo('x'.repeat(4000)));
    expect(response).toMatchObject({ status: 'incomplete', output: [{}, { status: 'completed' }] });
  });

  it.each(['disabled', 'auto'])(
    'has a result over the context cut, and goes on (truncation: %s)',
    async (truncation) => {
      const output = 'long '.repeat(20_000);
      mcp.intercept = (body, out) => {
        if (body?.method !== 'tools/call') return undefined;
        const reply = { jsonrpc: '2.0', id: body.id, result: { content: [{ type: 'text', text: output }] } };
        return out.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify(reply));
      };
      const cut = /(long ){300,}[long]*\n\[The rest of this result was left out/;
      server.worker.say(echo('a'), 'Done.');
      const first = await api.whole({ input, tools: [web], truncation });
      expect(first).toMatchObject({ status: 'completed', output: [{}, { output }, { type: 'message' }] });
      expect(server.worker.addedBy()).toMatch(cut);
      await api.whole({ input: 'More', tools: [web], truncation, previous_response_id: first.id });
      expect(server.worker.addedBy()).not.toContain('long');
      // As a client sends a call that the server has no record of.
      await api.whole({ input: [user(input), { ...first.output[1], id: undefined }], truncation });
      expect(server.worker.prompt).toMatch(cut);
    },
  );
});

describe('a bad MCP server fails its call, and the turn goes on', () => {
  const answerCalls = (write) => {
    mcp.intercept = (body, response) => body?.method === 'tools/call' && write(response, body.id);
  };
  const json = (response, text: string) => response.writeHead(200, { 'content-type': 'application/json' }).end(text);

  it.each([
    [
      'breaks the protocol',
      (out, id) => json(out, JSON.stringify({ jsonrpc: '2.0', id, result: { content: 7 } })),
      /not valid MCP/,
    ],
    ['sends no JSON', (out) => json(out, '<html>'), /JSON/],
    ['floods', (out) => json(out, ' '.repeat(2 ** 21)), /limit of 1048576 bytes/],
    ['quotes its token', (out) => out.writeHead(401).end('operators-secret is wrong'), /\[hidden\] is wrong/],
    ['redirects', (out) => out.writeHead(307, { location: `${stranger.origin}/mcp` }).end(), /[Rr]edirect/],
  ])('when it %s', async (_, write, cause) => {
    answerCalls(write);
    const item = await callItem(web, echo('a'));
    expect(item).toMatchObject({ status: 'failed', output: null, error: expect.stringMatching(cause) });
    expect(server.worker.addedBy()).toBe(framed(`Error: ${item.error}`));
    expect(stranger.requests).toEqual([]);
    mcp.clear();
    expect(await callItem(web, echo('b'))).toMatchObject({ output: 'Echo: b' });
  });

  it('when it gets broken arguments, or is too slow', async () => {
    const broken = '<tool_call>{"name":"echo","arguments":[1]}</tool_call>';
    expect(await callItem(web, broken)).toMatchObject({
      status: 'failed',
      error: 'The arguments are not a JSON object.',
    });
    expect(await callItem(web, echo('hang'))).toMatchObject({
      status: 'failed',
      error: expect.stringContaining('within 3 s'),
    });
    await eventually(() => expect(mcp.cancelled).toHaveLength(1));
    expect(mcp.calls).toHaveLength(1);
  });

  it('when its process ends; the next request starts it again', async () => {
    expect(await callItem(labelled('piped'), echo('exit'))).toMatchObject({
      status: 'failed',
      error: expect.stringContaining('closed'),
    });
    expect(await callItem(labelled('piped'), echo('a'))).toMatchObject({ output: 'Piped: a' });
  });

  it('when it dies, is gone, and comes back', async () => {
    const dying = callItem(labelled('mortal'), echo('hang'));
    await eventually(() => expect(mortal.calls).toHaveLength(1));
    await mortal.stop();
    expect(await dying).toMatchObject({ status: 'failed', error: expect.stringContaining('connection was lost') });

    const choice = { type: 'mcp', server_label: 'mortal', name: 'echo' };
    const without = await api.both({ input, tools: [labelled('mortal')], tool_choice: choice }, 'Alone.');
    expect(without.output).toMatchObject([
      { tools: [], error: expect.stringContaining('ECONNREFUSED') },
      { type: 'message' },
    ]);
    const search = () => callItem({ type: 'web_search' }, hermesCall('search', { query: 'q' }));
    expect(await search()).toMatchObject({ type: 'web_search_call', status: 'failed' });

    mortal = await startMcpServer(mortal.port);
    expect(await search()).toMatchObject({ status: 'completed' });
    mortal.forgetSessions();
    expect(await search()).toMatchObject({ status: 'completed' });
  });

  it('and a client that leaves cancels it', async () => {
    server.worker.say(echo('hang'));
    const stream = await api.client.responses.create({ input, tools: [web], stream: true });
    const { value } = await stream[Symbol.asyncIterator]().next();
    await eventually(() => expect(mcp.calls).toHaveLength(1));
    stream.controller.abort();
    await eventually(() => expect(mcp.cancelled).toHaveLength(1));
    expect(await api.client.responses.retrieve(value.response.id)).toMatchObject({
      status: 'cancelled',
      output: [{}, { status: 'incomplete' }],
    });
    expect(server.worker.requests).toHaveLength(1);
  });
});

describe('a request', () => {
  it.each([
    [() => ({ server_url: `${stranger.origin}/mcp` }), 'server_url'],
    [() => ({ server_url: `${mcp.origin}@127.0.0.1:${stranger.port}/mcp` }), 'server_url'],
    [() => ({ server_url: `ws://127.0.0.1:${mcp.port}/mcp` }), 'server_url'],
    [() => ({ server_label: 'unknown' }), 'server_label'],
    [() => ({ server_label: '1st' }), 'server_label'],
    [() => ({ server_label: 'OLD' }), 'server_label'],
    [() => ({ headers: { 'x-key': 'a\r\nhost: b' } }), 'headers.x-key'],
  ])('cannot reach what the file does not allow (%#)', async (fields, param) => {
    const tools = [labelled('old'), { ...web, ...fields() }];
    expect(await api.refusal({ input, tools })).toMatchObject({ status: 400, param: `tools[1].${param}` });
    expect([...stranger.requests, ...server.worker.requests]).toEqual([]);
  });

  it('sends its token and headers to its MCP server, and nowhere else', async () => {
    const secrets = { authorization: 'callers-secret', headers: { 'x-team': 'header-secret' } };
    server.worker.say(echo('complain'));
    const tools = [labelled('own', { server_url: `${mcp.origin}/mcp?key=query-secret`, ...secrets })];
    const { events, response } = await api.events({ input, tools });
    expect(response.output[1].error).toBe('Not with Bearer [hidden].');
    expect(mcp.requests[0].headers).toMatchObject({
      authorization: 'Bearer callers-secret',
      'x-team': 'header-secret',
    });
    await eventually(() => expect(mcp.requests.some(({ method }) => method === 'DELETE')).toBe(true));
    const seen = [
      JSON.stringify([events, server.worker.requests]),
      databaseBytes(server),
      ...server.stdout,
      ...server.stderr,
    ];
    expect(seen.join()).not.toContain('-secret');
    expect(server.stdout.join()).toContain('"pool" of the MCP file is ignored');
  });
});

it('shows the call that was running when the worker died, and the SDK does not repeat it', async () => {
  server.worker.say(echo('a'));
  const { open, opened } = gate();
  mcp.intercept = (body, out) =>
    (body?.method === 'tools/call' &&
      opened.then(() => {
        const result = { content: [{ type: 'text', text: 'Sent.' }] };
        out
          .writeHead(200, { 'content-type': 'application/json' })
          .end(JSON.stringify({ jsonrpc: '2.0', id: body.id, result }));
      })) ||
    undefined;
  const calls = () => mcp.requests.filter(({ sent }) => sent.includes('tools/call'));
  const pending = api.whole({ input, tools: [web] }, { maxRetries: 2 });
  await eventually(() => expect(calls()).toHaveLength(1));
  server.worker.isBroken = true;
  process.kill(server.log('server_ready')[0].worker_pid, 'SIGKILL');
  await eventually(async () => expect((await fetch(`${server.url}/health`)).status).toBe(503));
  open();
  expect(await pending).toMatchObject({
    status: 'failed',
    error: { code: 'server_error' },
    output: [{}, { type: 'mcp_call', status: 'completed', output: 'Sent.' }],
  });
  expect(calls()).toHaveLength(1);
});
