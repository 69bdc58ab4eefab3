/** `rekindle fit` on the headers of large models, for usual machines. It prints its table. */
import { execFileSync } from 'node:child_process';
import { statSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { packageRoot } from '../../src/paths.js';
import { scratchFolders } from '../checkpoint/scratch.js';
import { peerFolder } from '../support/peer.js';
import { launch } from '../support/server/serve.js';

const peer = peerFolder('the plans of large models');
const scratch = scratchFolders();
const GiB = 2 ** 30;
const inGiB = (bytes: number) => (bytes / GiB).toFixed(1);
const sum = (values: number[]) => values.reduce((a, b) => a + b, 0);

function sparseModel(name: string) {
  const path = join(scratch(), `${name}.gguf`);
  execFileSync(
    join(peer, 'venv/bin/python'),
    [join(packageRoot, 'bench/scale/write_gguf.py'), '--sparse', name, path],
    {
      env: { ...process.env, PYTHONPATH: join(peer, 'source/gguf-py') },
    },
  );
  return path;
}

function describePlan({ fits, context, gpu_bytes: onCards, host_bytes: onHost, cards, token_host_bytes: read }) {
  if (fits === 'no') return 'refused';
  const cached = cards.flatMap((card) => (card.spilled_expert_layers ? `${card.cached_experts}/${card.experts}` : []));
  const spill = `, host ${inGiB(onHost)}, ${(read / GiB).toFixed(2)} of it a token${cached.map((n) => `, cache ${n}`).join('')}`;
  return `${fits}, context ${context}, GPU ${onCards.map(inGiB).join('+')}${onHost ? spill : ''}`;
}

describe.skipIf(!peer)('the plan', () => {
  test.each([
    ['muse-glimmer-30b', 8192],
    ['qwen3.5-27b', 8192],
    ['qwen3.5-35b', 32_768],
    ['gemma4-26b', 32_768],
    ['gpt-oss-120b', 32_768],
  ])('of %s holds every weight within the machine, and %i tokens', async (name, floor) => {
    const path = sparseModel(name);
    const fileBytes = statSync(path).size;
    for (const cards of [[8], [12], [16], [24], [24, 24]]) {
      for (const memory of [32, 128]) {
        const flags = ['--gpu-memory', cards.map((size) => `${size}GiB`).join(), '--memory', `${memory}GiB`];
        const { status, stdout } = await launch(['fit', path, ...flags, '--json']).exited;
        const plan = JSON.parse(stdout.join('\n'));
        process.stdout.write(`${name} on ${cards.join('+')} with ${memory} GiB: ${describePlan(plan)}\n`);
        expect(status).toBe(plan.fits === 'no' ? 1 : 0);
        if (plan.fits === 'no') {
          expect(fileBytes).toBeGreaterThan((sum(cards) + memory - 20) * GiB);
          continue;
        }
        expect(plan.context).toBeGreaterThanOrEqual(floor);
        expect(plan.memory_bytes).toBeLessThanOrEqual(memory * GiB);
        expect(plan.host_bytes + sum(plan.cards.map((card) => card.weight_bytes))).toBeGreaterThan(0.99 * fileBytes);
        for (const [index, card] of plan.cards.entries())
          expect(card.bytes + card.reserved_bytes).toBeLessThanOrEqual(cards[index] * GiB);
      }
    }
  });
});
