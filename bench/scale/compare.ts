/**
 * Rekindle beside llama.cpp on a file so large that only one of them can hold it at a time. Linux only.
 * `node dist/bench/scale/compare.js LLAMA_CPP_BIN MODEL.gguf [--work one,eight,prefill] [--tokens 24] [--rounds 3]
 * [--peer='--repack -fa on']...`
 */
import { readFileSync, statSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { parseArgs } from 'node:util';
import { median } from '../../src/cli/bench/measure.js';
import { complete, decodeRate, firstTokenSeconds } from '../peer/client.js';
import { childrenOf, LLAMA_CPP_SETTINGS, llamaCpp, rekindle, type Server } from '../peer/servers.js';

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    work: { type: 'string', default: 'one,eight,prefill' },
    tokens: { type: 'string', default: '24' },
    rounds: { type: 'string', default: '3' },
    peer: { type: 'string', multiple: true, default: LLAMA_CPP_SETTINGS.map((settings) => settings.join(' ')) },
  },
});
const [folder, model] = positionals;
if (!folder || !model) throw new Error("name the folder of llama.cpp's programs, and a GGUF file");
const [CLIENTS, PREFILLED] = [8, 512];

/** Unlike a forced token, a free reply sends each client to experts of its own. */
function request(seed: number, length: number, tokens: number): object {
  return {
    prompt: Array.from({ length }, (_, at) => 300 + ((7919 * seed + 104_729 * at) % 100_000)),
    max_tokens: tokens,
  };
}

/** Each gives tokens a second. */
const WORKS: Record<string, (server: Server) => Promise<number>> = {
  one: async (server) => decodeRate(await complete(server, request(1, 2, Number(flags.tokens)))),
  async eight(server) {
    const start = performance.now();
    const replies = await Promise.all(
      Array.from({ length: CLIENTS }, (_, client) => complete(server, request(2 + client, 1, Number(flags.tokens)))),
    );
    return (1000 * replies.reduce((sum, { tokens }) => sum + tokens, 0)) / (performance.now() - start);
  },
  prefill: async (server) => PREFILLED / firstTokenSeconds(await complete(server, request(99, PREFILLED, 1))),
};

/** The peaks of a process and of its descendants, added up. */
function peakBytes(pid: number): number {
  const own = Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]) * 1024;
  return childrenOf(pid).reduce((sum, child) => sum + peakBytes(child), own);
}

const works = flags.work.split(',').map((name) => {
  const run = WORKS[name];
  if (!run) throw new Error(`--work takes ${Object.keys(WORKS).join(', ')}`);
  return { name, run, rates: new Map<string, number[]>() };
});
const ours = rekindle();
const peers = flags.peer.map((settings) => llamaCpp(folder, settings.split(' ')));
const gigabytes = (bytes: number): string => `${(bytes / 1e9).toFixed(2)} GB`;
console.log(`${model}: ${gigabytes(statSync(model).size)}`);

for (let round = 0; round < Number(flags.rounds); round++) {
  for (const { name, start } of round % 2 === 0 ? [ours, ...peers] : [...peers, ours]) {
    const launchedAt = performance.now();
    const server = await start({ model, threads: availableParallelism(), slots: CLIENTS, context: 1024 });
    try {
      await complete(server, request(0, 1, 2));
      const figures = [`ready in ${((performance.now() - launchedAt) / 1000).toFixed(0)} s`];
      for (const { name: work, run, rates } of works) {
        const rate = await run(server);
        rates.set(name, [...(rates.get(name) ?? []), rate]);
        figures.push(`${work} ${rate.toPrecision(3)}`);
      }
      console.log(`  ${name}: ${figures.join(', ')}, peak ${gigabytes(peakBytes(server.pid))}`);
    } finally {
      await server.stop();
    }
  }
}

for (const { name, rates } of works) {
  const of = (contender: { name: string }): number[] => rates.get(contender.name) as number[];
  const best = peers.reduce((a, b) => (median(of(a)) > median(of(b)) ? a : b));
  const ratios = of(ours).map((rate, round) => rate / (of(best)[round] as number));
  console.log(
    `${name}: ${median(of(ours)).toPrecision(3)} against ${median(of(best)).toPrecision(3)} tokens/s (${best.name}),`,
    `ratio ${median(ratios).toFixed(2)} [${ratios.map((ratio) => ratio.toFixed(2)).join(' ')}]`,
  );
}
