import { describe, expect, test } from 'vitest';
import { fitToArea } from '../../models/vision/gemma4.js';
import { openDraft } from '../../src/checkpoint/draft.js';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { scratchFolders } from '../checkpoint/scratch.js';
import { bitsOf, gridSizes, withModel } from '../images/reading.js';
import { tolerances } from '../numerics/engine.js';
import { type TinyGemma, tinyGemmaFolder, tinyGemmaGgufs, tinyGemmas } from '../support/tiny-gemma/index.js';
import { gemmaId, gemmaTokenizerKeys } from '../support/tiny-gemma/tokenizer.js';
import { expected, expectSameSight, expectSameText, illustrated, imageTokens } from './cases.js';

const scratch = scratchFolders();
const models = Object.entries<TinyGemma>(tinyGemmas).map(([name, model]) => ({
  name,
  ...model,
  folder: scratch(tinyGemmaFolder(model)),
  gguf: scratch(tinyGemmaGgufs(model)),
}));

describe.each(models)('$name agrees with transformers', ({ name, folder, gguf, sight, experts }) => {
  test.each([
    ['a folder', folder, { quantize: 'none' }, undefined],
    ['GGUF', gguf, {}, undefined],
    // Rounding would swap some experts.
    ...(experts ? [] : [['a folder, quantised at load', folder, {}, tolerances.roundedWeights]]),
  ])('from %s', async (_, path, settings, tolerance) => {
    await expectSameText(name, path, settings, tolerance);
    if (sight) await expectSameSight(name, path, settings, tolerance);
  });
});

test("an image gets the size that Gemma 4's processor gives it", () => {
  expect(gridSizes.map(([width, height]) => fitToArea({ width, height }, 48, 280))).toEqual(expected().sizes);
});

describe.each(models.filter(({ sight }) => sight && sight !== 'no tower'))(
  '$name has the same bits',
  ({ gguf, inputWidth }) => {
    const reply = { maxTokens: 12, sampling: { temperature: 1, seed: 5n } };
    const runAll = (settings: object, together: boolean) =>
      withModel(gguf, { ...imageTokens, ...settings }, async ({ encode, generate }) => {
        const [, first, , second] = await illustrated();
        const contents = [await illustrated(), ['Hi'], [second, 'ab ab '.repeat(9), first], await illustrated()];
        const runs = [];
        for (const prompt of await Promise.all(contents.map(encode))) {
          runs.push(generate(prompt, reply));
          if (!together) await runs.at(-1);
        }
        return Promise.all(runs);
      });

    test('cold, warm, with drafts, and in a batch whose chunks would cut its images', async () => {
      const cold = (await runAll({ warmResume: false }, false)).map(bitsOf);
      expect(cold.map((bits) => bits.length)).toEqual([12, 12, 12, 12]);
      const batched = await runAll({ chunkTokens: 13, threads: 2 }, true);
      expect([batched[3].cachedTokens > 60, batched.map(bitsOf)]).toEqual([true, cold]);
      const drafted = await runAll({ speculate: true, draftLength: 3, draftPath: gguf }, true);
      expect([drafted[1].acceptedTokens > 0, drafted.map(bitsOf)]).toEqual([true, cold]);
    });

    test('when the cache ends inside an image', () =>
      withModel(gguf, imageTokens, async ({ encode, generate }) => {
        const prompt = await encode(await illustrated());
        const cold = await withModel(gguf, imageTokens, (other) => other.generate(prompt, reply));
        // A key that differs from its fourth word on makes a match of three rows.
        const [first, second] = prompt.pictures;
        const other = { ...second, key: second.key.with(3, 0) };
        await generate({ ...prompt, pictures: [first, other] }, { resumePoints: [second.position + 3] });
        const warm = await generate(prompt, reply);
        expect([warm.cachedTokens, bitsOf(warm)]).toEqual([second.position + (inputWidth ? 3 : 0), bitsOf(cold)]);
      }));
  },
);

describe('loading', () => {
  const edge = tinyGemmas['Gemma 4 with shared layers'];
  const withConfig = (model: TinyGemma, keys: object) => {
    const files = tinyGemmaFolder({ ...model, sight: undefined });
    return scratch({ ...files, 'config.json': { ...files['config.json'], ...keys } });
  };

  test.each(models)(
    '$name stops where its turn ends, though its files name one stop token',
    ({ type, folder, gguf }) => {
      const stops = type === 'gemma3' ? ['<eos>', '<end_of_turn>'] : ['<eos>', '<turn|>', '<|tool_response>'];
      for (const path of [folder, gguf]) expect(openCheckpoint(path).stopTokenIds).toEqual(stops.map(gemmaId));
    },
  );

  test('text that quotes the markup of a GGUF is not encoded as markup', () =>
    withModel(models[0].gguf, {}, async ({ encode }) => {
      const quoted = ['<|tool_call>', '<tool_response|>', '<|"|>', '<channel|>'];
      const { ids } = await encode([quoted.join('')]);
      expect(quoted.filter((spelling) => ids.includes(gemmaId(spelling)))).toEqual([]);
      expect(ids.filter((id) => id === gemmaId('<bos>'))).toHaveLength(1);
    }));

  test('a small Gemma 3 is a draft for one with vision, which has one more row', () => {
    const [large, small] = models.filter(({ type }) => type === 'gemma3');
    const keys = gemmaTokenizerKeys(['<image_soft_token>']);
    for (const target of [large.folder, scratch(tinyGemmaGgufs(large, keys))]) {
      for (const draft of [small.folder, small.gguf, scratch(tinyGemmaGgufs(small, keys))]) {
        expect(openDraft(draft, openCheckpoint(target)).kind).toBe('model');
      }
    }
  });

  test("a GGUF of 62 layers gets the scale of Gemma 3's 27B", () => {
    const model = { type: 'gemma3', layers: 'lllllg'.repeat(11).slice(0, 62), headSize: 16 } as const;
    expect(openCheckpoint(scratch(tinyGemmaGgufs(model))).spec.layers[0].mixer.scale).toBe((128 / 2) ** -0.5);
  });

  test.each([
    [edge, { model_type: 'gemma3n_text' }, 'the architecture "gemma3n_text" is not supported'],
    [edge, { use_bidirectional_attention: 'all' }, 'use_bidirectional_attention = "all"'],
    [edge, { hidden_activation: 'relu' }, 'hidden_activation = "relu"'],
    [edge, { num_kv_shared_layers: 4 }, 'shares the KV of an earlier layer of its kind, and there is none'],
    [edge, { hidden_size_per_layer_input: 0 }, 'is not part of a gemma4_text network'],
    [tinyGemmas['Gemma 3'], { attn_logit_softcapping: 50 }, 'attn_logit_softcapping = 50'],
  ])('a network that cannot run is refused by name (%#)', (model, keys, cause) => {
    expect(() => openCheckpoint(withConfig(model, keys))).toThrow(cause);
  });
});
