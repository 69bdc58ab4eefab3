/**
 * What the server adds to the engine's own time to first token, on an agent's history that is already cached.
 *
 *   node dist/bench/warm-turn.js [--model MODEL] [--chat-template FILE] [TOKENS...]
 *
 * The default is a model of one layer with a token for each byte, since a real one needs minutes for a long history.
 */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { parseArgs } from 'node:util';
import { Client } from '../src/cli/client.js';
import { bundledPath } from '../src/paths.js';
import type { Timings } from '../src/turn/stats.js';
import { loadTestSupport } from './test-support.js';

const WARM_UP_TURNS = 10;
const MEASURED_TURNS = 30;
const SOURCE = 'function add(a, b) {\n  return a + b; // the sum of "a" and "b"\n}\n'.repeat(4);
const LETTER_X = 120;

const tools = ['read_file', 'write_file', 'list_folder', 'search', 'run'].map((name) => ({
  type: 'function',
  function: {
    name,
    description: `The tool ${name} of a coding agent.`,
    parameters: {
      type: 'object',
      properties: { path: { type: 'string' }, limit: { type: 'integer', minimum: 1 } },
      required: ['path'],
    },
  },
}));

interface Sample {
  clientMs: number;
  engineMs: number;
  promptTokens: number;
  content: string;
}

async function makeTinyModel(context: number): Promise<string> {
  const { tinyModel } = await loadTestSupport<{ tinyModel(options: object): string }>('tiny-model');
  return tinyModel({ context, layers: 1 });
}

function exchange(number: number): object[] {
  const [id, path] = [`call_${number}`, `src/file${number}.js`];
  const call = { id, type: 'function', function: { name: 'read_file', arguments: JSON.stringify({ path }) } };
  return [
    { role: 'user', content: `What does ${path} do?` },
    { role: 'assistant', content: null, tool_calls: [call] },
    { role: 'tool', tool_call_id: id, content: SOURCE },
    { role: 'assistant', content: 'It adds two numbers.' },
  ];
}

async function timeTurn(client: Client, messages: object[], settings: object): Promise<Sample> {
  const start = performance.now();
  let [clientMs, content] = [0, ''];
  let timings: Timings | undefined;
  for await (const chunk of client.stream({ messages, ...settings }, new AbortController().signal)) {
    content += chunk.choices[0]?.delta.content ?? '';
    timings ??= chunk.timings;
    // A token that the parser holds back shows only as the end of the reply.
    if (content !== '' || timings) clientMs ||= performance.now() - start;
  }
  if (!timings) throw new Error('the reply has no timings');
  const promptTokens = timings.cached_tokens + timings.prefill_tokens;
  return { clientMs, engineMs: timings.prefill_ms, promptTokens, content };
}

async function measure(client: Client, messages: object[], settings: object): Promise<object> {
  const samples: Sample[] = [];
  const history = [...messages];
  for (let turn = 0; turn < WARM_UP_TURNS + MEASURED_TURNS; turn++) {
    history.push({ role: 'user', content: `${turn}` });
    const sample = await timeTurn(client, history, settings);
    if (turn >= WARM_UP_TURNS) samples.push(sample);
    history.push({ role: 'assistant', content: sample.content });
  }
  const quantile = (share: number, of: (sample: Sample) => number): number => {
    const sorted = samples.map(of).sort((a, b) => a - b);
    return Number(sorted[Math.floor(share * samples.length)]?.toFixed(1));
  };
  const added = ({ clientMs, engineMs }: Sample): number => clientMs - engineMs;
  return {
    tokens: quantile(0.5, (sample) => sample.promptTokens),
    messages: history.length - MEASURED_TURNS,
    session: 'session_id' in settings ? 'named' : 'none',
    'engine ms': quantile(0.5, (sample) => sample.engineMs),
    'added ms': quantile(0.5, added),
    'added ms, p90': quantile(0.9, added),
  };
}

const { values, positionals } = parseArgs({
  options: { model: { type: 'string' }, 'chat-template': { type: 'string' } },
  allowPositionals: true,
});
const sizes = positionals.length > 0 ? positionals.map(Number) : values.model ? [6000] : [6000, 60_000];
if (!sizes.every((size) => Number.isInteger(size) && size > 0)) throw new Error('sizes are numbers of tokens');
const model = values.model ?? (await makeTinyModel(Math.max(...sizes) + 4096));
const template = values['chat-template'] ? ['--chat-template', values['chat-template']] : [];
// Random weights would write a byte that is no text.
const settings = { tools, max_tokens: 1, temperature: 0, logit_bias: values.model ? {} : { [LETTER_X]: 100 } };

const args = [bundledPath('cli/main.js'), 'serve', model, '--port', '0', '--log-level', 'warn', ...template];
// Saved KV would carry over from one run to the next.
args.push('--kv-disk', '0');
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
      messages.push(...exchange(messages.length));
      tokens = (await timeTurn(client, messages, settings)).promptTokens;
    }
    rows.push(await measure(client, messages, settings));
    rows.push(await measure(client, messages, { ...settings, session_id: `bench-${size}` }));
  }
  console.table(rows);
} finally {
  if (server.kill()) await once(server, 'exit');
}
