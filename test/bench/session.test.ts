import { execFile } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, it, onTestFinished } from 'vitest';
import { freePort } from '../../bench/peer/servers.js';
import { sessionTurns } from '../../bench/session/script.js';
import { packageRoot } from '../../src/paths.js';
import { scratchFolder } from '../support/server/serve.js';

const linesOf = (file: string) =>
  readFileSync(file, 'utf8')
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));

async function replay(program = join(import.meta.dirname, 'mock-server.mjs'), ...fault: string[]) {
  const { path, remove } = scratchFolder();
  onTestFinished(remove);
  const [port, journal, runs] = [await freePort(), join(path, 'journal'), join(path, 'runs')];
  const url = `http://127.0.0.1:${port}`;
  const command = [process.execPath, program, `${port}`, journal, ...fault];
  const args = [join(packageRoot, 'dist/bench/session/replay.js'), url, '--json', runs, '--', ...command];
  const ended = await promisify(execFile)(process.execPath, args).catch((error) => error);
  await expect(fetch(url), 'the server is left running').rejects.toThrow();
  return { ...ended, journal, runs };
}

it('replays the session with a cancel and a restart, and reports what the server said', async () => {
  const { stdout, stderr, journal, runs } = await replay();
  expect(stderr).toBe('');
  const entries = linesOf(journal);
  const requests = (count: number) => Array(count).fill('request');
  const events = entries.map(({ event }) => event);
  expect(events.filter((event) => event !== 'hang-up')).toEqual(['start', ...requests(10), 'start', ...requests(10)]);
  expect(events).toContain('hang-up');

  const [first, second] = entries.filter(({ event }) => event === 'start');
  expect([first.hasState, second.hasState, existsSync(first.state)]).toEqual([false, true, false]);
  expect(entries.flatMap(({ body }) => body ?? [])).toMatchObject(
    sessionTurns().map(({ messages, tokens }) => ({ model: 'mock', messages, max_tokens: tokens, ignore_eos: true })),
  );

  expect(stdout).toContain(`${19 * 30} prefilled, 974 written`);
  const [{ seconds, turns }] = linesOf(runs);
  // The chunk with the role comes at once, and is no token.
  for (const turn of turns) expect(turn.firstTokenSeconds).toBeGreaterThan(0.015);
  expect(seconds).toBeGreaterThan(turns.reduce((sum, turn) => sum + turn.seconds, turns[10].restartSeconds));
});

it('only ever appends to its history, and each edit changes text that the agent has read', () => {
  const turns = sessionTurns().filter(({ kind }) => kind !== 'side');
  const { messages } = turns.at(-1);
  for (const turn of turns) expect(turn.messages).toEqual(messages.slice(0, turn.messages.length));
  const results = messages.flatMap(({ role, content }) => (role === 'user' ? content : [])).join('');
  const replies = messages.flatMap(({ role, content }) => (role === 'assistant' ? content : [])).join('');
  const edits = [...replies.matchAll(/<old>\n(.*?)\n<\/old>\n<new>\n(.*?)\n<\/new>/gs)];
  expect(edits).toHaveLength(4);
  for (const [, before, after] of edits) {
    expect(results).toContain(before);
    expect(after).not.toBe(before);
  }
});

it('refuses a run in which the server writes fewer tokens', async () => {
  const { code, stderr, runs } = await replay(undefined, 'short');
  expect([code, existsSync(runs)]).toEqual([1, false]);
  expect(stderr).toContain('a reply has 1 tokens, and not 23');
});

it('gives the last words of a server that does not start', async () => {
  expect((await replay('no-such-server.mjs')).stderr).toMatch(/ended before it listed a model.*Cannot find module/s);
});
