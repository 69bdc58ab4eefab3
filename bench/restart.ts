/**
 * The time to the first token of a long conversation's next turn: cold, and after a restart.
 * `node dist/bench/restart.js MODEL [--tokens 6000] [--rounds 3]`
 */
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { isDeepStrictEqual, parseArgs } from 'node:util';
import { bundledPath } from '../src/paths.js';
import { chat, historyOf, type Reply } from './long-chat.js';

const { values, positionals } = parseArgs({
  options: { tokens: { type: 'string', default: '6000' }, rounds: { type: 'string', default: '3' } },
  allowPositionals: true,
});
const [model] = positionals;
if (!model) throw new Error('name a model');

const SETTINGS = { max_tokens: 24, temperature: 0, logprobs: true, top_logprobs: 5, session_id: 'bench' };

/** One request is all that a server sees. */
async function onNewServer(state: string, messages: object[]): Promise<Reply & { stopMs: number }> {
  const args = ['serve', model as string, '--port', '0', '--log-level', 'warn', '--state-dir', state];
  const server = spawn(process.execPath, [bundledPath('cli/main.js'), ...args], {
    stdio: ['ignore', 'pipe', 'inherit'],
    env: { ...process.env, REKINDLE_API_KEY: '' },
  });
  const closed = once(server, 'close');
  try {
    for await (const line of createInterface({ input: server.stdout })) {
      const url = line.match(/^Listening on (.*)/)?.[1];
      if (!url) continue;
      // So that this client's own first fetch is not counted.
      await fetch(`${url}/health`);
      const reply = await chat(url, messages, SETTINGS);
      const stopping = performance.now();
      server.kill();
      await closed;
      return { ...reply, stopMs: performance.now() - stopping };
    }
    throw new Error('the server did not start');
  } finally {
    server.kill();
  }
}

const filesUnder = (folder: string): string[] =>
  readdirSync(folder, { recursive: true, encoding: 'utf8' })
    .map((name) => join(folder, name))
    .filter((path) => statSync(path).isFile());

/** As after a reboot. It needs GNU dd. */
function dropFromPageCache(files: string[]): void {
  execFileSync('sync', files);
  for (const file of files) execFileSync('dd', [`if=${file}`, 'iflag=nocache', 'count=0', 'status=none']);
}

const history = historyOf(Number(values.tokens));
history.push({ role: 'user', content: 'Which day was the busiest?' });

const rows: Record<string, number | string>[] = [];
for (let round = 0; round < Number(values.rounds); round++) {
  const folder = mkdtempSync(join(tmpdir(), 'rekindle-restart-'));
  try {
    const state = join(folder, 'state');
    const first = await onNewServer(state, history);
    const files = filesUnder(join(state, 'kv'));
    const megabytes = files.reduce((sum, file) => sum + statSync(file).size, 0) / 1e6;
    const next = [
      ...history,
      { role: 'assistant', content: first.text },
      { role: 'user', content: 'And the quietest?' },
    ];
    // A copy, since a server saves the turn that it answers.
    execFileSync('cp', ['-a', state, `${state}-copy`]);
    dropFromPageCache(filesUnder(join(`${state}-copy`, 'kv')));
    const restored = await onNewServer(state, next);
    const fromDisk = await onNewServer(`${state}-copy`, next);
    const cold = await onNewServer(join(folder, 'empty'), next);
    for (const reply of [restored, fromDisk]) {
      if (reply.timings.reuse_reason !== 'restored') throw new Error(`the turn was ${reply.timings.reuse_reason}`);
      if (cold.logprobs.length === 0 || !isDeepStrictEqual(reply.logprobs, cold.logprobs))
        throw new Error('the log-probabilities differ from those of the cold turn');
    }
    rows.push({
      tokens: `${restored.timings.cached_tokens} + ${restored.timings.prefill_tokens}`,
      'saved MB': Math.round(megabytes),
      'stop ms': Math.round(first.stopMs),
      'cold ms': Math.round(cold.firstTokenMs),
      'restored ms': Math.round(restored.firstTokenMs),
      'times sooner': (cold.firstTokenMs / restored.firstTokenMs).toFixed(1),
      'uncached ms': Math.round(fromDisk.firstTokenMs),
      'uncached, times': (cold.firstTokenMs / fromDisk.firstTokenMs).toFixed(1),
    });
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}
console.table(rows);
