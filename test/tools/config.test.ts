import { pino } from 'pino';
import { describe, expect, it, onTestFinished } from 'vitest';
import { withoutBinary } from '../../src/tools/binary.js';
import { readMcpConfig } from '../../src/tools/config.js';
import { McpHub } from '../../src/tools/hub.js';
import { DEFAULT_LIMITS } from '../../src/turn/limits.js';
import { withMcpFile } from '../support/hosted-tools.js';
import { PNG, startMcpServer } from '../support/mcp-server.mjs';

const read = (config: object | string) => withMcpFile(config, ([, path]) => readMcpConfig(path, []));
const piped = { name: 'a', protocol: 'stdio', command: './no-such-program' };
const bound = { builtin_type: 'web_search', builtin_tool_name: 'search' };

describe('the MCP file', () => {
  it.each([
    ['servers:\n  - token: "secret\n', /^[^"]*line 3 is not valid YAML[^"]*$/],
    [{ servers: [{ ...piped, protocol: 'smoke' }] }, /servers\[0\]\.protocol/],
    [{ servers: [{ ...piped, builtin_type: 'file_search' }] }, /go together/],
    [{ servers: [{ ...piped, ...bound, builtin_type: 'oracle' }] }, /builtin_type: Expected web_search_preview/],
    [{ servers: [piped, { ...piped, name: 'A' }] }, /two servers are named "a"/],
    [
      {
        servers: [
          { ...piped, ...bound },
          { ...piped, ...bound, name: 'b', builtin_type: 'web_search_preview' },
        ],
      },
      /two servers have/,
    ],
    [{ servers: [{ name: 'a', protocol: 'sse', url: 'file:///notes' }] }, /url: Expected an http or https URL/],
    [{ servers: [{ ...piped, internal: true }] }, /internal: It restricts access/],
    [{ policy: {} }, /policy: It restricts access/],
    [{ allowed_server_urls: ['https://example.org/only/this'] }, /Expected an origin/],
    [{ call_timout: 5 }, /call_timout/],
  ])('%j is refused', (config, cause) => expect(read(config)).rejects.toThrow(cause));

  it('keeps arguments, variables, headers and tokens as they were typed', async () => {
    const { servers, call_timeout } = await read(`
call_timeout: 5
servers:
  - { name: a, protocol: stdio, command: uvx, args: [--python, 3.10, 0042, 1234567890123456789, 1e3, True, ~], envs: &all { A: 0x10, B: 1.0 } }
  - { name: b, protocol: sse, url: 'http://127.0.0.1/', token: 007, headers: *all, required: false }`);
    const all = { A: '0x10', B: '1.0' };
    expect(servers).toMatchObject([
      { args: ['--python', '3.10', '0042', '1234567890123456789', '1e3', 'True', '~'], envs: all },
      { token: '007', headers: all, required: false },
    ]);
    expect(call_timeout).toBe(5);
  });

  it('makes a server that cannot be used a note, or a failure if it is required', async () => {
    const mcp = await startMcpServer();
    onTestFinished(mcp.stop);
    const start = async (...servers: object[]) => {
      const hub = new McpHub(await read({ servers }), DEFAULT_LIMITS, pino({ level: 'silent' }));
      return hub.start().finally(() => hub.close());
    };
    const lacking = {
      name: 'b',
      protocol: 'streamable',
      url: `${mcp.origin}/mcp`,
      ...bound,
      builtin_tool_name: 'none',
    };
    expect(await start(piped, lacking)).toEqual([
      expect.stringMatching(/"a" failed.*ENOENT/),
      'The MCP server "b" has no tool "none"',
    ]);
    await expect(start({ ...piped, required: true })).rejects.toThrow(/ENOENT.*required/);
  });
});

it('takes base64 of any size out of JSON, and leaves the rest', () => {
  const large = PNG.replace('==', '/+').repeat(100_000);
  const text = JSON.stringify({
    result: large,
    b64_json: 'AAAA',
    url: 'data:image/gif;base64,AAAA',
    path: '/9j/a',
    hash: 'f'.repeat(64),
  });
  const note = '[binary data left out]';
  const clean = { result: note, b64_json: note, url: note, path: '/9j/a', hash: 'f'.repeat(64) };
  expect(JSON.parse(withoutBinary(text))).toEqual(clean);
  expect(JSON.parse(withoutBinary(text.replaceAll('/', '\\/')))).toEqual(clean);
  expect(JSON.parse(JSON.parse(withoutBinary(JSON.stringify(`{"result":"${PNG}"}`))))).toEqual({ result: note });
});
