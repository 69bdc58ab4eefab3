import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, beforeEach, expect, it } from 'vitest';
import { relayWorker, ScriptedWorker } from '../support/server/scripted-worker.js';
import { eventually, launch, scratchFolder } from '../support/server/serve.js';
import { onTerminal, processMark } from '../support/terminal.js';
import { tinyModel } from '../support/tiny-model.js';

const folder = scratchFolder();
const worker = new ScriptedWorker({});
const mark = processMark();
const env = { ...mark.env, PATH: process.env.PATH, HOME: folder.path, SCRIPTED_FOLDER: folder.path };
const scripted = ['run', tinyModel(), '--worker-bin', relayWorker];
const userSaid = (text: string) => `<|im_start|>user\n${text}<|im_end|>\n<|im_start|>assistant\n`;
/** A tether's shell ends a moment after the process that it watches. */
const running = () => mark.left().filter((line) => !line.includes('rekindle-tether'));

beforeAll(() => worker.listen(join(folder.path, 'scripted.sock')));
beforeEach(() => worker.clear());
afterAll(() => {
  worker.close();
  folder.remove();
});

function run(args: string[], input: string | Buffer = '') {
  const command = launch(args, env);
  command.child.stdin.on('error', () => {}).end(input);
  return command;
}

it('takes piped input and the prompt as one message, and writes the answer alone to standard output', async () => {
  worker.say('<think>Two lines.</think>A list.');
  const piped = Buffer.from('\uFEFF/bye\nsecond\n', 'utf16le');
  const { status, stdout, stderr } = await run([...scripted, 'What is', 'this?', '--no-speculate'], piped).exited;
  expect(worker.prompt).toBe(userSaid('/bye\nsecond\n\nWhat is this?'));
  expect({ status, stdout }).toEqual({ status: 0, stdout: ['A list.'] });
  expect(stderr.slice(-2)).toEqual(['(thinking) Two lines.', expect.stringMatching(/^\[reused 2 tokens/)]);
  expect(readFileSync(join(folder.path, 'arguments.json'), 'utf8')).toContain('--speculate=false');
  expect(running()).toEqual([]);
});

it('runs a model of the library by its name, on the real worker', async () => {
  const models = join(folder.path, 'models');
  cpSync(tinyModel(), join(models, 'pocket'), { recursive: true });
  const flags = ['--models-dir', models, '--max-tokens', '3', '--threads', '1', '--allow-chatml-fallback'];
  const { status, stderr } = await run(['run', 'Pocket', ...flags], 'Hello\nthere\n').exited;
  expect(status).toBe(0);
  expect(stderr.filter((line) => line.startsWith('[reused'))).toEqual([
    expect.stringContaining('reused 0 tokens (new)'),
  ]);
  expect(running()).toEqual([]);
});

it('chats on a terminal, where a pasted block is one message and Ctrl-C stops only the reply', async () => {
  const errors = join(folder.path, 'stderr.txt');
  const terminal = onTerminal(scripted, env, `2>${errors}`);
  await terminal.shows('\x1b[?2004h');
  worker.say('Pasted.', { text: 'On and on', hold: true }, 'Still here.');
  terminal.type('Read: \x1b[200~def f():\r\treturn "é"\r\r/bye\r\x1b[20');
  terminal.type('1~');
  await terminal.shows('[paste 1: 4 lines]');
  expect(worker.requests).toEqual([]);
  terminal.type('please\r');
  await terminal.shows('> ');
  expect(worker.prompt).toBe(userSaid('Read: def f():\n\treturn "é"\n\n/bye\nplease'));

  terminal.type('/help\r/hepl\rdropped\x03Go on\r');
  await eventually(() => expect(worker.requests).toHaveLength(2));
  expect(worker.addedBy()).toBe(`<|im_end|>\n${userSaid('Go on')}`);
  terminal.type('\x03');
  await eventually(() => expect(readFileSync(errors, 'utf8')).toContain('[stopped]'));
  terminal.type('Again\r/bye\r');
  expect(await terminal.exited).toBe(0);

  expect(worker.journal.filter((entry) => entry !== 'closing').slice(2)).toEqual([
    'cancel',
    'generate',
    `forget ${worker.last.sessionId}`,
  ]);
  expect(readFileSync(errors, 'utf8')).toMatch(/\[reused 2 tokens.*\/reset .*\/hepl is no command/s);
  expect(terminal.screen()).toContain('\x1b[?2004l');
  expect(terminal.screen()).not.toContain('reused');
  expect(running()).toEqual([]);
});

it('stops its server on Ctrl-C in the middle of one answer', async () => {
  worker.say({ text: 'On and on', hold: true });
  const terminal = onTerminal([...scripted, 'Hi'], env);
  await terminal.shows('On ');
  terminal.type('\x03');
  expect(await terminal.exited).toBe(130);
  expect(running()).toEqual([]);
});

it('leaves no process when it is killed', async () => {
  worker.say({ text: 'On and on', hold: true });
  const { child, exited } = run([...scripted, 'Hi']);
  await eventually(() => expect(worker.requests).toHaveLength(1));
  expect(running()).toHaveLength(3);
  child.kill('SIGKILL');
  await exited;
  await eventually(() => expect(mark.left()).toEqual([]));
});

it.each([
  [['run', './none.gguf', 'Hi'], /none\.gguf/],
  [scripted, /the prompt is empty/],
  [['run', 'any', '--uds', join(folder.path, 'none.sock'), '--threads', '2'], /--threads.*cannot be used with.*--uds/],
])('ends with one line for %j', async (args, cause) => {
  expect(await run(args).exited).toEqual({ status: 1, stdout: [], stderr: [expect.stringMatching(cause)] });
});
