/** The worker gets a reference for an image that it has checked, and asks for the file only if it has no KV for it. */
import { randomUUID } from 'node:crypto';
import { beforeAll, expect, it } from 'vitest';
import { Closing_Finish, GenerateRequest, type Image, type ImageVerdict } from '../../proto/generated/worker.js';
import { WorkerLink } from '../../src/supervisor/link.js';
import { scratchFolders } from '../checkpoint/scratch.js';
import { tinyVisionGgufs } from '../support/tiny-vision.js';
import { literal, promptOf } from '../worker/segments.js';
import { type SpawnedWorker, startWorker } from '../worker/spawned-worker.js';
import { noisy, png } from './pictures.js';

const model = scratchFolders()(tinyVisionGgufs('muse'));
const imageOf = async (seed: string): Promise<Image> => ({
  encoding: 'base64',
  mimeType: 'image/png',
  data: (await png(noisy(140, 84, seed))).toString('base64'),
});
const showing = (...images: Image[]) => ({
  prompt: promptOf(...images.map((value) => ({ content: { $case: 'image' as const, value } })), literal('Well?')),
  maxTokens: 3,
  topLogprobs: 1,
});

let worker: SpawnedWorker;
beforeAll(async () => {
  worker = await startWorker(model);
});

async function generateWith(reference: Image['reference'], answer: Image) {
  const requestId = randomUUID();
  const stream = worker.open({ requestId, ...showing({ ...answer, data: '', reference }) });
  stream.call.on('data', ({ event }) => {
    if (event.$case === 'imageWanted') void worker.unary('provideImage', { requestId, image: answer });
  });
  return stream.reply;
}

it('asks for a file once, and gives what the file itself gives', async () => {
  const image = await imageOf('a');
  const { reference } = await worker.unary<ImageVerdict>('checkImage', image);
  const [first, second] = [await generateWith(reference, image), await generateWith(reference, image)];
  expect([first, second].map(({ kinds }) => kinds.includes('imageWanted'))).toEqual([true, false]);
  const whole = await worker.generate({ ...showing(image), noCache: true });
  expect([first.tokens, second.tokens]).toEqual([whole.tokens, whole.tokens]);
});

it('takes no other file for the one that was referred to', async () => {
  const { reference } = await worker.unary<ImageVerdict>('checkImage', await imageOf('b'));
  const { closing } = await generateWith(reference, await imageOf('c'));
  expect(closing).toMatchObject({ finish: Closing_Finish.FAILED, error: expect.stringContaining('not the one') });
});

it('serves a history whose images together are larger than any message', async () => {
  const link = await WorkerLink.connect(worker.socket);
  const file = Buffer.concat([await png(noisy(28, 28, 'd'))], 15 * 2 ** 20);
  const image = { ...(await imageOf('d')), data: file.toString('base64') };
  const checked = { ...image, reference: (await link.checkImage(image)).reference };
  const request = GenerateRequest.fromPartial({ requestId: 'large', ...showing(...Array(14).fill(checked)) });
  const closing = await link.generate(request, { onAdmitted() {}, onPiece() {} }).closed.finally(() => link.close());
  expect(closing.finish).not.toBe(Closing_Finish.FAILED);
  expect(closing.completionTokens).toBeGreaterThan(0);
});
