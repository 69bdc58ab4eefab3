import { describe, expect, test } from 'vitest';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { realModel } from '../support/real-model.js';
import { tinyModel } from '../support/tiny-model.js';
import { expertCases, formatsOf, loadQuantizations, networkCases, realProbe, tinyProbe, typeCases } from './cases.js';
import { errorAgainst, read, readExactly, readUnrounded, tolerances } from './engine.js';
import { withUnlikeHeadSizes, withUnlikeKvHeads } from './unlike-layers.js';

describe.each(Object.entries(networkCases))('%s agrees with transformers', (name, options) => {
  test.each(formatsOf(options))('as a %s', async (format) => {
    const reading = await readExactly(tinyModel({ ...options, format }), tinyProbe);
    expect(errorAgainst(name, reading)).toBeLessThan(tolerances.float);
  });

  test('quantised to 8 bits at load', async () => {
    const reading = await read(openCheckpoint(tinyModel(options)), tinyProbe);
    expect(errorAgainst(name, reading)).toBeLessThan(tolerances.roundedWeights);
  });
});

describe.each(Object.entries(expertCases))('%s', (name, options) => {
  test.each(formatsOf(options))('agrees with transformers as a %s', async (format) => {
    expect(errorAgainst(name, await readExactly(tinyModel({ ...options, format }), tinyProbe))).toBeLessThan(
      tolerances.float,
    );
  });

  // With every expert in use, rounding cannot swap two.
  test('changes little when it is quantised at load, and keeps its routers', async () => {
    const path = tinyModel({ ...options, experts: 3 });
    const checkpoint = openCheckpoint(path);
    const [{ router, up }] = checkpoint.spec.layers.at(-1).feedForward;
    expect([router.weight.quantizeTo, up.weight.quantizeTo ?? up.weight.type]).toEqual([
      undefined,
      options.expertType ?? 'Q8_0',
    ]);
    const error = errorAgainst(
      `${name} at load`,
      await read(checkpoint, tinyProbe),
      await readExactly(path, tinyProbe),
    );
    expect(error).toBeLessThan(tolerances.roundedWeights);
  });
});

test('transposed experts of more rows than are read at once give the bits of a GGUF', async () => {
  const options = { family: 'gpt_oss', layers: 1, width: 32, ffnWidth: 544, experts: 2, usedExperts: 2 };
  const probe = { ...tinyProbe, tokens: [1, 2, 3], lengths: [3] };
  const [folder, gguf] = ['folder', 'gguf'].map((format) => tinyModel({ ...options, type: 'F32', format }));
  expect(await readExactly(folder, probe)).toEqual(await readExactly(gguf, probe));
});

test.each(['qwen2', 'llama with biases, its own head and grouped heads'])('%s with fused qkv', async (name) => {
  const path = tinyModel({ ...networkCases[name], format: 'gguf', fusedQkv: true });
  expect(errorAgainst(name, await read(openCheckpoint(path), tinyProbe))).toBeLessThan(tolerances.float);
});

test.each(loadQuantizations)("--quantize %s gives the weights of gguf-py's quantiser", async (quantize) => {
  const reading = await readUnrounded(openCheckpoint(tinyModel(networkCases.qwen2), { quantize }), tinyProbe);
  expect(errorAgainst(`qwen2 in ${quantize}`, reading)).toBeLessThan(tolerances.float);
});

test('the tolerance tells a window that is one position too long', async () => {
  const name = 'qwen3 with a window';
  const path = tinyModel({ ...networkCases[name], window: 38 });
  const reading = await read(openCheckpoint(path, { quantize: 'none' }), tinyProbe);
  expect(errorAgainst(name, reading)).toBeGreaterThan(10 * tolerances.float);
});

test.each(Object.entries(typeCases))("%s agrees with transformers on gguf-py's weights", async (name, options) => {
  const checkpoint = openCheckpoint(tinyModel(options));
  expect(checkpoint.weights).toBe(name);
  expect(errorAgainst(name, await readUnrounded(checkpoint, tinyProbe))).toBeLessThan(tolerances.float);
  expect(errorAgainst(name, await read(checkpoint, tinyProbe))).toBeLessThan(tolerances.roundedInputs);
});

const real = await realModel();

describe.skipIf(!real)('SmolLM2-135M agrees with transformers', () => {
  test.each([
    ['none', 'SmolLM2-135M', tolerances.float],
    // Rounding the weights alone moves transformers' own logits by 0.048, so it gets the rounded ones too.
    ['q8_0', 'SmolLM2-135M in q8_0', tolerances.roundedWeights],
  ] as const)('with --quantize %s', async (quantize, name, tolerance) => {
    const reading = await read(openCheckpoint(real as string, { quantize }), realProbe);
    expect(errorAgainst(name, reading)).toBeLessThan(tolerance);
  });
});

test('a layer may have more KV heads than the others', async () => {
  const { unlike, alike } = withUnlikeKvHeads();
  expect(await read(unlike, tinyProbe)).toEqual(await read(alike, tinyProbe));
});

test('layers of unlike head sizes agree with the plain kernels', async () => {
  const checkpoint = withUnlikeHeadSizes();
  const error = errorAgainst('unlike', await read(checkpoint, tinyProbe), await readUnrounded(checkpoint, tinyProbe));
  expect(error).toBeLessThan(tolerances.float);
});
