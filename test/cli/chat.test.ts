import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { bookTool, launch, scratchFolder } from '../support/server/serve.js';
import { onTerminal } from '../support/terminal.js';

const folder = scratchFolder();
const socket = join(folder.path, 'http.sock');
let server: ScriptedServer;
beforeAll(async () => {
  server = await serveScripted(['--uds', socket, '--api-key', 'sesame']);
});
afterAll(async () => {
  await server.stop();
  folder.remove();
});

function chat(input: string, ...flags: string[]) {
  const { child, exited } = launch(['chat', '--uds', socket, '--api-key', 'sesame', ...flags]);
  child.stdin.on('error', () => {}).end(input);
  return exited;
}

it('shows reasoning, calls and timings over a Unix socket, in a session of its own', async () => {
  const first = '<think>Use the tool.</think><tool_call>{"name":"book","arguments":{"nights":2}}</tool_call>';
  server.worker.say(first, 'Booked.\x1b[2J');
  const tools = folder.file('tools.json', JSON.stringify([bookTool]));
  const { status, stdout } = await chat('A room, please\nRoom 7\n', '--tools', tools, '--system', 'Be brief.');
  const timings = expect.stringMatching(
    /^\[reused 2 tokens \(mismatch in message 0\), prefilled \d+ in 10 ms, .*\/s\]$/,
  );
  expect(stdout).toEqual(['(thinking) Use the tool.', '(call) book {"nights":2}', timings, 'Booked.[2J', timings]);
  expect(server.worker.prompt).toContain(`⟦${first}⟧<|im_end|>\n<|im_start|>tool book\nRoom 7`);
  expect([status, server.worker.journal.at(-1)]).toEqual([0, `forget ${server.worker.last.sessionId}`]);
});

it('takes back a message that fails, and starts over on /reset', async () => {
  server.worker.say('One', { refusal: { message: 'Too long.' } });
  const { status, stderr } = await chat('first\n/reset\nsecond\nthird\n');
  expect([status, stderr]).toEqual([1, ['rekindle: the server answered 400: Too long.']]);
  expect(server.worker.prompt).toBe('<|im_start|>user\nthird<|im_end|>\n<|im_start|>assistant\n');
});

it.each([
  [['--uds', join(folder.path, 'none.sock')], 'cannot reach a server'],
  [['--api-key', 'wrong'], 'answered 401'],
  [['--model', 'other'], 'The model "other" does not exist'],
])('ends with one line for %j', async (flags, words) => {
  expect(await chat('', ...flags)).toMatchObject({ status: 1, stderr: [expect.stringContaining(words)] });
});

it('obeys /help and /bye from a pipe, and sends any other line', async () => {
  const { stdout } = await chat('/help\n/tmp\n/bye\nnever sent\n');
  expect(stdout[1]).toMatch(/^\/bye +leaves/);
  expect(server.worker.prompt).toBe('<|im_start|>user\n/tmp<|im_end|>\n<|im_start|>assistant\n');
});

it('takes all of a pipe as one prompt with -, and names a model', async () => {
  const { stdout, stderr } = await chat('one\ntwo\n', '-', '--model', 'org/model');
  expect([stdout, stderr]).toEqual([['ok'], [expect.stringMatching(/^\[reused 2 tokens/)]]);
  expect(server.worker.prompt).toBe('<|im_start|>user\none\ntwo<|im_end|>\n<|im_start|>assistant\n');
});

it('sends a block that is pasted on a terminal as one message', async () => {
  const terminal = onTerminal(['chat', '--uds', socket, '--api-key', 'sesame'], { PATH: process.env.PATH });
  await terminal.shows('\x1b[?2004h');
  terminal.type('\x1b[200~one\r\ttwo\x1b[201~\r/bye\r');
  expect(await terminal.exited).toBe(0);
  expect(server.worker.prompt).toBe('<|im_start|>user\none\n\ttwo<|im_end|>\n<|im_start|>assistant\n');
});
