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
import { compiledPath } from '../src/paths.js';
import type { Timings } from '../src/turn/stats.js';

interface Reply {
  firstTokenMs: number;
  text: string;
  logprobs: unknown[];
  timings: Timings;
}

const { values, positionals } = parseArgs({
  options: { tokens: { type: 'string', default: '6000' }, rounds: { type: 'string', default: '3' } },
  allowPositionals: true,
});
const [model] = positionals;
if (!model) throw new Error('name a model');

async function chat(url: string, messages: object[]): Promise<Reply> {
  const settings = { max_tokens: 24, temperature: 0, logprobs: true, top_logprobs: 5, session_id: 'bench' };
  const body = JSON.stringify({ messages, ...settings, stream: true, stream_options: { include_usage: true } });
  const start = performance.now();
  const response = await fetch(`${url}/v1/chat/completions`, { method: 'POST', body });
  if (!response.ok || !response.body) throw new Error(await response.text());
  let [received, firstTokenMs] = ['', 0];
  for await (const part of response.body.pipeThrough(new TextDecoderStream())) {
    received += part;
    if (firstTokenMs === 0 && /"content":"[^"]/.test(received)) firstTokenMs = performance.now() - start;
  }
  const chunks = [...received.matchAll(/^data: (\{.*)$/gm)].map(([, data = '']) => JSON.parse(data));
  return {
    firstTokenMs,
    text: chunks.map((chunk) => chunk.choices[0]?.delta.content ?? '').join(''),
    logprobs: chunks.flatMap((chunk) => chunk.choices[0]?.logprobs?.content ?? []),
    timings: chunks.findLast((chunk) => chunk.timings).timings,
  };
}

/** One request is all that a server sees. */
async function onNewServer(state: string, messages: object[]): Promise<Reply & { stopMs: number }> {
  const args = ['serve', model as string, '--port', '0', '--log-level', 'warn', '--state-dir', state];
  const server = spawn(process.execPath, [compiledPath('cli/main.js'), ...args], {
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
      const reply = await chat(url, messages);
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

/** About 49 tokens of SmolLM2's each. */
const exchange = (day: number): object[] => [
  { role: 'user', content: `On day ${day} the ferry carried ${100 + ((day * 37) % 900)} crates. Please note that.` },
  { role: 'assistant', content: `Noted: the load of day ${day} is in the ledger, under the ferry.` },
];
const history = Array.from({ length: Math.ceil(Number(values.tokens) / 49) }, (_, day) => exchange(day)).flat();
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
