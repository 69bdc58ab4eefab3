/** Notices a change of the bits in saved pages, which would make the next release trust pages that are not its own. */
import { createHash } from 'node:crypto';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { packageRoot } from '../../src/paths.js';
import { scratchFolders } from '../checkpoint/scratch.js';
import { dataUrl, imagePart, noisy, png, textPart } from '../images/pictures.js';
import { serve, user } from '../support/server/serve.js';
import { tinyDraftFiles } from '../support/tiny-draft.js';
import { tinyModel } from '../support/tiny-model.js';
import { tinyVisionGgufs } from '../support/tiny-vision.js';

/** For each kArithmeticVersion. A released row changes only with the tiny models or the prompt. */
const PINNED: Record<number, Record<string, string[]>> = {
  1: {
    avx2: ['209832f7b5ad', '488a01312d0b'],
    'avx512-vnni': ['c880b21052ab', 'b50a16d6dbc4'],
  },
  2: {
    avx2: ['209832f7b5ad', '488a01312d0b'],
    'avx512-vnni': ['632f79db9941', '84b41cea6f6e'],
  },
};
const ADVICE = 'saved KV has other bits: raise kArithmeticVersion in native/engine/disk/disk_cache.h, and add a row';

const header = readFileSync(join(packageRoot, 'native/engine/disk/disk_cache.h'), 'utf8');
const version = Number(header.match(/kArithmeticVersion = (\d+)/)?.[1]);
const cpuFlags = existsSync('/proc/cpuinfo') ? readFileSync('/proc/cpuinfo', 'utf8').split(/\s/) : [];
const scratch = scratchFolders();
const picture = imagePart(dataUrl(await png(noisy(150, 70))));

/** Of the full pages. Those of a picture have other tokens with each version of its decoder, so names are left out. */
async function savedBits(kernels: string, model: string, flags: string[], parts: object[]) {
  const state = scratch({});
  const args = [model, '--device', 'cpu', '--threads', '1', '--state-dir', state, ...flags];
  const server = await serve(args, { REKINDLE_CPU: kernels });
  // Longer than a window, and than a chunk of attention.
  const messages = [user([...parts, textPart('A long story. '.repeat(24))])];
  const { usage } = await server.chat({ messages, max_tokens: 1, temperature: 0 }).finally(server.stop);
  const pages = readdirSync(join(state, 'kv'), { recursive: true })
    .filter((name) => /\.\d$/.test(name))
    .map((name) => readFileSync(join(state, 'kv', name)))
    .filter((file) => file.readInt32LE(64) === 32)
    .map((file) => file.subarray(232));
  expect(usage.prompt_tokens).toBeGreaterThan(288);
  expect(pages.length).toBeGreaterThan(8);
  return createHash('sha256')
    .update(Buffer.concat(pages.sort(Buffer.compare)))
    .digest('hex')
    .slice(0, 12);
}

it.for([
  ['avx2', 'avx2'],
  ['avx512-vnni', 'avx512_vnni'],
])('saves the bits of its arithmetic version with the %s kernels', async ([kernels, flag], { skip }) => {
  if (!cpuFlags.includes(flag)) skip(`this CPU has no ${flag}`);
  const muse = scratch({ ...tinyVisionGgufs('muse'), ...tinyDraftFiles({ layout: 'gguf' }) });
  const bits = await Promise.all([
    savedBits(kernels, muse, [], [picture]),
    savedBits(kernels, tinyModel({ family: 'gpt_oss', expertType: 'MXFP4' }), ['--kv-type', 'q8_0'], []),
  ]);
  expect(bits, ADVICE).toEqual(PINNED[version]?.[kernels]);
});
