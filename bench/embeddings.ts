/**
 * How chat and embeddings share the machine: each alone, and both at once.
 *
 *   node dist/bench/embeddings.js [MODEL] [EMBEDDING_MODEL]
 */
import { availableParallelism } from 'node:os';
import { rekindle } from './peer/servers.js';

const ROUNDS = 5;
const CHAT_TOKENS = 200;
const [model = 'HuggingFaceTB/SmolLM2-135M-Instruct', embeddingModel = 'Xenova/all-MiniLM-L6-v2'] =
  process.argv.slice(2);
const texts = Array.from({ length: 16 }, (_, at) => `Room ${at} looks out on the harbour. `.repeat(12));

const contender = rekindle(['--no-speculate', '--embedding-model', embeddingModel]);
const server = await contender.start({ model, threads: availableParallelism(), slots: 1, context: 1024 });

async function post(path: string, body: object): Promise<Response> {
  const reply = await fetch(server.url + path, { method: 'POST', body: JSON.stringify(body) });
  if (!reply.ok) throw new Error(await reply.text());
  return reply;
}

async function chat(): Promise<{ rate: number; longestGapMs: number }> {
  const messages = [{ role: 'user', content: 'Tell me a story.' }];
  const reply = await post('/v1/chat/completions', {
    messages,
    max_tokens: CHAT_TOKENS,
    ignore_eos: true,
    stream: true,
  });
  const times: number[] = [];
  for await (const _ of reply.body ?? []) times.push(performance.now());
  const gaps = times.slice(1).map((time, at) => time - (times[at] as number));
  return { rate: (1000 * CHAT_TOKENS) / gaps.reduce((total, gap) => total + gap), longestGapMs: Math.max(...gaps) };
}

/** Tokens a second, over requests sent one after the other until `until` settles. */
async function embedUntil(until: Promise<unknown>): Promise<number> {
  let [tokens, isOver] = [0, false];
  const stop = (): void => {
    isOver = true;
  };
  until.then(stop, stop);
  const start = performance.now();
  while (!isOver) {
    const reply = await post('/v1/embeddings', { input: texts, encoding_format: 'base64' });
    tokens += ((await reply.json()) as { usage: { total_tokens: number } }).usage.total_tokens;
  }
  return (1000 * tokens) / (performance.now() - start);
}

const samples: Record<string, number>[] = [];
try {
  await chat();
  for (let round = 0; round < ROUNDS; round++) {
    const alone = await chat();
    const embeddingAlone = await embedUntil(new Promise((resolve) => setTimeout(resolve, 1000)));
    const chatting = chat();
    const [beside, embeddingBeside] = await Promise.all([chatting, embedUntil(chatting)]);
    samples.push({
      'chat alone, tokens/s': alone.rate,
      'chat beside embeddings, tokens/s': beside.rate,
      'longest gap in the stream alone, ms': alone.longestGapMs,
      'longest gap beside embeddings, ms': beside.longestGapMs,
      'embeddings alone, tokens/s': embeddingAlone,
      'embeddings beside chat, tokens/s': embeddingBeside,
    });
  }
} finally {
  await server.stop();
}
for (const name of Object.keys(samples[0] ?? {})) {
  const values = samples.map((sample) => sample[name] as number).sort((a, b) => a - b);
  console.log(`${name.padEnd(40)}${values[ROUNDS >> 1]?.toFixed(0)}`);
}
