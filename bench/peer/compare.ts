/**
 * Rekindle beside llama.cpp, through HTTP, on the same files and threads.
 * `node dist/bench/peer/compare.js LLAMA_CPP_BIN MODEL.gguf... [--work decode,prefill] [--rounds 5] [--threads 2]
 * [--peer='--repack -fa on']... [--json FILE]`
 */
import { appendFileSync, statSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { basename } from 'node:path';
import { parseArgs } from 'node:util';
import { median } from '../../src/cli/bench/measure.js';
import { loadAddon } from '../../src/worker/addon.js';
import { alternate, type Comparison, type Entrant } from './alternate.js';
import type { Row } from './row.js';
import { type Contender, LLAMA_CPP_SETTINGS, llamaCpp, rekindle, type Server, type Setup } from './servers.js';
import { WORKS, type Work, warmUp } from './works.js';

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    work: { type: 'string', default: 'decode,prefill' },
    rounds: { type: 'string', default: '5' },
    threads: { type: 'string', default: `${availableParallelism()}` },
    peer: { type: 'string', multiple: true },
    json: { type: 'string' },
  },
});
const [folder, ...models] = positionals;
if (!folder || models.length === 0) throw new Error("name the folder of llama.cpp's programs, and a GGUF file or more");
const [rounds, threads] = [Number(flags.rounds), Number(flags.threads)];
const kernels = process.env.REKINDLE_CPU;

function contendersFor(slots: number, also: string[] = []): Contender[] {
  const layouts = slots > 1 ? [['--no-kv-unified'], ['--kv-unified']] : [[]];
  const every = LLAMA_CPP_SETTINGS.flatMap((settings) => layouts.map((layout) => [...settings, ...layout, ...also]));
  const chosen = flags.peer?.map((settings) => settings.split(' ')) ?? every;
  return [rekindle(), ...chosen.map((settings) => llamaCpp(folder as string, settings))];
}

/** Measures the bandwidth just before each of our rounds. With a tied head, a token reads about the whole file. */
function besideBandwidth({ name, measure }: Entrant, model: string, shares: number[]): Entrant {
  return {
    name,
    async measure(round) {
      const bandwidth = loadAddon().measureBandwidth(threads);
      const rate = await measure(round);
      shares.push((rate * statSync(model).size) / bandwidth);
      return rate;
    },
  };
}

function compare([ours, ...peers]: Entrant[], lowerIsBetter?: boolean): Promise<Comparison> {
  return alternate(ours as Entrant, peers, rounds, lowerIsBetter);
}

/** All servers stay loaded. They use no CPU while they wait. */
async function compareWork(model: string, work: Work): Promise<Comparison & { bandwidthShare?: number }> {
  const { slots, context, run, lowerIsBetter } = work;
  const servers: Server[] = [];
  try {
    const entrants: Entrant[] = [];
    for (const { name, start } of contendersFor(slots)) {
      const server = await start({ model, threads, slots, context });
      servers.push(server);
      await warmUp(server);
      entrants.push({ name, measure: (round) => run(server, round) });
    }
    if (work !== WORKS.decode) return await compare(entrants, lowerIsBetter);
    const shares: number[] = [];
    const comparison = await compare(entrants.with(0, besideBandwidth(entrants[0] as Entrant, model, shares)));
    return { ...comparison, bandwidthShare: median(shares) };
  } finally {
    await Promise.all(servers.map((server) => server.stop()));
  }
}

async function secondsToFirstToken({ start }: Contender, setup: Setup): Promise<number> {
  const launchedAt = performance.now();
  const server = await start(setup);
  try {
    await warmUp(server);
    return (performance.now() - launchedAt) / 1000;
  } finally {
    await server.stop();
  }
}

function compareLaunch(model: string): Promise<Comparison> {
  const setup: Setup = { model, threads, slots: 1, context: 4096 };
  const entrantOf = (contender: Contender): Entrant => ({
    name: contender.name,
    measure: () => secondsToFirstToken(contender, setup),
  });
  return compare(contendersFor(1, ['--no-warmup', '--fit', 'off']).map(entrantOf), true);
}

for (const model of models) {
  for (const name of flags.work.split(',')) {
    const work = WORKS[name];
    if (!work && name !== 'launch') throw new Error(`--work takes ${Object.keys(WORKS).join(', ')} and launch`);
    const comparison = await (work ? compareWork(model, work) : compareLaunch(model));
    const row: Row = { model: basename(model, '.gguf'), work: name, unit: work?.unit ?? 's', kernels, ...comparison };
    console.log(
      `${row.model} ${name}${kernels ? ` on ${kernels}` : ''}: ${row.ours.toPrecision(3)} against ${row.peer.toPrecision(3)} ${row.unit}`,
      `(${row.peerName}), ratio ${row.ratio.toFixed(2)} [${row.ratios.map((each) => each.toFixed(2)).join(' ')}]`,
      row.bandwidthShare === undefined ? '' : `${Math.round(100 * row.bandwidthShare)}% of the bandwidth`,
    );
    if (flags.json) appendFileSync(flags.json, `${JSON.stringify(row)}\n`);
  }
}
