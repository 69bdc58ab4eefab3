/**
 * Compares the prefill speed that llama-benchy reports with the server's own figure for the same requests.
 *
 *   node dist/bench/benchy.js LLAMA_BENCHY MODEL TOKENIZER_JSON [PROMPT_TOKENS...]
 */
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { availableParallelism, tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { median } from '../src/cli/bench/measure.js';
import { packageRoot } from '../src/paths.js';
import type { Timings } from '../src/turn/stats.js';
import { rekindle } from './peer/servers.js';

const RUNS = 3;

interface Report {
  benchmarks: { prompt_size: number; pp_throughput: { values: number[] } }[];
}

const [program, model, tokenizer, ...given] = process.argv.slice(2);
if (!program || !model || !tokenizer) throw new Error('name llama-benchy, a model and its tokenizer.json');
const sizes = given.length > 0 ? given : ['512', '2048'];

// llama-benchy takes its prompts from a book that it downloads. A page of the manual stands in for it.
const book = createServer((_, response) => response.end(readFileSync(join(packageRoot, 'docs/cuda.md'))));
await once(book.listen(0, '127.0.0.1'), 'listening');
const home = mkdtempSync(join(tmpdir(), 'benchy-'));
const reportFile = join(home, 'report.json');
const server = await rekindle().start({ model, threads: availableParallelism(), slots: 1, context: 8192 });
const get = async <T>(path: string): Promise<T> => (await (await fetch(server.url + path)).json()) as T;

try {
  const { model: name } = await get<{ model: string }>('/v1/activity');
  const flags = [
    ...['--base-url', `${server.url}/v1`, '--model', name, '--tokenizer', tokenizer],
    ...['--book-url', `http://127.0.0.1:${(book.address() as AddressInfo).port}/`],
    ...['--pp', ...sizes, '--tg', '8', '--runs', `${RUNS}`, '--no-cache', '--skip-coherence'],
    ...['--format', 'json', '--save-result', reportFile],
  ];
  await promisify(execFile)(program, flags, { env: { PATH: process.env.PATH, HOME: home, HF_HUB_OFFLINE: '1' } });
  const { benchmarks } = JSON.parse(readFileSync(reportFile, 'utf8')) as Report;
  const { turns } = await get<{ turns: { timings: Timings }[] }>('/v1/activity');
  // The newest turn comes first, and each size has one more run to warm up.
  for (const [at, { prompt_size: size, pp_throughput: theirs }] of [...benchmarks].reverse().entries()) {
    const runs = turns.slice(at * (RUNS + 1)).slice(0, RUNS);
    const own = median(runs.map(({ timings }) => timings.prefill_tokens_per_second));
    const reported = median(theirs.values);
    const speeds = `llama-benchy ${reported.toFixed(0)} tokens/s, server ${own.toFixed(0)}`;
    console.log(`${size} tokens: ${speeds}, ratio ${(reported / own).toFixed(3)}`);
  }
} finally {
  await server.stop();
  book.close();
  rmSync(home, { recursive: true });
}
