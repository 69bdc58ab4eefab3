/** Draws the tensors of one file, under the names of either format. */
import type { StoredTensor } from '../tiny/encode.js';
import { encodeFloats, randomFloats } from '../tiny/values.js';

export type Format = 'folder' | 'gguf';
/** In a folder, and in GGUF. */
export type Names = [string, string];

export class Drawing {
  readonly tensors: StoredTensor[] = [];

  /** With `hasCentredGains`, a folder holds each gain less 1. */
  constructor(
    readonly format: Format,
    private readonly seed: number,
    private readonly hasCentredGains = false,
  ) {}

  /** `reorder` gives the folder's index of each of a GGUF's values. */
  add(names: Names, shape: number[], deviation: number, mean = 0, reorder?: (at: number) => number, less = 0) {
    const count = shape.reduce((a, b) => a * b, 1);
    const drawn = randomFloats(`${this.seed} ${names[1]}`, count, deviation, Math.abs(mean));
    const values = drawn.map((value) => (mean < 0 ? -value : value));
    const isGguf = this.format === 'gguf';
    const stored = isGguf ? values.map((_, at) => values[reorder?.(at) ?? at]) : values.map((value) => value - less);
    const type = isGguf || less !== 0 ? 'F32' : 'BF16';
    this.tensors.push({ name: names[Number(isGguf)], type, shape, data: encodeFloats(stored, type) });
  }

  matrix(names: Names, outputs: number, inputs: number) {
    this.add(ending(names, 'weight'), [outputs, inputs], 1.1 / Math.sqrt(inputs));
  }

  gain(names: Names, length: number, mean = 1) {
    this.add(ending(names, 'weight'), [length], mean / 5, mean, undefined, Number(this.hasCentredGains));
  }

  layerNorm(names: Names, length: number, reorder?: (at: number) => number) {
    this.add(ending(names, 'weight'), [length], 0.2, 1, reorder);
    this.add(ending(names, 'bias'), [length], 0.2, 0, reorder);
  }
}

export const ending = (names: Names, end: string) => names.map((name) => `${name}.${end}`) as Names;

/** The norms around the halves of a layer, as a folder names them. */
export const layerNorms = ['input', 'post_attention', 'pre_feedforward', 'post_feedforward'].map(
  (name) => `${name}_layernorm`,
);
