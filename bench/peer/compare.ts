/**
 * Rekindle beside llama.cpp and ik_llama.cpp, through HTTP, on the same files and threads.
 * `node dist/bench/peer/compare.js LLAMA_CPP_BIN MODEL.gguf... [--work decode,prefill] [--rounds 5] [--threads 2]
 * [--depth 4096] [--kv-type f16] [--peer='--repack -fa on']... [--ik IK_LLAMA_CPP_BIN [--ik-peer='-rtr']...]
 * [--json FILE]`
 */
import { appendFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { basename } from 'node:path';
import { parseArgs } from 'node:util';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { around, median } from '../../src/cli/bench/measure.js';
import { bytesForOneToken } from '../../src/cli/bench/token-bytes.js';
import { type KvType, loadAddon } from '../../src/worker/addon.js';
import { alternateWithEach, type Entrant } from './alternate.js';
import type { Row } from './row.js';
import {
  type Contender,
  IK_LLAMA_CPP_SETTINGS,
  LLAMA_CPP_SETTINGS,
  llamaCpp,
  rekindle,
  type Server,
  type Setup,
} from './servers.js';
import { DECODED, type Work, warmUp, worksAt } from './works.js';

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    work: { type: 'string', default: 'decode,prefill' },
    rounds: { type: 'string', default: '5' },
    threads: { type: 'string', default: `${availableParallelism()}` },
    depth: { type: 'string', default: '4096' },
    'kv-type': { type: 'string', default: 'f16' },
    peer: { type: 'string', multiple: true },
    ik: { type: 'string' },
    'ik-peer': { type: 'string', multiple: true },
    json: { type: 'string' },
  },
});
const [folder, ...models] = positionals;
if (!folder || models.length === 0) throw new Error("name the folder of llama.cpp's programs, and a GGUF file or more");
const [rounds, threads, depth] = [Number(flags.rounds), Number(flags.threads), Number(flags.depth)];
const kvType = flags['kv-type'] as KvType;
const kernels = process.env.REKINDLE_CPU;
const works = worksAt(depth);
const names = flags.work.split(',');
if (names.some((name) => !works[name] && name !== 'launch'))
  throw new Error(`--work takes ${Object.keys(works).join(', ')} and launch`);
const readBandwidth = names.some((name) => name.endsWith('decode')) ? loadAddon().bandwidthProbe(threads) : undefined;

/** Ours alone, and then each peer in its settings. */
function contendersFor(slots: number, also: string[] = []): Contender[][] {
  const layouts = slots > 1 ? [['--no-kv-unified'], ['--kv-unified']] : [[]];
  const every = LLAMA_CPP_SETTINGS.flatMap((settings) => layouts.map((layout) => [...settings, ...layout, ...also]));
  const kv = kvType === 'f16' ? [] : ['-ctk', kvType, '-ctv', kvType];
  const settingsOf = (chosen: string[] | undefined, usual: string[][]): string[][] =>
    (chosen?.map((settings) => settings.split(' ').filter(Boolean)) ?? usual).map((settings) => [...kv, ...settings]);
  const { ik } = flags;
  return [
    [rekindle(['--no-speculate', '--kv-type', kvType])],
    settingsOf(flags.peer, every).map((settings) => llamaCpp(folder as string, settings)),
    ...(ik
      ? [settingsOf(flags['ik-peer'], IK_LLAMA_CPP_SETTINGS).map((each) => llamaCpp(ik, each, 'ik_llama.cpp'))]
      : []),
  ];
}

/** Compares, and prints a row for each peer. */
async function report(model: string, name: string, [alone, ...peers]: Entrant[][]): Promise<void> {
  const { unit = 's', lowerIsBetter = name === 'launch' } = works[name] ?? {};
  const deep = name.startsWith('deep-') ? depth : undefined;
  let ours = alone?.[0] as Entrant;
  const shares: number[] = [];
  if (readBandwidth && name.endsWith('decode')) {
    const bytes = bytesForOneToken(openCheckpoint(model).spec, kvType, (deep ?? 0) + DECODED / 2);
    const { measure } = ours;
    ours = {
      ...ours,
      async measure(round) {
        const [rate, bandwidth] = await around(readBandwidth, () => measure(round));
        shares.push((rate * bytes) / bandwidth);
        return rate;
      },
    };
  }
  for (const comparison of await alternateWithEach(ours, peers, rounds, lowerIsBetter)) {
    const bandwidthShare = shares.length > 0 ? median(shares) : undefined;
    const row: Row = {
      model: basename(model, '.gguf'),
      work: name,
      depth: deep,
      unit,
      kernels,
      bandwidthShare,
      ...comparison,
    };
    console.log(
      `${row.model} ${name}${kernels ? ` on ${kernels}` : ''}: ${row.ours.toPrecision(3)} against ${row.peer.toPrecision(3)} ${row.unit}`,
      `(${row.peerName}), ratio ${row.ratio.toFixed(2)} [${row.ratios.map((each) => each.toFixed(2)).join(' ')}]`,
      bandwidthShare === undefined ? '' : `${Math.round(100 * bandwidthShare)}% of the bandwidth`,
    );
    if (flags.json) appendFileSync(flags.json, `${JSON.stringify(row)}\n`);
  }
}

/** For works of the same slots and context. All servers stay loaded, and use no CPU while they wait. */
async function compareWorks(model: string, alike: string[]): Promise<void> {
  const { slots, context } = works[alike[0] as string] as Work;
  const contenders = contendersFor(slots);
  const servers = new Map<Contender, Server>();
  try {
    for (const contender of contenders.flat()) {
      const server = await contender.start({ model, threads, slots, context });
      servers.set(contender, server);
      await warmUp(server);
    }
    for (const name of alike) {
      const entrantOf = (contender: Contender): Entrant => ({
        name: contender.name,
        measure: (round) => (works[name] as Work).run(servers.get(contender) as Server, round),
      });
      await report(
        model,
        name,
        contenders.map((group) => group.map(entrantOf)),
      );
    }
  } finally {
    await Promise.all([...servers.values()].map((server) => server.stop()));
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

function compareLaunch(model: string): Promise<void> {
  const setup: Setup = { model, threads, slots: 1, context: 4096 };
  const entrantOf = (contender: Contender): Entrant => ({
    name: contender.name,
    measure: () => secondsToFirstToken(contender, setup),
  });
  return report(
    model,
    'launch',
    contendersFor(1, ['--no-warmup', '--fit', 'off']).map((group) => group.map(entrantOf)),
  );
}

const setupOf = (name: string): string => `${works[name]?.slots} ${works[name]?.context}`;
for (const model of models) {
  for (const setup of new Set(names.map(setupOf))) {
    const alike = names.filter((name) => setupOf(name) === setup);
    await (alike[0] === 'launch' ? compareLaunch(model) : compareWorks(model, alike));
  }
}
