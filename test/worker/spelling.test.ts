/** What a worker that was started by hand says once it runs. `process.test.ts` has the errors of its start. */
import { once } from 'node:events';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { EmbedRequest, Image } from '../../proto/generated/worker.js';
import { scratchFolders } from '../checkpoint/scratch.js';
import { noisy, png } from '../images/pictures.js';
import { tinyModel } from '../support/tiny-model.js';
import { tinyVisionGgufs } from '../support/tiny-vision.js';
import { promptOf, tokenIds } from './segments.js';
import { scratchFolder, startWorker } from './spawned-worker.js';

const scratch = scratchFolders();

it("spells flags the worker's way in refusals and in the status of a failed call", async () => {
  const worker = await startWorker(scratch(tinyVisionGgufs('muse')), ['--max_image_pixels', '1']);
  const image = Image.fromPartial({ encoding: 'base64', data: (await png(noisy(8, 8))).toString('base64') });
  expect((await worker.unary('checkImage', image)).refusal).toContain('(--max_image_pixels)');
  await expect(worker.unary('embed', EmbedRequest.create())).rejects.toThrow('no --embedding_model');
});

it("spells flags the worker's way in notes", async () => {
  const worker = await startWorker(scratch(tinyVisionGgufs('smolvlm')), ['--max_image_tokens', '1']);
  expect((await worker.describe()).notes).toContainEqual(expect.stringContaining('--max_image_tokens is 1'));
});

it("spells flags the worker's way in the engine's warnings", async () => {
  const worker = await startWorker(tinyModel(), ['--kv_dir', join(scratchFolder, 'kv'), '--kv_disk', '1']);
  const warned = once(worker.child.stderr, 'data');
  await worker.generate({ prompt: promptOf(tokenIds(Array(80).fill(4))), maxTokens: 1 });
  expect(String(await warned)).toContain('larger than --kv_disk');
});
