/**
 * The time and memory that reading an image takes, on Linux.
 * `node dist/bench/image.js MODEL [--size 640x480] [--rounds 3] [--beside] [-- SERVE FLAGS]`
 */
import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import sharp from 'sharp';
import { median } from '../src/cli/bench/measure.js';
import { complete } from './peer/client.js';
import { rekindle, workerPidOf } from './peer/servers.js';

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    size: { type: 'string', default: '640x480' },
    rounds: { type: 'string', default: '3' },
    beside: { type: 'boolean', default: false },
  },
});
const [model, ...serveFlags] = positionals;
const [width, height] = flags.size.split('x').map(Number);
if (!model || !width || !height) throw new Error('name a model, and a size such as 640x480');

const contender = rekindle(['--no-speculate', '--allow-chatml-fallback', ...serveFlags]);
const server = await contender.start({ model, threads: availableParallelism(), slots: 1, context: 0 });

function workerMegabytes(field: 'VmRSS' | 'VmHWM'): number {
  const worker = workerPidOf(server);
  const kibibytes = new RegExp(`${field}:\\s*(\\d+)`).exec(readFileSync(`/proc/${worker}/status`, 'utf8'))?.[1];
  return Math.round((1024 * Number(kibibytes)) / 1e6);
}

async function newImage(raw: { width: number; height: number; channels: 3 }): Promise<string> {
  const file = await sharp(randomBytes(3 * raw.width * raw.height), { raw })
    .jpeg()
    .toBuffer();
  return `data:image/jpeg;base64,${file.toString('base64')}`;
}

/** Seconds to the first token. */
async function read(url: string): Promise<{ seconds: number; tokens: number }> {
  const messages = [{ role: 'user', content: [{ type: 'image_url', image_url: { url } }] }];
  const start = performance.now();
  const body = JSON.stringify({ messages, max_tokens: 1 });
  const response = await fetch(`${server.url}/v1/chat/completions`, { method: 'POST', body });
  if (!response.ok) throw new Error(`${response.status}: ${await response.text()}`);
  const { usage } = (await response.json()) as { usage: { prompt_tokens: number } };
  return { seconds: (performance.now() - start) / 1000, tokens: usage.prompt_tokens };
}

async function readBesideStream(url: string): Promise<void> {
  const [arrivals, stop] = [[] as number[], new AbortController()];
  const stream = complete(
    server,
    { prompt: 'Once upon a time', max_tokens: 8000, ignore_eos: true },
    stop.signal,
    arrivals,
  );
  while (arrivals.length < 5) await Promise.race([stream, sleep(10)]);
  const first = arrivals.length;
  const { seconds } = await read(url);
  stop.abort();
  await stream.catch(() => {});
  const pauses = arrivals.slice(first).map((at, index) => at - (arrivals[first + index - 1] as number));
  console.log(`beside a stream: ${seconds.toFixed(2)} s; its longest pause: ${Math.max(...pauses).toFixed(0)} ms`);
}

try {
  const idle = workerMegabytes('VmRSS');
  const times: number[] = [];
  for (let round = 0; round < Number(flags.rounds); round++) {
    const url = await newImage({ width, height, channels: 3 });
    const [cold, warm] = [await read(url), await read(url)];
    console.log(`${cold.tokens} tokens: ${cold.seconds.toFixed(2)} s, and again ${warm.seconds.toFixed(3)} s`);
    times.push(cold.seconds);
  }
  console.log(`median: ${median(times).toFixed(2)} s`);
  console.log(`the worker: ${idle} MB before, ${workerMegabytes('VmHWM')} MB at its peak`);
  if (flags.beside) await readBesideStream(await newImage({ width, height, channels: 3 }));
} finally {
  await server.stop();
}
