/**
 * Decoding speed through HTTP on prose, with drafts and without, by turns in one server.
 * `node dist/bench/speculation/prose.js MODEL [--draft-path DRAFT] [--rounds 12] [--tokens 64] [--temperature 0]`
 */
import { availableParallelism } from 'node:os';
import { parseArgs } from 'node:util';
import { alternate, type Entrant } from '../peer/alternate.js';
import { complete, decodeRate } from '../peer/client.js';
import { rekindle } from '../peer/servers.js';
import { PROSE } from './prompts.js';

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    'draft-path': { type: 'string' },
    rounds: { type: 'string', default: '12' },
    tokens: { type: 'string', default: '64' },
    temperature: { type: 'string', default: '0' },
    threads: { type: 'string', default: `${availableParallelism()}` },
  },
});
const [model] = positionals;
if (!model) throw new Error('name a model that speaks ChatML');

const { start } = rekindle(flags['draft-path'] ? ['--draft-path', flags['draft-path']] : []);
const server = await start({ model, threads: Number(flags.threads), slots: 1, context: 2048 });
const texts: string[] = [];

function entrant(speculate: boolean): Entrant {
  const measure = async (round: number): Promise<number> => {
    const timed = await complete(server, {
      prompt: PROSE[round % PROSE.length],
      max_tokens: Number(flags.tokens),
      temperature: Number(flags.temperature),
      seed: round,
      speculate,
    });
    texts[round] ??= timed.text;
    if (timed.text !== texts[round]) throw new Error(`drafts changed the text of round ${round + 1}`);
    return decodeRate(timed);
  };
  return { name: speculate ? 'drafts' : 'plain', measure };
}

try {
  const { ours, peer, ratio, ratios } = await alternate(entrant(true), [entrant(false)], Number(flags.rounds));
  console.log(`${ours.toFixed(1)} tokens/s against ${peer.toFixed(1)} without drafts; the texts are the same`);
  console.log(`ratio ${ratio.toFixed(3)}, the median of ${ratios.map((value) => value.toFixed(2)).join(', ')}`);
} finally {
  await server.stop();
}
