/** Seeded weights, in every type that a checkpoint can hold. */
import type { TensorType } from '../../../models/spec.js';
import { blockSizes } from '../../../models/tensor-table.js';

export type FloatType = 'F32' | 'F16' | 'BF16';
export type QuantizedType = Exclude<TensorType, FloatType>;

/** Uniform in [0, 1), from integer arithmetic alone, so that every machine makes the same weights. */
export function seededRandom(seed: string) {
  let state = [...seed].reduce((hash, letter) => Math.imul(hash ^ letter.charCodeAt(0), 0x01000193), 0x811c9dc5);
  return () => {
    state = (state + 0x9e3779b9) | 0;
    const once = Math.imul(state ^ (state >>> 16), 0x85ebca6b);
    const twice = Math.imul(once ^ (once >>> 13), 0xc2b2ae35);
    return ((twice ^ (twice >>> 16)) >>> 0) / 2 ** 32;
  };
}

/** Small multiples of a power of two, which F32, F16 and BF16 all hold exactly. */
export function randomFloats(seed: string, count: number, deviation: number, mean = 0) {
  const random = seededRandom(seed);
  const step = 2 ** Math.ceil(Math.log2((mean + 3 * deviation) / 255));
  const draw = () => mean + 2 * deviation * (random() + random() + random() - 1.5);
  return Float32Array.from({ length: count }, () => Math.round(draw() / step) * step);
}

/** For zero and normal numbers. It rounds towards zero. */
function halfBits(value: number) {
  if (value === 0) return 0;
  const [bits] = new Uint32Array(Float32Array.of(value).buffer);
  return ((bits >>> 16) & 0x8000) | ((((bits >>> 23) & 0xff) - 112) << 10) | ((bits >>> 13) & 0x3ff);
}

export function encodeFloats(values: Float32Array, type: FloatType) {
  if (type === 'F32') return Buffer.from(values.slice().buffer);
  if (type === 'F16') return Buffer.from(Uint16Array.from(values, halfBits).buffer);
  return Buffer.from(Uint16Array.from(new Uint32Array(values.slice().buffer), (bits) => bits >>> 16).buffer);
}

/** `spread` is the deviation of a weight when d is 1. `second` is the factor of d in m or dmin that centres it. */
const scaleFields: Record<QuantizedType, { at: number; spread: number; second?: number }> = {
  Q8_0: { at: 0, spread: 74 },
  Q4_0: { at: 0, spread: 4.6 },
  Q4_1: { at: 0, spread: 4.6, second: -7.5 },
  Q5_0: { at: 0, spread: 9.2 },
  Q5_1: { at: 0, spread: 9.2, second: -15.5 },
  IQ4_NL: { at: 0, spread: 68 },
  MXFP4: { at: 0, spread: 5.9 },
  Q4_K: { at: 0, spread: 260, second: 7.5 },
  Q5_K: { at: 0, spread: 530, second: 15.5 },
  Q6_K: { at: 208, spread: 1370 },
  IQ4_XS: { at: 0, spread: 1260 },
  Q2_K: { at: 80, spread: 14, second: 1.5 },
  Q3_K: { at: 108, spread: 43 },
  IQ3_S: { at: 0, spread: 140 },
  IQ3_XXS: { at: 0, spread: 140 },
  IQ2_S: { at: 0, spread: 55 },
  IQ2_XS: { at: 0, spread: 55 },
  IQ2_XXS: { at: 0, spread: 55 },
  IQ1_S: { at: 0, spread: 7.3 },
  IQ1_M: { at: 48, spread: 7.3 },
  TQ1_0: { at: 52, spread: 0.82 },
  TQ2_0: { at: 64, spread: 1.2 },
  Q2_0: { at: 0, spread: 1.2 },
  Q1_0: { at: 0, spread: 1 },
  NVFP4: { at: 0, spread: 2.9 },
};

export const quantizedTypes = Object.keys(scaleFields) as QuantizedType[];

/** Random bytes under sane scales. They reach every code and every packed scale, which a quantiser's would not. */
export function randomBlocks(seed: string, count: number, deviation: number, type: QuantizedType) {
  const random = seededRandom(seed);
  const { values, bytes } = blockSizes[type];
  const { at, spread, second } = scaleFields[type];
  const data = Buffer.from(Uint8Array.from({ length: (count / values) * bytes }, () => random() * 256));
  // The scales of the wide types are subnormal halves, as they are in real files.
  const half = (value: number) =>
    Math.abs(value) < 2 ** -14 ? (value < 0 ? 0x8000 : 0) | Math.round(Math.abs(value) * 2 ** 24) : halfBits(value);
  for (let block = 0; block < data.length; block += bytes) {
    const size = (deviation / spread) * (0.5 + random());
    const d = second === undefined && random() < 0.5 ? -size : size;
    if (type === 'MXFP4') data[block] = 128 + Math.round(Math.log2(size));
    else if (type === 'NVFP4') {
      for (let part = 0; part < 4; part++) data[block + part] = Math.max(2, 8 * (Math.log2(size) + 7)) + part;
    } else if (type === 'IQ1_M') {
      // Each of four words holds a nibble of d.
      for (let word = 0; word < 4; word++) {
        const place = block + at + 2 * word + 1;
        data[place] = (data[place] & 15) | (((half(d) >> (4 * word)) & 15) << 4);
      }
    } else data.writeUInt16LE(half(d), block + at);
    if (second !== undefined) data.writeUInt16LE(half(d * second), block + at + 2);
  }
  return data;
}
