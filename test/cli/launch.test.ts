/** A shell script stands in for the agent. test/clients/launch.full.test.ts runs the real ones. */
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { AGENTS } from '../../src/cli/launch/agents.js';
import { type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { eventually, launch, scratchFolder } from '../support/server/serve.js';
import { onTerminal, processMark } from '../support/terminal.js';
import { tinyModel } from '../support/tiny-model.js';

const folder = scratchFolder();
const mark = processMark();
const env = { ...mark.env, PATH: `${folder.path}:${process.env.PATH}`, HOME: folder.path, REKINDLE_API_KEY: 'sesame' };
const agent = (name: string, script: string) => folder.file(name, `#!/bin/sh\n${script}\n`, 0o755);

let server: ScriptedServer;
beforeAll(async () => {
  server = await serveScripted(['--api-key', 'sesame'], { maxContext: 32_768 });
});
afterAll(async () => {
  await server.stop();
  folder.remove();
});

it('starts a server for the agent, passes on the terminal, Ctrl-C and the exit status, and warns of a small context', async () => {
  const ask = `fetch(process.env.ANTHROPIC_BASE_URL + '/v1/models', { headers: { 'x-api-key': process.argv[1] } })`;
  const status = `"${process.execPath}" -e "${ask}.then((reply) => console.log('status ' + reply.status))"`;
  agent(
    'claude',
    `trap 'echo interrupted' INT; test -t 0 -a -t 1 && echo "terminal $1 $ANTHROPIC_MODEL $CLAUDE_CODE_MAX_CONTEXT_TOKENS"
    read -r line; ${status} "$ANTHROPIC_AUTH_TOKEN"; ${status} wrong; exit 7`,
  );
  const flags = ['--model', tinyModel(), '--model-id', 'pocket', '--max-context', '200', '--threads', '1'];
  const terminal = onTerminal(['launch', 'claude', ...flags, '--', '--version'], { ...env, REKINDLE_API_KEY: '' });
  await terminal.shows('pocket has a context of 200 tokens, and an agent needs 32768 or more');
  await terminal.shows('terminal --version pocket 200');
  terminal.type('\x03\r');
  expect(await terminal.exited).toBe(7);
  expect(terminal.screen().match(/interrupted|status \d+/g)).toEqual(['interrupted', 'status 200', 'status 401']);
  expect(mark.left().filter((line) => !line.includes('rekindle-tether'))).toEqual([]);
});

it('passes a signal on to the agent, and ends as the agent does', async () => {
  agent('pi', 'echo "$NO_PROXY"; exec sleep 60');
  const proxy = { HTTP_PROXY: server.url, no_proxy: 'intranet' };
  const { child, stdout, exited } = launch(['launch', 'pi', '--url', server.url], { ...env, ...proxy });
  await eventually(() => expect(stdout).toEqual(['intranet,127.0.0.1']));
  child.kill('SIGTERM');
  expect([(await exited).stderr, child.signalCode]).toEqual([[], 'SIGTERM']);
});

it.each(Object.keys(AGENTS))('--print gives a shell what %s is started with, but for the key', async (name) => {
  agent(name, `printf '%s\\n' "$@"; env | grep -E '^(ANTHROPIC|CLAUDE|OPENCODE|REKINDLE)_' | sort`);
  const args = ['--url', `${server.url}/v1`, '--', "it's $HOME"];
  const [started, printed] = await Promise.all(
    [[], ['--print']].map((more) => launch(['launch', name, ...more, ...args], env).exited),
  );
  const line = printed.stdout.join('\n');
  expect(line).toContain(server.url);
  expect(line).toContain('32768');
  expect(line).not.toContain('sesame');
  const shown = execFileSync('/bin/sh', ['-c', line], { env: { ...process.env, ...env }, encoding: 'utf8' });
  expect(shown.trimEnd().split('\n')).toEqual(started.stdout);
  expect(started.stdout).toEqual(expect.arrayContaining(["it's $HOME", `${AGENTS[name].keyVariable}=sesame`]));
});

it.each([
  [['opencode', '--model', 'any'], 'opencode is not on the PATH: install it with "npm install -g opencode-ai"'],
  [['vim'], 'claude, codex, opencode, pi'],
  [['pi', '--continue'], "The agent's own flags go after --"],
  [['pi', '--threads', '2'], '--threads needs --model'],
])('ends with one line for %j', async (args, cause) => {
  const { status, stderr } = await launch(['launch', ...args], { ...env, PATH: join(folder.path, 'none') }).exited;
  expect({ status, stderr }).toEqual({ status: 1, stderr: [expect.stringContaining(cause)] });
});
