import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { nearestGrid } from '../../models/vision/nearest-grid.js';
import { fitToCells } from '../../models/vision/qwen3-5.js';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { openVision } from '../../src/checkpoint/vision.js';
import { scratchFolders } from '../checkpoint/scratch.js';
import { tinyDraftFiles } from '../support/tiny-draft.js';
import { tinyModel } from '../support/tiny-model.js';
import { tinyProjector, tinyVisionFolder, tinyVisionGgufs } from '../support/tiny-vision.js';
import { noisy, png } from './pictures.js';
import { bitsOf, cases, expectAgreement, expected, gridSizes, read, withModel } from './reading.js';

const scratch = scratchFolders();
const kinds = ['smolvlm', 'muse', 'qwen'] as const;
const folders = Object.fromEntries(kinds.map((kind) => [kind, scratch(tinyVisionFolder(kind))]));
const ggufs = Object.fromEntries(kinds.map((kind) => [kind, scratch(tinyVisionGgufs(kind))]));

describe.each(Object.entries(cases))('%s', (name, { kind, content }) => {
  test.each([
    ['a folder', folders[kind], { quantize: 'none' }, undefined],
    // Weights and inputs are rounded to 8 bits in every layer of the tower and of the text model.
    ['a folder, quantised at load', folders[kind], {}, 0.1],
    ['GGUF', ggufs[kind], {}, undefined],
  ])('agrees with transformers, from %s', async (_, path, settings, tolerance) => {
    const actual = await withModel(path, settings, async (model) => read(model, await content()));
    expectAgreement(actual, expected()[name], tolerance);
  });
});

test('an image gets the grid that transformers gives it', () => {
  expect(gridSizes.map(([width, height]) => nearestGrid({ width, height }, 28, 4096))).toEqual(expected().grids);
});

test("an image gets the size that Qwen's processor gives it, or is refused with it", async () => {
  const fitted = gridSizes.map(([width, height]) =>
    Math.max(width / height, height / width) > 200 ? null : fitToCells({ width, height }, 32, 65_536, 4096 * 1024),
  );
  expect(fitted).toEqual(expected().qwenSizes);
  await withModel(ggufs.qwen, {}, async ({ encode }) => {
    await expect(encode([await png(noisy(402, 2))])).rejects.toThrow('one side is over 200 times the other');
  });
});

test('a hybrid gives the same bits cold, from a snapshot inside an image, and with its MTP head', async () => {
  const content = await cases['qwen, a wide image and a tall one that is enlarged'].content();
  const reply = { maxTokens: 12, sampling: { temperature: 1, seed: 5n } };
  const cold = await withModel(ggufs.qwen, {}, async ({ encode, generate }) => generate(await encode(content), reply));
  await withModel(ggufs.qwen, { speculate: true, draftLength: 3, chunkTokens: 33 }, async ({ encode, generate }) => {
    const prompt = await encode(content);
    const inside = prompt.pictures[1].position + 9;
    await generate(await encode([...content.slice(0, -1), '!']), { resumePoints: [inside] });
    const warm = await generate(prompt, reply);
    expect([warm.cachedTokens, warm.draftedTokens > 0, bitsOf(warm)]).toEqual([inside, true, bitsOf(cold)]);
  });
});

describe('prompts with images', () => {
  const reply = { maxTokens: 90, sampling: { temperature: 0.5, seed: 5n } };
  const [first, second] = [png(noisy(150, 80)), png(noisy(150, 80, 'another'))];
  const contents = async () => [
    ['Is ', await first, ' ripe?'],
    ['Is ', await second, ' ripe?'],
    [await second, 'ab ab', await first, 'ab', await first, 'ab'],
    ['Is ', await first, ' ripe?'],
  ];

  test('give the same bits alone, batched, preempted and with each kind of draft', async () => {
    const runAll = (settings: object, together: boolean) =>
      withModel(ggufs.muse, settings, async ({ encode, generate, engine }) => {
        const runs = [];
        for (const prompt of await Promise.all((await contents()).map(encode))) {
          runs.push(generate(prompt, reply));
          if (!together) await runs.at(-1);
        }
        const ended = await Promise.all(runs);
        return { bits: ended.map(bitsOf), drafted: ended[2].draftedTokens, ...engine.stats() };
      });
    const alone = await runAll({ warmResume: false }, false);
    expect(alone.bits.map((bits) => bits.length)).toEqual([90, 90, 90, 90]);
    expect(alone.bits[1][0]).not.toEqual(alone.bits[0][0]);
    expect(await runAll({ threads: 2 }, true)).toMatchObject({ bits: alone.bits, encodedPictures: 2 });

    const squeezed = await runAll({ maxContext: 192, kvMemory: 300 << 10 }, true);
    expect(squeezed).toMatchObject({ bits: alone.bits, encodedPictures: 2 });
    expect(squeezed.preemptions).toBeGreaterThan(0);

    for (const draftPath of [undefined, folders.muse, scratch(tinyDraftFiles())]) {
      const drafting = await runAll({ speculate: true, draftLength: 5, draftPath }, true);
      expect(drafting.bits).toEqual(alone.bits);
      expect(drafting.drafted).toBeGreaterThan(0);
    }
  });

  test('resume between the tiles of an image, and ask for no pixels once it is cached', () =>
    withModel(ggufs.smolvlm, {}, async ({ encode, generate, engine, hooks }) => {
      const prompt = await encode([await first, 'What?']);
      const [tile, next] = prompt.pictures;
      const cold = await withModel(ggufs.smolvlm, {}, (other) => other.generate(prompt));
      await generate({ ...prompt, ids: prompt.ids.slice(0, next.position), pictures: [tile] });
      const resumed = await generate(prompt);
      expect(resumed.cachedTokens).toBe(next.position);
      expect(engine.stats().encodedPictures).toBe(prompt.pictures.length);

      const asked: number[] = [];
      hooks.onPixelsSent = (id) => asked.push(id);
      const warm = await generate(prompt);
      expect(warm).toMatchObject({ cachedTokens: prompt.ids.length - 1, pictureRows: [] });
      expect([bitsOf(resumed), bitsOf(warm), asked]).toEqual([bitsOf(cold), bitsOf(cold), []]);
    }));

  test('can be cancelled while the tower runs, which then serves the next one', () =>
    withModel(ggufs.muse, {}, async ({ encode, generate, engine, hooks }) => {
      const name = 'muse, windows with ragged edges';
      hooks.onPixelsSent = (id) => {
        if (id !== 0) return;
        // A cancel that arrived together with the pixels would find the tower idle.
        const { steps } = engine.stats();
        for (let now = engine.stats(); now.steps < steps + 3 && now.encodedPictures === 0; ) now = engine.stats();
        engine.cancel(id);
      };
      const cancelled = generate(await encode([await png(noisy(900, 700))]));
      expectAgreement(await read({ encode, generate }, await cases[name].content()), expected()[name]);
      expect(await cancelled).toMatchObject({ finish: 'cancelled' });
      expect(engine.stats()).toMatchObject({ encodedPictures: 1, running: 0 });
    }));

  test('are refused by the engine unless their pictures fit them', () =>
    withModel(ggufs.muse, {}, async ({ encode, engine }) => {
      const { ids, pictures } = await encode([await first]);
      const submit = (change: object) => () =>
        engine.submit({ id: 9, prompt: ids, maxTokens: 1, pictures: [{ ...pictures[0], ...change }] });
      expect(submit({ width: 29 })).toThrow('does not give its number of rows');
      expect(submit({ position: ids.length - pictures[0].rows })).toThrow("before the prompt's last token");
      expect(submit({ key: new Uint32Array(2) })).toThrow('8 words');
    }));
});

describe('loading', () => {
  const open = (path: string, options = {}, notes: string[] = []) =>
    openVision(path, openCheckpoint(path), options, notes);
  const file = (bytes: Buffer) => join(scratch({ file: bytes }), 'file');

  test('--max-image-tokens shrinks an image, and what is set aside for it', async () => {
    const image = await png(noisy(600, 600));
    const measure = (path: string, maxImageTokens?: number) =>
      withModel(path, { maxImageTokens }, async ({ encode, facts }) => ({
        rows: (await encode([image])).pictures.reduce((sum, { rows }) => sum + rows, 0),
        bytes: facts.vision?.workingBytes,
      }));
    const [whole, shrunk] = [await measure(ggufs.muse), await measure(ggufs.muse, 30)];
    expect([whole.rows > 400, shrunk.rows]).toEqual([true, 25]);
    expect(whole.bytes - shrunk.bytes).toBeGreaterThan(16_000 * 192 * 8);
    for (const [limit, rows] of [
      [undefined, 160],
      [159, 80],
      [79, 16],
    ]) {
      expect((await measure(folders.smolvlm, limit)).rows).toBe(rows);
    }
    expect(() => open(folders.smolvlm, { maxImageTokens: 15 })).toThrow('an image takes at least 16');
  });

  test('--pos-embed-path replaces the position table', async () => {
    const { file: projector, offset, rows, columns } = open(ggufs.muse).tower.positions;
    const own = readFileSync(projector).subarray(offset, offset + 4 * rows * columns);
    const content = await cases['muse, windows with ragged edges'].content();
    const rowsWith = (posEmbedPath?: string) =>
      withModel(ggufs.muse, { posEmbedPath }, async (model) => (await read(model, content)).rows);
    expect(await rowsWith(file(own))).toEqual(await rowsWith());
    expect(await rowsWith(file(Buffer.alloc(own.length)))).not.toEqual(await rowsWith());
    expect(() => open(ggufs.muse, { posEmbedPath: file(Buffer.alloc(8)) })).toThrow(
      'has 8 bytes, but a table of 16 by 192',
    );
    expect(() => open(tinyModel(), { posEmbedPath: file(own) })).toThrow('needs a vision model');
  });

  test('an old projector has the names of its two feed-forward matrices exchanged', () => {
    const exchange = (name: string) => name.replace(/up|down/, (word) => (word === 'up' ? 'down' : 'up'));
    const old = tinyProjector('smolvlm', {}, (all) => all.map((each) => ({ ...each, name: exchange(each.name) })));
    expect(open(ggufs.smolvlm, { mmprojPath: file(old) }).tower.layers[1].up.weight.name).toBe(
      'v.blk.1.ffn_down.weight',
    );
  });

  test.each([
    [tinyProjector('muse', { 'clip.vision.projector_type': 'llava' }), 'the projector type "llava" is not supported'],
    [tinyProjector('muse', { 'clip.vision.image_mean': [0.4, 0.5, 0.5] }), 'only 0.5 is supported'],
    [tinyProjector('muse', {}, (all) => all.slice(0, -1)), 'tensor mm.2.weight is missing'],
    [tinyProjector('qwen', { 'clip.vision.is_deepstack_layers': [true, false] }), 'belongs to Qwen3-VL'],
    [tinyProjector('muse').subarray(0, 99_999), 'is cut short'],
    [tinyVisionGgufs('muse')['tiny-F32.gguf'], 'it is not a vision projector'],
  ])('a bad projector is an error if it is named, and a note if it is found (%#)', (bytes, cause) => {
    const folder = scratch({ ...tinyVisionGgufs('muse'), 'mmproj-tiny-F32.gguf': bytes });
    expect(() => open(folder, { mmprojPath: join(folder, 'mmproj-tiny-F32.gguf') })).toThrow(cause);
    const notes: string[] = [];
    expect([open(folder, {}, notes), notes]).toEqual([undefined, [expect.stringContaining(cause)]]);
  });

  test("another model's projector is passed over, though its width fits", async () => {
    const folder = scratch({ ...tinyVisionGgufs('muse'), 'mmproj-tiny-F32.gguf': tinyProjector('smolvlm') });
    const { vision, notes } = await withModel(folder, {}, ({ facts }) => facts);
    expect([vision, notes]).toEqual([undefined, [expect.stringContaining('has no <image>')]]);
  });
});
