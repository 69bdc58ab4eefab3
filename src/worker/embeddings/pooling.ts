import type { Pooling } from '../../checkpoint/embedding-model.js';

/** Each takes one dimension's value for every token. */
const POOLS: Record<Pooling, (values: number[]) => number> = {
  cls: (values) => values[0] as number,
  lasttoken: (values) => values.at(-1) as number,
  max: (values) => values.reduce((most, value) => Math.max(most, value)),
  mean: (values) => sum(values) / values.length,
  mean_sqrt_len_tokens: (values) => sum(values) / Math.sqrt(values.length),
  weightedmean: (values) =>
    sum(values.map((value, at) => value * (at + 1))) / ((values.length * (values.length + 1)) / 2),
};

function sum(values: number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

/** `rows` has `width` values for each token of one text. */
export function pool(rows: Float32Array, width: number, modes: Pooling[]): Float32Array {
  const pooled = new Float32Array(modes.length * width);
  const column = new Array<number>(rows.length / width).fill(0);
  for (let dimension = 0; dimension < width; dimension++) {
    for (let token = 0; token < column.length; token++) column[token] = rows[token * width + dimension] as number;
    for (const [at, mode] of modes.entries()) pooled[at * width + dimension] = POOLS[mode](column);
  }
  return pooled;
}

export function normalized(vector: Float32Array): Float32Array {
  const length = Math.sqrt(vector.reduce((total, value) => total + value * value, 0));
  return length === 0 ? vector : vector.map((value) => value / length);
}
