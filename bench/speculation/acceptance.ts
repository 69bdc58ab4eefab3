/**
 * The acceptance length of a draft that scripts/dflash/train.py made: tokens for each step, with whole blocks checked.
 * `node dist/bench/speculation/acceptance.js TARGET DRAFT_FOLDER [--prompts 32] [-- SERVE_FLAGS]`
 * It fails if the length on the training prompts is below 2, which is how a wrong tap or row would show.
 */
import { readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import type { Timings } from '../../src/turn/stats.js';
import { rekindle } from '../peer/servers.js';

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: { prompts: { type: 'string', default: '32' } },
});
const [model, folder, ...serveFlags] = positionals;
if (!model || !folder) throw new Error("name the target, and the draft's folder");
const { replyTokens, ...sets } = JSON.parse(readFileSync(join(folder, 'prompts.json'), 'utf8')) as {
  replyTokens: number;
  training: string[];
  fresh: string[];
};

const { start } = rekindle(['--draft-path', folder, '--draft-length', '63', ...serveFlags]);
const server = await start({ model, threads: availableParallelism(), slots: 1, context: 2048 });
try {
  for (const [name, prompts] of Object.entries(sets)) {
    let [tokens, drafted, accepted] = [0, 0, 0];
    for (const content of prompts.slice(0, Number(flags.prompts))) {
      const body = JSON.stringify({ messages: [{ role: 'user', content }], temperature: 0, max_tokens: replyTokens });
      const response = await fetch(`${server.url}/v1/chat/completions`, { method: 'POST', body });
      if (!response.ok) throw new Error(await response.text());
      const { timings } = (await response.json()) as { timings: Timings };
      tokens += timings.decode_tokens;
      drafted += timings.drafted_tokens;
      accepted += timings.accepted_tokens;
    }
    // Each step gives one token beside the draft tokens that it accepts.
    const length = tokens / (tokens - accepted);
    console.log(`${name} prompts: ${length.toFixed(2)} tokens a step; ${accepted} of ${drafted} draft tokens accepted`);
    if (name === 'training' && length < 2) process.exitCode = 1;
  }
} finally {
  await server.stop();
}
