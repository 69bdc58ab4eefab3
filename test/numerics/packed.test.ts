/** Matrices whose scales lie apart, in networks that stack and slice them, against the same weights as floats. */
import { describe, expect, test } from 'vitest';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { alteredModels } from '../checkpoint/scratch.js';
import { encodeSafetensors, type StoredTensor } from '../support/tiny/encode.js';
import { tinyConfig, tinyFolderTensors } from '../support/tiny/network.js';
import { encodeFloats, seededRandom } from '../support/tiny/values.js';
import { tinyProbe } from './cases.js';
import { errorAgainst, readUnrounded, tolerances } from './engine.js';

const { folder, gguf } = alteredModels();
const sizes = { experts: 3, width: 128, ffnWidth: 64 };

const floats = (name: string, shape: number[], values: number[]): StoredTensor => ({
  name,
  type: 'F32',
  shape,
  data: encodeFloats(Float32Array.from(values), 'F32'),
});

function draw(seed: string, count: number, values: number[]) {
  const random = seededRandom(seed);
  return Array.from({ length: count }, () => values[Math.floor(random() * values.length)]);
}

const nibbles = [...Array(16).keys()];
const pairs = (codes: number[]) =>
  Buffer.from(codes.flatMap((code, at) => (at % 2 ? [] : code | (codes[at + 1] << 4))));

async function errorBetween(packed: string, plain: string) {
  const readingOf = (path: string) =>
    readUnrounded(openCheckpoint(path, path.endsWith('.gguf') ? {} : { quantize: 'none' }), tinyProbe);
  return errorAgainst(packed, await readingOf(packed), await readingOf(plain));
}

describe('a folder of 4-bit codes', () => {
  function packedFolder(options, alter = (tensors: StoredTensor[]) => tensors) {
    const both = tinyFolderTensors(options).map((tensor) => {
      const { name, shape } = tensor;
      if (!/_proj(_qkvz|_ba)?\.weight$/.test(name)) return [[tensor], [tensor]];
      const [rows, columns] = shape;
      const codes = draw(name, rows * columns, nibbles);
      const scales = draw(`${name} scales`, (rows * columns) / 32, [2 ** -6, -(2 ** -6), 3 * 2 ** -7]);
      const packed = [
        { name: `${name}_packed`, type: 'I32', shape: [rows, columns / 8], data: pairs(codes) },
        { name: `${name}_shape`, type: 'I64', shape: [2], data: Buffer.from(BigInt64Array.from(shape, BigInt).buffer) },
        floats(`${name}_scale`, [rows, columns / 32], scales),
      ];
      return [
        packed,
        [
          floats(
            name,
            shape,
            codes.map((code, at) => (code - 8) * scales[at >> 5]),
          ),
        ],
      ];
    });
    const config = { ...tinyConfig(options), quantization_config: { quant_method: 'compressed-tensors' } };
    return [
      folder(
        { 'config.json': config, 'model.safetensors': encodeSafetensors(alter(both.flatMap(([packed]) => packed))) },
        options,
      ),
      folder({ 'model.safetensors': encodeSafetensors(both.flatMap(([, plain]) => plain)) }, options),
    ];
  }

  test.each(['qwen3_moe', 'qwen3_next'])('gives the logits of its floats as %s', async (family) => {
    expect(await errorBetween(...packedFolder({ family, ...sizes }))).toBeLessThan(tolerances.float);
  });

  test('loads where only one expert has its groups in activation order', async () => {
    const options = { family: 'qwen3_moe', ...sizes };
    const stem = 'model.layers.0.mlp.experts.1.down_proj';
    // With the two groups and their scales swapped, the weights are the same.
    const groups = Int32Array.from({ length: sizes.ffnWidth }, (_, column) => 1 - (column >> 5));
    const swap = (tensors: StoredTensor[]) => [
      ...tensors.map((each) =>
        each.name === `${stem}.weight_scale` ? { ...each, data: Buffer.from(each.data).swap64().swap32() } : each,
      ),
      { name: `${stem}.weight_g_idx`, type: 'I32', shape: [groups.length], data: Buffer.from(groups.buffer) },
    ];
    expect(await errorBetween(...packedFolder(options, swap))).toBeLessThan(tolerances.float);
  });

  test('is refused by name where a part is missing, or does not fit', () => {
    const scales = 'model.layers.0.self_attn.q_proj.weight_scale';
    const open = (change) => () =>
      openCheckpoint(packedFolder({}, (all) => all.flatMap((each) => (each.name === scales ? change : each)))[0]);
    expect(open([])).toThrow(`"${scales}" is missing`);
    expect(open([floats(scales, [7], Array(7).fill(1))])).toThrow(`"${scales}" is F32 [7], which does not fit`);
  });
});

describe('in a GGUF, NAME.scale multiplies each expert', () => {
  const e2m1 = (code: number) => [0, 0.5, 1, 1.5, 2, 3, 4, 6][code & 7] * (code & 8 ? -1 : 1);
  const writers = {
    // A byte of 56 is 1, and 8 more is twice that.
    F8_E4M3(name: string, count: number) {
      const codes = draw(name, count, [56, 60, 64, 184, 188, 192]);
      const values = codes.map((code) => (1 + (code & 7) / 8) * 2 ** (((code >> 3) & 15) - 7) * (code & 128 ? -1 : 1));
      return { data: Buffer.from(codes), values };
    },
    NVFP4(name: string, count: number) {
      const codes = draw(name, count, nibbles);
      const blocks = Array.from({ length: count / 64 }, (_, block) => {
        const at = (byte: number) => 64 * block + 16 * (byte >> 3) + (byte & 7);
        return [
          56,
          48,
          56,
          48,
          ...Array.from({ length: 32 }, (_, byte) => codes[at(byte)] | (codes[at(byte) + 8] << 4)),
        ];
      });
      return { data: Buffer.from(blocks.flat()), values: codes.map((code, at) => e2m1(code) / (at & 16 ? 2 : 1)) };
    },
  };

  test.each([
    ['NVFP4', tolerances.float],
    // FP8 is rounded to Q8_0.
    ['F8_E4M3', 0.02],
  ])('of %s', async (type, tolerance) => {
    const factors = [2 ** -5, 2 ** -4, 3 * 2 ** -5];
    const model = (isPacked: boolean) =>
      gguf({}, { family: 'qwen3_moe', ...sizes }, (tensors) =>
        tensors.flatMap((tensor) => {
          const { name, shape } = tensor;
          if (!name.endsWith('_exps.weight')) return tensor;
          const each = shape[1] * shape[2];
          const { data, values } = writers[type](name, factors.length * each);
          if (!isPacked)
            return floats(
              name,
              shape,
              values.map((value, at) => value * factors[Math.floor(at / each)]),
            );
          const beside = (suffix: string, values: number[]) =>
            floats(name.replace('weight', suffix), [values.length], values);
          return [{ name, type, shape, data }, beside('scale', factors), beside('input_scale', [9])];
        }),
      );
    expect(await errorBetween(model(true), model(false))).toBeLessThan(tolerance);
  });
});
