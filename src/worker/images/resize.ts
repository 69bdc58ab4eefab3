/** Resampling of 8-bit RGB with the arithmetic of Pillow 12, which the models' own processors use. */
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { ImageLayout, Size } from '../../../models/vision/spec.js';

/** RGB bytes, row by row. */
export interface Pixels extends Size {
  data: Uint8Array;
}

/** One output pixel is a weighted sum of the source pixels from `first` on. */
interface Taps {
  first: number;
  weights: Int32Array;
}

const FRACTION_BITS = 22;
const HALF = 1 << (FRACTION_BITS - 1);
/** The worker's thread also relays every other request's tokens. */
const LONGEST_TURN_MS = 8;

const sinc = (x: number): number => (x === 0 ? 1 : Math.sin(Math.PI * x) / (Math.PI * x));

interface Filter {
  radius: number;
  /** Of a distance below the radius. */
  weight(distance: number): number;
}

const LANCZOS: Filter = { radius: 3, weight: (x) => sinc(x) * sinc(x / 3) };
const BICUBIC: Filter = {
  radius: 2,
  weight: (x) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5),
};

const FILTERS = { bicubic: BICUBIC, bilinear: { radius: 1, weight: (x: number) => 1 - x } };

function tapsAt(index: number, from: number, to: number, { radius, weight }: Filter): Taps {
  const shareAt = (x: number): number => (Math.abs(x) < radius ? weight(Math.abs(x)) : 0);
  const scale = from / to;
  const stretch = Math.max(scale, 1);
  const centre = (index + 0.5) * scale;
  const first = Math.max(0, Math.trunc(centre - radius * stretch + 0.5));
  const end = Math.min(from, Math.trunc(centre + radius * stretch + 0.5));
  const shares = new Float64Array(end - first).map((_, at) => shareAt((first + at - centre + 0.5) * (1 / stretch)));
  const total = shares.reduce((sum, share) => sum + share, 0);
  const toFixed = (share: number): number => Math.trunc((share / total) * 2 ** FRACTION_BITS + Math.sign(share) / 2);
  return { first, weights: new Int32Array(shares.map(toFixed)) };
}

async function inTurns(count: number, run: (index: number) => void, signal?: AbortSignal): Promise<void> {
  let turnStart = performance.now();
  for (let index = 0; index < count; index++) {
    run(index);
    if (performance.now() - turnStart < LONGEST_TURN_MS) continue;
    await nextTurn();
    signal?.throwIfAborted();
    turnStart = performance.now();
  }
}

function filterRow(source: Uint8Array, allTaps: Taps[], out: Uint8ClampedArray): void {
  for (let x = 0; x < allTaps.length; x++) {
    const { first, weights } = allTaps[x] as Taps;
    let red = HALF;
    let green = HALF;
    let blue = HALF;
    for (let tap = 0, at = 3 * first; tap < weights.length; tap++, at += 3) {
      const weight = weights[tap] as number;
      red = (red + Math.imul(weight, source[at] as number)) | 0;
      green = (green + Math.imul(weight, source[at + 1] as number)) | 0;
      blue = (blue + Math.imul(weight, source[at + 2] as number)) | 0;
    }
    out[3 * x] = red >> FRACTION_BITS;
    out[3 * x + 1] = green >> FRACTION_BITS;
    out[3 * x + 2] = blue >> FRACTION_BITS;
  }
}

function blendRows(source: Uint8Array, { first, weights }: Taps, out: Uint8ClampedArray): void {
  const stride = out.length;
  for (let x = 0; x < stride; x++) {
    let sum = HALF;
    for (let tap = 0, at = first * stride + x; tap < weights.length; tap++, at += stride) {
      sum = (sum + Math.imul(weights[tap] as number, source[at] as number)) | 0;
    }
    out[x] = sum >> FRACTION_BITS;
  }
}

const blank = (width: number, height: number): Pixels => ({ width, height, data: new Uint8Array(3 * width * height) });

const clampedRow = ({ data, width }: Pixels, y: number): Uint8ClampedArray =>
  new Uint8ClampedArray(data.buffer, 3 * width * y, 3 * width);

async function withWidth(source: Pixels, width: number, kernel: Filter, signal?: AbortSignal): Promise<Pixels> {
  const [result, taps]: [Pixels, Taps[]] = [blank(width, source.height), []];
  await inTurns(width, (x) => taps.push(tapsAt(x, source.width, width, kernel)), signal);
  const filter = (y: number): void =>
    filterRow(source.data.subarray(3 * source.width * y), taps, clampedRow(result, y));
  await inTurns(source.height, filter, signal);
  return result;
}

async function withHeight(source: Pixels, height: number, kernel: Filter, signal?: AbortSignal): Promise<Pixels> {
  const result = blank(source.width, height);
  const blend = (y: number): void =>
    blendRows(source.data, tapsAt(y, source.height, height, kernel), clampedRow(result, y));
  await inTurns(height, blend, signal);
  return result;
}

/** Across first, then down, with the result rounded to bytes after each. */
export async function resize(
  source: Pixels,
  { width, height }: Size,
  filter?: ImageLayout['filter'],
  signal?: AbortSignal,
): Promise<Pixels> {
  const kernel = filter ? FILTERS[filter] : LANCZOS;
  const narrowed = width === source.width ? source : await withWidth(source, width, kernel, signal);
  return height === source.height ? narrowed : withHeight(narrowed, height, kernel, signal);
}

export function crop(source: Pixels, left: number, top: number, { width, height }: Size): Pixels {
  const result = blank(width, height);
  for (let y = 0; y < height; y++) {
    const start = 3 * ((top + y) * source.width + left);
    result.data.set(source.data.subarray(start, start + 3 * width), 3 * width * y);
  }
  return result;
}
