/**
 * Decoding speed through HTTP on file edits that copy most of their input: beside plain decoding, or with `--peer`
 * beside llama.cpp's speculation. A round is one edit, on a server that has just started and so remembers nothing.
 * `node dist/bench/speculation/edits.js MODEL.gguf [--peer LLAMA_CPP_BIN [--peer-flags "FLAGS"]...] [--rounds 3]`
 */
import { availableParallelism } from 'node:os';
import { parseArgs } from 'node:util';
import { alternate, type Entrant } from '../peer/alternate.js';
import { complete, decodeRate } from '../peer/client.js';
import { type Contender, llamaCpp, rekindle } from '../peer/servers.js';
import { EDITS } from './prompts.js';

const ngrams = (match: number, draft: number): string =>
  `--spec-type ngram-simple --spec-ngram-simple-size-n ${match} --spec-ngram-simple-size-m ${draft}`;
const PEER_FLAGS = ['--repack', '--no-repack'].flatMap((repack) =>
  ['--spec-default', ngrams(2, 15), ngrams(4, 31)].map((speculation) => `${repack} ${speculation}`),
);

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    peer: { type: 'string' },
    'peer-flags': { type: 'string', multiple: true, default: PEER_FLAGS },
    rounds: { type: 'string', default: `${EDITS.length}` },
    threads: { type: 'string', default: `${availableParallelism()}` },
  },
});
const [model] = positionals;
if (!model) throw new Error('name a GGUF file of a model that speaks ChatML');
const setup = { model, threads: Number(flags.threads), slots: 1, context: 2048 };

function entrant({ name, start }: Contender): Entrant {
  const measure = async (round: number): Promise<number> => {
    const server = await start(setup);
    try {
      const timed = await complete(server, { prompt: EDITS[round % EDITS.length], max_tokens: 400 });
      console.log(`edit ${round + 1}: ${timed.tokens} tokens at ${decodeRate(timed).toFixed(1)}/s, ${name}`);
      return decodeRate(timed);
    } finally {
      await server.stop();
    }
  };
  return { name, measure };
}

const { peer: folder } = flags;
const others = folder ? flags['peer-flags'].map((words) => llamaCpp(folder, words.split(' '))) : [rekindle()];
const { ours, peer, peerName, ratio, ratios } = await alternate(
  entrant(rekindle([])),
  others.map(entrant),
  Number(flags.rounds),
);
console.log(`${ours.toFixed(1)} tokens/s against ${peer.toFixed(1)} for ${peerName}`);
console.log(`ratio ${ratio.toFixed(2)}, the median of ${ratios.map((value) => value.toFixed(2)).join(', ')}`);
