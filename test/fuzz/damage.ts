/** Seeded changes to the files of a checkpoint. */
import type { Draw } from '../../bench/soak/jobs.js';

export const pick = <T>(draw: Draw, list: readonly T[]) => list[draw(list.length)];

const NUMBERS = [0, 1, 2, 3, 7, 16, 31, 33, 64, 257, 4096, 65_536, 1e6, 2 ** 31 - 1, 2 ** 32 - 1, -1, 0.5, 1e-30, 1e38];
const OTHERS = [undefined, null, true, false, '', 'a b', '\0', '__proto__', '\ud800', [], {}, [0], ['x'], [[]]];

/** A copy in which one member, at any depth, has another value. */
export function withOddValue(draw: Draw, value: unknown): unknown {
  if (typeof value === 'object' && value !== null && Object.keys(value).length > 0 && draw(12) > 0) {
    const key = pick(draw, Object.keys(value));
    return Object.assign(Array.isArray(value) ? [...value] : { ...value }, { [key]: withOddValue(draw, value[key]) });
  }
  if (typeof value === 'boolean' && draw(4) > 0) return !value;
  if (typeof value !== 'number' || draw(8) === 0) return pick(draw, [...OTHERS, ...NUMBERS.slice(0, 4)]);
  return pick(draw, [...NUMBERS, value - 1, value + 1, value * 2, value / 2, value * 2, value / 2]);
}

function withBytes(draw: Draw, bytes: Buffer, start: number, end: number, most: number) {
  const copy = Buffer.from(bytes);
  for (let left = 1 + draw(most); left > 0; left--) {
    const at = start + draw(end - start);
    copy[at] = pick(draw, [0, 1, 0x7f, 0x80, 0xff, 0x30 + draw(10), draw(256), copy[at] ^ (1 << draw(8))]);
  }
  return copy;
}

/** Where the table of tensors lies, more or less. */
function tableOf(bytes: Buffer, isGguf: boolean) {
  if (!isGguf) return [0, 8 + bytes.readUInt32LE(0)];
  return [bytes.indexOf('.weight') - 40, bytes.lastIndexOf('.weight') + 50];
}

/** Damages the header, the table of tensors or the weights, which then hold infinities and NaNs. */
export function withOddBytes(draw: Draw, bytes: Buffer, isGguf: boolean): Buffer {
  const [start, end] = tableOf(bytes, isGguf);
  return pick(draw, [
    () => withBytes(draw, bytes, 0, Math.min(end, 1200), 2),
    () => withBytes(draw, bytes, 0, end, 3),
    () => withBytes(draw, bytes, start, end, 2),
    () => withBytes(draw, bytes, end, bytes.length, 1 << draw(12)),
    () => bytes.subarray(0, draw(draw(2) ? end : bytes.length)),
  ])();
}
