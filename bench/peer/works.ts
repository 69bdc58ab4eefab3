/** What both servers are asked to do. */
import { setTimeout as sleep } from 'node:timers/promises';
import { complete, decodeRate, firstTokenSeconds, type Timed } from './client.js';
import type { Server } from './servers.js';

export interface Work {
  unit: string;
  lowerIsBetter?: boolean;
  slots: number;
  context: number;
  run(server: Server, round: number): Promise<number>;
}

export const DECODED = 64;
const PREFILLED = 512;
const CLIENTS = 8;

/** Ordinary ids of any vocabulary. Two seeds share no prefix. */
export function randomIds(count: number, seed: number): number[] {
  let state = 7919 * (seed + 1);
  return Array.from({ length: count }, () => {
    state = (state * 48271) % 0x7fffffff;
    return 300 + (state % 10_000);
  });
}

/** The bias keeps a reply from ending early, and makes each token visible text. */
export const unending = (prompt: number[], tokens: number): object => ({
  prompt,
  max_tokens: tokens,
  logit_bias: { 1000: 100 },
});

async function decoded(server: Server, prompt: number[], tokens: number): Promise<Timed> {
  const reply = await complete(server, unending(prompt, tokens));
  if (reply.tokens !== tokens) throw new Error(`a reply has ${reply.tokens} tokens, and not ${tokens}`);
  return reply;
}

const deep = (depth: number, tokens: number, round: number): number[] => [
  ...randomIds(depth, 99),
  ...randomIds(tokens, round),
];

const PIECE = 2048;
const havingThePast = new WeakSet<Server>();

/** In pieces, because `fetch` gives up on a server that says nothing for five minutes. */
async function readThePast(server: Server, depth: number): Promise<void> {
  if (havingThePast.has(server)) return;
  for (let end = PIECE; end < depth; end += PIECE) await complete(server, unending(deep(end, 0, 0), 1));
  havingThePast.add(server);
}

/** The deep works share the start of their prompts, which each server reads only once. */
export const worksAt = (depth: number): Record<string, Work> => ({
  decode: {
    unit: 'tokens/s',
    slots: 1,
    context: 1024,
    run: async (server, round) => decodeRate(await decoded(server, randomIds(8, round), DECODED)),
  },
  prefill: {
    unit: 'tokens/s',
    slots: 1,
    context: 1024,
    run: async (server, round) =>
      PREFILLED / firstTokenSeconds(await complete(server, unending(randomIds(PREFILLED, 100 + round), 1))),
  },
  clients: {
    unit: 'tokens/s',
    slots: CLIENTS,
    context: 256,
    async run(server, round) {
      const start = performance.now();
      const prompts = Array.from({ length: CLIENTS }, (_, client) => randomIds(4, CLIENTS * round + client));
      const replies = await Promise.all(prompts.map((prompt) => decoded(server, prompt, 32)));
      return (1000 * replies.reduce((sum, { tokens }) => sum + tokens, 0)) / (performance.now() - start);
    },
  },
  'deep-decode': {
    unit: 'tokens/s',
    slots: 1,
    context: depth + 1024,
    async run(server, round) {
      await readThePast(server, depth);
      return decodeRate(await decoded(server, deep(depth, 8, round), DECODED));
    },
  },
  'deep-prefill': {
    unit: 'tokens/s',
    slots: 1,
    context: depth + 1024,
    async run(server, round) {
      await readThePast(server, depth);
      await complete(server, unending(deep(depth, 1, 200 + round), 1));
      return PREFILLED / firstTokenSeconds(await complete(server, unending(deep(depth, PREFILLED, 100 + round), 1)));
    },
  },
  pause: {
    unit: 's',
    lowerIsBetter: true,
    slots: 2,
    context: 4096,
    async run(server, round) {
      const arrivals: number[] = [];
      const leave = new AbortController();
      const stream = complete(server, unending(randomIds(8, round), 4000), leave.signal, arrivals);
      while (arrivals.length < 4) await Promise.race([stream, sleep(10)]);
      await complete(server, unending(randomIds(4000, 100 + round), 1));
      const times = [...arrivals, performance.now()];
      leave.abort();
      await stream.catch(() => {});
      return Math.max(...times.slice(1).map((time, index) => time - (times[index] as number))) / 1000;
    },
  },
});

export async function warmUp(server: Server): Promise<void> {
  await complete(server, unending(randomIds(2, 1000), 1));
}
