import type { Comparison } from './alternate.js';

/** A line of the file that `compare.js --json` appends to, and that `plot.js` reads. */
export interface Row extends Comparison {
  model: string;
  work: string;
  /** The tokens before those of a deep work. */
  depth?: number;
  unit: string;
  /** `REKINDLE_CPU`, if it was set. */
  kernels?: string;
  bandwidthShare?: number;
}
