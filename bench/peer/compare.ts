/**
 * Rekindle beside llama.cpp, through HTTP, on the same files and threads.
 * `node dist/bench/peer/compare.js LLAMA_CPP_BIN MODEL.gguf... [--work decode,prefill] [--rounds 5] [--threads 2]`
 */
import { availableParallelism } from 'node:os';
import { basename } from 'node:path';
import { parseArgs } from 'node:util';
import { alternate, type Comparison, type Entrant } from './alternate.js';
import { type Contender, LLAMA_CPP_SETTINGS, llamaCpp, rekindle, type Server, type Setup } from './servers.js';
import { WORKS, type Work, warmUp } from './works.js';

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    work: { type: 'string', default: 'decode,prefill' },
    rounds: { type: 'string', default: '5' },
    threads: { type: 'string', default: `${availableParallelism()}` },
  },
});
const [folder, ...models] = positionals;
if (!folder || models.length === 0) throw new Error("name the folder of llama.cpp's programs, and a GGUF file or more");
const [rounds, threads] = [Number(flags.rounds), Number(flags.threads)];
const contenders = [rekindle(), ...LLAMA_CPP_SETTINGS.map((settings) => llamaCpp(folder, settings))];

function compare([ours, ...peers]: Entrant[], lowerIsBetter?: boolean): Promise<Comparison> {
  return alternate(ours as Entrant, peers, rounds, lowerIsBetter);
}

/** All servers stay loaded. They use no CPU while they wait. */
async function compareWork(model: string, { slots, context, run, lowerIsBetter }: Work): Promise<Comparison> {
  const servers: Server[] = [];
  try {
    const entrants: Entrant[] = [];
    for (const { name, start } of contenders) {
      const server = await start({ model, threads, slots, context });
      servers.push(server);
      await warmUp(server);
      entrants.push({ name, measure: (round) => run(server, round) });
    }
    return await compare(entrants, lowerIsBetter);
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
  return compare(contenders.map(entrantOf), true);
}

for (const model of models) {
  for (const name of flags.work.split(',')) {
    const work = WORKS[name];
    if (!work && name !== 'launch') throw new Error(`--work takes ${Object.keys(WORKS).join(', ')} and launch`);
    const { ours, peer, peerName, ratio, ratios } = await (work ? compareWork(model, work) : compareLaunch(model));
    console.log(
      `${basename(model)} ${name}: ${ours.toPrecision(3)} against ${peer.toPrecision(3)} ${work?.unit ?? 's'}`,
      `(${peerName}), ratio ${ratio.toFixed(2)} [${ratios.map((each) => each.toFixed(2)).join(' ')}]`,
    );
  }
}
