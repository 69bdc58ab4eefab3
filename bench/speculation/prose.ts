/**
 * Decoding speed through HTTP on prose, with drafts and without, by turns in one server. A shared machine drifts by
 * more than the margin within seconds, so each reply is made in short pieces, and each piece both ways.
 * With `--plain-server` the other side is a second server, which has loaded no draft.
 * `node dist/bench/speculation/prose.js MODEL [--draft-path DRAFT] [--rounds 72] [--tokens 16] [--temperature 0]`
 */
import { availableParallelism } from 'node:os';
import { parseArgs } from 'node:util';
import { alternate, type Entrant } from '../peer/alternate.js';
import { complete, decodeRate } from '../peer/client.js';
import { rekindle, type Server } from '../peer/servers.js';
import { PROSE } from './prompts.js';

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    'draft-path': { type: 'string' },
    'plain-server': { type: 'boolean' },
    rounds: { type: 'string', default: '72' },
    tokens: { type: 'string', default: '16' },
    temperature: { type: 'string', default: '0' },
    threads: { type: 'string', default: `${availableParallelism()}` },
  },
});
const [model] = positionals;
if (!model) throw new Error('name a model that speaks ChatML');

const { start } = rekindle(flags['draft-path'] ? ['--draft-path', flags['draft-path']] : []);
const setup = { model, threads: Number(flags.threads), slots: 1, context: 2048 };
const server = await start(setup);
let plainServer: Server | undefined;
const texts: string[] = [];
const rounds = Number(flags.rounds);
const piecesInReply = Math.ceil(rounds / PROSE.length);
const seconds = { drafts: 0, plain: 0 };

function entrant(speculate: boolean): Entrant {
  const name = speculate ? 'drafts' : 'plain';
  const measure = async (round: number): Promise<number> => {
    const reply = Math.floor(round / piecesInReply);
    const timed = await complete(speculate ? server : (plainServer ?? server), {
      prompt: PROSE[reply] + texts.slice(reply * piecesInReply, round).join(''),
      ignore_eos: true,
      max_tokens: Number(flags.tokens),
      temperature: Number(flags.temperature),
      seed: round,
      speculate,
    });
    texts[round] ??= timed.text;
    if (timed.text !== texts[round]) throw new Error(`drafts changed the text of round ${round + 1}`);
    seconds[name] += (timed.tokens - 1) / decodeRate(timed);
    return decodeRate(timed);
  };
  return { name, measure };
}

try {
  if (flags['plain-server']) plainServer = await rekindle().start(setup);
  const { ours, peer, ratio } = await alternate(entrant(true), [entrant(false)], rounds);
  console.log(`${ours.toFixed(1)} tokens/s against ${peer.toFixed(1)} without drafts; the texts are the same`);
  console.log(
    `median ratio ${ratio.toFixed(3)}; over all pieces together ${(seconds.plain / seconds.drafts).toFixed(3)}`,
  );
  const metrics = await (await fetch(`${server.url}/metrics`)).text();
  console.log(metrics.match(/^\S*(drafted|accepted)_tokens\S* \d+$/gm)?.join('\n'));
} finally {
  await Promise.all([server.stop(), plainServer?.stop()]);
}
