/** The same logits, bit for bit, however they were computed. */
import { createHash } from 'node:crypto';
import { beforeAll, describe, expect, test } from 'vitest';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { realModel } from '../support/real-model.js';
import { type TinyOptions, tinyModel } from '../support/tiny-model.js';
import { randomTokens, typeCases } from './cases.js';
import { type Generate, type Run, withEngine } from './engine.js';

const reply = { maxTokens: 6 };

function bitsOf({ tokens }: Run) {
  return tokens.map(
    ({ id, logits }) =>
      `${id} ${createHash('sha1')
        .update(logits as Float32Array)
        .digest('hex')}`,
  );
}

async function inTurn(generate: Generate, prompts: number[][]) {
  const bits = [];
  for (const prompt of prompts) bits.push(bitsOf(await generate(prompt, reply)));
  return bits;
}

async function atOnce(generate: Generate, prompts: number[][]) {
  return (await Promise.all(prompts.map((prompt) => generate(prompt, reply)))).map(bitsOf);
}

const models: Record<string, TinyOptions> = {
  'llama quantised at load': { family: 'llama' },
  'qwen2 in BF16': { family: 'qwen2', format: 'gguf' },
  'qwen3 with a window': { family: 'qwen3', window: 37, headSize: 128 },
  'muse glimmer': { family: 'muse_glimmer' },
  'gpt-oss in MXFP4': { family: 'gpt_oss', expertType: 'MXFP4' },
  'qwen3-moe quantised at load': { family: 'qwen3_moe' },
  ...Object.fromEntries(Object.entries(typeCases).map(([type, options]) => [`qwen3 in ${type}`, options])),
};

describe.each(Object.entries(models))('%s', (_, options) => {
  const checkpoint = openCheckpoint(tinyModel(options));
  // The longest crosses several pages and attention tiles, and the last shares its start.
  const long = randomTokens('long', 300);
  const others = [1, 2, 17, 64].map((length) => randomTokens(`other ${length}`, length));
  const prompts = [long, ...others, [...long.slice(0, 101), ...others[2]]];
  const context = { maxContext: 512 };
  let cold: string[][];

  beforeAll(async () => {
    cold = await withEngine(checkpoint, { ...context, warmResume: false }, (generate) => inTurn(generate, prompts));
    expect(cold.map((bits) => bits.length)).toEqual(prompts.map(() => reply.maxTokens));
  });

  test.each([
    { chunkTokens: 1, threads: 1 },
    { chunkTokens: 7, threads: 2 },
    { chunkTokens: 33, threads: 3 },
    { chunkTokens: 512, threads: 2 },
  ])('in a batch, with chunks of $chunkTokens on $threads threads', async (settings) => {
    expect(await withEngine(checkpoint, { ...context, ...settings }, (generate) => atOnce(generate, prompts))).toEqual(
      cold,
    );
  });

  test('warm, when a repeated prompt prefills one token', () =>
    withEngine(checkpoint, context, async (generate) => {
      expect((await generate(long.slice(0, 45))).cachedTokens).toBe(0);
      const extended = await generate(long, reply);
      expect(extended.cachedTokens).toBe(45);
      const repeated = await generate(long, reply);
      expect(repeated.cachedTokens).toBe(long.length - 1);
      expect([extended, repeated].map(bitsOf)).toEqual([cold[0], cold[0]]);
      expect(await inTurn(generate, prompts)).toEqual(cold);
    }));

  test('with drafts, of which some are rejected', async () => {
    // With its attention weakened, it guesses right only at times.
    const { spec } = checkpoint;
    const weakened = (mixer) => ({ ...mixer, rope: mixer.rope && { ...mixer.rope, scale: 0.5 } });
    const draft = { network: { ...spec, layers: spec.layers.map((one) => ({ ...one, mixer: weakened(one.mixer) })) } };
    const request = { maxTokens: 40, sampling: { frequencyPenalty: 2 } };
    const run = (settings: object) =>
      withEngine(checkpoint, { ...context, ...settings }, (generate) => generate(others[3], request));
    const [plain, drafted] = [await run({ speculate: false }), await run({ draft, draftLength: 5 })];
    expect(drafted.acceptedTokens).toBeGreaterThan(0);
    expect(drafted.acceptedTokens).toBeLessThan(drafted.draftedTokens);
    expect(bitsOf(drafted)).toEqual(bitsOf(plain));
  });

  test('when a reply is read back as a prompt', () =>
    withEngine(checkpoint, context, async (generate) => {
      const generated = cold[0].slice(0, -1).map((bits) => Number.parseInt(bits, 10));
      expect(bitsOf(await generate([...long, ...generated]))).toEqual(cold[0].slice(-1));
    }));
});

const real = await realModel();

test.skipIf(!real)('SmolLM2-135M, cold and alone, then in a batch of small chunks, then warm', async () => {
  const checkpoint = openCheckpoint(real as string);
  const prompts = [70, 9, 1].map((length) => randomTokens(`real ${length}`, length));
  const cold = await withEngine(checkpoint, { warmResume: false }, (generate) => inTurn(generate, prompts));
  await withEngine(checkpoint, { chunkTokens: 13, threads: 2 }, async (generate) => {
    expect(await atOnce(generate, prompts)).toEqual(cold);
    const repeated = await generate(prompts[0], reply);
    expect([repeated.cachedTokens, bitsOf(repeated)]).toEqual([69, cold[0]]);
  });
});
