/**
 * What the server adds to the engine's own time to first token, on a history that is already cached.
 * Run `node dist/bench/warm-turn.js [TOKENS...]` after `npm run build`.
 */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { createViteServer } from 'vitest/node';
import { Client } from '../src/cli/chat/client.js';
import { compiledPath, packageRoot } from '../src/paths.js';
import type { Timings } from '../src/turn/stats.js';

const WARM_UP_TURNS = 10;
const MEASURED_TURNS = 30;
/** About what a turn of a coding agent adds, at one token a byte. */
const MESSAGE =
  'function add(a, b) {\n  return a + b; // the sum of "a" and "b"\n}\nThe test of the parser is failing. '.repeat(2);

interface Sample {
  clientMs: number;
  engineMs: number;
  promptTokens: number;
}

/** A real model would take many minutes to read the long history once. The generator is the tests' own. */
async function makeTinyModel(context: number): Promise<string> {
  const server = { middlewareMode: true, ws: false, watch: null } as const;
  const vite = await createViteServer({ root: packageRoot, configFile: false, server });
  const { tinyModel } = await vite.ssrLoadModule('/test/support/tiny-model.ts');
  await vite.close();
  return tinyModel({ context, layers: 1 });
}

async function timeTurn(client: Client, messages: object[], sessionId: string | undefined): Promise<Sample> {
  // The bias makes the one token a letter.
  const body = { messages, session_id: sessionId, max_tokens: 1, logit_bias: { 120: 100 } };
  const start = performance.now();
  let clientMs = Number.NaN;
  let timings: Timings | undefined;
  for await (const chunk of client.stream(body, new AbortController().signal)) {
    if (chunk.choices[0]?.delta.content) clientMs = performance.now() - start;
    timings ??= chunk.timings;
  }
  if (!timings) throw new Error('the reply has no timings');
  return { clientMs, engineMs: timings.prefill_ms, promptTokens: timings.cached_tokens + timings.prefill_tokens };
}

async function measure(client: Client, messages: object[], sessionId: string | undefined): Promise<object> {
  const samples: Sample[] = [];
  const history = [...messages];
  for (let turn = 0; turn < WARM_UP_TURNS + MEASURED_TURNS; turn++) {
    history.push({ role: 'user', content: `${turn}` });
    const sample = await timeTurn(client, history, sessionId);
    if (turn >= WARM_UP_TURNS) samples.push(sample);
    history.push({ role: 'assistant', content: 'x' });
  }
  const quantile = (share: number, of: (sample: Sample) => number): number =>
    Number(
      samples
        .map(of)
        .sort((a, b) => a - b)
        [Math.floor(share * samples.length)]?.toFixed(1),
    );
  const added = ({ clientMs, engineMs }: Sample): number => clientMs - engineMs;
  return {
    tokens: quantile(0.5, (sample) => sample.promptTokens),
    session: sessionId ? 'named' : 'none',
    'engine ms': quantile(0.5, (sample) => sample.engineMs),
    'added ms': quantile(0.5, added),
    'added ms, p90': quantile(0.9, added),
  };
}

const sizes = process.argv.length > 2 ? process.argv.slice(2).map(Number) : [6000, 60_000];
if (!sizes.every((size) => Number.isInteger(size) && size > 0)) throw new Error('sizes are numbers of tokens');
const model = await makeTinyModel(Math.max(...sizes) + 4096);
const args = [compiledPath('cli/main.js'), 'serve', model, '--port', '0', '--log-level', 'warn'];
const server = spawn(process.execPath, args, { stdio: ['ignore', 'pipe', 'inherit'] });
try {
  let url: string | undefined;
  for await (const line of createInterface({ input: server.stdout })) {
    url = line.match(/^Listening on (.*)/)?.[1];
    if (url) break;
  }
  if (!url) throw new Error('the server did not start');
  const client = new Client({ url, apiKey: process.env.REKINDLE_API_KEY });
  const rows: object[] = [];
  const messages: object[] = [];
  let tokens = 0;
  for (const size of sizes.toSorted((a, b) => a - b)) {
    while (tokens < size) {
      messages.push(...['user', 'assistant'].map((role) => ({ role, content: `${messages.length}: ${MESSAGE}` })));
      tokens = (await timeTurn(client, messages, undefined)).promptTokens;
    }
    rows.push(await measure(client, messages, undefined), await measure(client, messages, `bench-${size}`));
  }
  console.table(rows);
} finally {
  if (server.kill()) await once(server, 'exit');
}
