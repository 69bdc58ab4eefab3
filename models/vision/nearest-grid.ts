/** The grid of cells whose shape is nearest to an image's. */
import type { Size } from './spec.js';

export type Grid = [rows: number, columns: number];

const [prime1, prime2, prime5] = [11400714785074694791n, 14029467366897019727n, 2870177450012600261n];

function pythonHash(grid: Grid): bigint {
  let hash = prime5;
  for (const side of grid) {
    const sum = BigInt.asUintN(64, hash + BigInt(side) * prime2);
    hash = BigInt.asUintN(64, ((sum << 31n) | (sum >> 33n)) * prime1);
  }
  return BigInt.asUintN(64, hash + (2n ^ prime5 ^ 3527539n));
}

/** The reference processor breaks ties by the order of a CPython set, and a model should get the grid it expects. */
function inSetOrder(grids: Grid[]): Grid[] {
  const slots: Array<Grid | undefined> = [];
  for (const grid of grids) {
    let hash = pythonHash(grid);
    let slot = Number(hash % 8n);
    while (slots[slot] && String(slots[slot]) !== String(grid)) {
      hash >>= 5n;
      slot = Number((5n * BigInt(slot) + 1n + hash) % 8n);
    }
    slots[slot] = grid;
  }
  return slots.filter((grid) => grid !== undefined);
}

function roundHalfToEven(value: number): number {
  const rounded = Math.round(value);
  return rounded - value === 0.5 ? rounded - (rounded % 2) : rounded;
}

/** For an extremely thin image the result can have more than `mostCells`. */
export function nearestGrid({ width, height }: Size, cellSide: number, mostCells: number): Grid {
  let [down, across] = [height / cellSide, width / cellSide];
  if (down * across > mostCells) {
    const ratio = across / down;
    down = Math.sqrt(mostCells / ratio);
    across = down * ratio;
  }
  const around = (value: number): number[] => [Math.floor(value), Math.ceil(value)];
  const candidates = around(down).flatMap((rows) => around(across).map((columns): Grid => [rows, columns]));
  const distance = ([rows, columns]: Grid): number => Math.abs(rows / columns - height / width);
  const [nearest] = inSetOrder(candidates)
    .filter(([rows, columns]) => rows * columns >= 1 && rows * columns <= mostCells)
    .sort((a, b) => distance(a) - distance(b));
  return nearest ?? [Math.max(1, roundHalfToEven(down)), Math.max(1, roundHalfToEven(across))];
}
