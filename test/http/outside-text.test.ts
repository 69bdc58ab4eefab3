import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, it, onTestFinished } from 'vitest';
import { templatesOf } from '../../src/cli/serve/settings.js';
import { readMcpConfig } from '../../src/tools/config.js';
import { relayWorker, serveScripted } from '../support/server/scripted-worker.js';
import { eventually, launch, scratchFolder } from '../support/server/serve.js';
import { tinyModel } from '../support/tiny-model.js';

const folder = scratchFolder();
afterAll(folder.remove);

const ONE_LINE = '\x1b[2J\x07\x7f\x9b31m\x85\u202e\u2028';
const FORGED = `${ONE_LINE}\r\n{"msg":"forged"}`;
const UNSAFE = /[\p{Cc}\u202e\u2028]/u;
const saying = (name: string, then: string) =>
  folder.file(name, `#!/bin/sh\ncat '${folder.file('words', `${FORGED}${ONE_LINE}\n`)}' >&2\n${then}\n`, 0o755);

it('keeps the words of a client, a worker and an MCP server as text in the log and the summary', async () => {
  const servers = [{ name: 'a', protocol: 'stdio', command: saying('tool', 'exit 1') }];
  const flags = ['--worker-bin', saying('worker', `exec '${relayWorker}' "$@"`)];
  flags.push('--mcp-config-path', folder.file('mcp.yaml', JSON.stringify({ servers })));
  const server = await serveScripted(flags, { notes: [FORGED] });
  onTestFinished(server.stop);
  server.worker.say(FORGED);
  await server.post('/v1/responses', { input: FORGED, tools: [{ type: FORGED }] });
  await eventually(() => expect(server.log('llm_turn_stats')).toHaveLength(1));
  expect(server.log('tools_left_out')).toMatchObject([{ types: [FORGED] }]);
  expect(server.log('worker_output')[0].line).toContain('\x9b31m');
  expect(server.log('mcp_output')[0].line).toContain('\x9b31m');
  expect([...server.stdout, ...server.stderr].filter((line) => UNSAFE.test(line))).toEqual([]);
  expect(server.stderr.map((line) => JSON.parse(line).msg)).not.toContain('forged');
  expect(server.stdout.filter((line) => line.includes('forged'))).toEqual([expect.stringMatching(/^Note/)]);
});

it("keeps a worker's last words as text in the error of a failed start", async () => {
  const { stderr } = await launch(['serve', tinyModel(), '--port', '0', '--worker-bin', saying('dies', 'exit 1')])
    .exited;
  expect(stderr).toEqual([expect.stringMatching(/^rekindle: .*\\u001b\[2J/)]);
  expect(stderr[0]).not.toMatch(UNSAFE);
});

const MCP_FILE =
  '# Notes\nservers:\n  - name: a\n    protocol: stdio\n    command: é\n    args:\n      - |\n        one\n        two\n';

it.each([
  ['UTF-8', (text) => Buffer.from(text)],
  ['UTF-16', (text) => Buffer.from(text, 'utf16le')],
  ['big-endian UTF-16', (text) => Buffer.from(text, 'utf16le').swap16()],
])('reads an MCP file and a template in %s with a byte order mark and CRLF', async (_, encode) => {
  const saved = (text: string) => {
    writeFileSync(join(folder.path, 'windows'), encode(`\uFEFF${text.replaceAll('\n', '\r\n')}`));
    return join(folder.path, 'windows');
  };
  const servers = [{ name: 'a', protocol: 'stdio', command: 'é', args: ['one\ntwo\n'] }];
  for (const text of [MCP_FILE, JSON.stringify({ servers }, null, 2)]) {
    expect((await readMcpConfig(saved(text), [])).servers).toEqual(servers);
  }
  expect(await templatesOf({ chatTemplate: saved('é\n{{ a }}\n') })).toEqual({ chatTemplate: 'é\n{{ a }}\n' });
});
