/** Folders that the quantisation libraries wrote, against what those libraries make of them. */
import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { beforeAll, describe, expect, test } from 'vitest';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { packageRoot } from '../../src/paths.js';
import { scratchFolders } from '../checkpoint/scratch.js';
import { tinyModel } from '../support/tiny-model.js';
import { tinyProbe } from './cases.js';
import { errorAgainst, read, readUnrounded, tolerances } from './engine.js';

const python = process.env.REKINDLE_QUANTIZERS;
if (!python) process.stderr.write('\nSKIPPING quantised folders: REKINDLE_QUANTIZERS is not set\n\n');

/** Each case's type with `--quantize none`, and by default. */
const cases = {
  fp8: ['BF16', 'Q8_0'],
  awq: ['Q5_0', 'Q4_1'],
  'gptq-4': ['Q4_0', 'Q4_0'],
  'gptq-4-asym': ['Q5_0', 'Q4_1'],
  'gptq-4-actorder': ['BF16', 'Q8_0'],
  'gptq-8': ['Q8_0', 'Q8_0'],
  'compressed-W4A16': ['Q4_0', 'Q4_0'],
  'compressed-W4A16_ASYM': ['Q5_0', 'Q4_1'],
  'compressed-W8A16': ['Q8_0', 'Q8_0'],
  'compressed-W8A8': ['Q8_0', 'Q8_0'],
  'compressed-FP8': ['BF16', 'Q8_0'],
  'compressed-FP8_DYNAMIC': ['BF16', 'Q8_0'],
  'compressed-FP8_BLOCK': ['BF16', 'Q8_0'],
  'compressed-NVFP4': ['NVFP4', 'NVFP4'],
  'modelopt-NVFP4': ['NVFP4', 'NVFP4'],
  'modelopt-FP8': ['BF16', 'Q8_0'],
};

describe.skipIf(!python)('a quantised folder agrees with its dequantised weights', () => {
  const out = scratchFolders()();
  beforeAll(async () => {
    const source = tinyModel({ family: 'qwen3', width: 256, ffnWidth: 384, headSize: 64, layers: 1, tied: false });
    const script = join(packageRoot, 'test/oracles/quantize_folder.py');
    await promisify(execFile)(python, [script, source, out, ...Object.keys(cases)]);
  }, 300_000);

  test.each(Object.entries(cases))('%s', async (name, types) => {
    const expected = await read(openCheckpoint(join(out, `${name}-floats`), { quantize: 'none' }), tinyProbe);
    const [exact, usual] = [{ quantize: 'none' }, {}].map((options) => openCheckpoint(join(out, name), options));
    const typeOf = ({ spec }) => {
      const { quantizeTo, type } = spec.layers[0].mixer.query.weight;
      return quantizeTo ?? type;
    };
    expect([exact, usual].map(typeOf)).toEqual(types);
    // BF16 has 8 bits for the product of a code and its scale. compressed-tensors dequantises NVFP4 to BF16 too.
    const tolerance = types[0] === 'BF16' || name === 'compressed-NVFP4' ? 0.015 : tolerances.float;
    expect(errorAgainst(name, await readUnrounded(exact, tinyProbe), expected)).toBeLessThan(tolerance);
    expect(errorAgainst(name, await read(usual, tinyProbe), expected)).toBeLessThan(tolerances.roundedInputs);
  });
});
