/**
 * Sets of characters as grammar items. In XGrammar 0.1.27 a class matches one byte, whatever its bounds, and only a
 * negated class matches whole characters beyond ASCII, all of them. So other sets are spelled out in UTF-8 here.
 */
import { contains, type Ranges } from './automaton.js';
import type { Sequence } from './rules.js';

type Range = readonly [number, number];

export const beyondAscii: Ranges = [
  [0x80, 0xd7ff],
  [0xe000, 0x10ffff],
];

export function without(ranges: Ranges, [from, to]: Range): Ranges {
  return ranges
    .flatMap(([low, high]): Range[] => [
      [low, Math.min(high, from - 1)],
      [Math.max(low, to + 1), high],
    ])
    .filter(([low, high]) => low <= high);
}

function classBody(ranges: Ranges): string {
  const hex = (byte: number): string => `\\u${byte.toString(16).padStart(4, '0')}`;
  // A class of one value alone would be taken for a character.
  const listed = ranges.length === 1 && (ranges[0]?.[0] ?? 0) > 0x7f ? [...ranges, ...ranges] : ranges;
  return listed.map(([low, high]) => `${hex(low)}-${hex(high)}`).join('');
}

/** Splits a range until each byte of its encoding runs over a range of its own. */
function byteRanges([low, high]: Range): Range[][] {
  const splitAfter = (last: number): Range[][] => [...byteRanges([low, last]), ...byteRanges([last + 1, high])];
  for (const longest of [0x7ff, 0xffff]) if (low <= longest && longest < high) return splitAfter(longest);
  for (const tail of [0x3f, 0xfff, 0x3ffff]) {
    if ((low | tail) === (high | tail)) continue;
    if ((low & tail) !== 0) return splitAfter(low | tail);
    if ((high & tail) !== tail) return splitAfter((high & ~tail) - 1);
  }
  const last = Buffer.from(String.fromCodePoint(high));
  return [[...Buffer.from(String.fromCodePoint(low))].map((byte, index) => [byte, last[index] as number])];
}

/** Alternatives that together match one of these characters. */
export function characterSequences(ranges: Ranges): Sequence[] {
  const ascii = without(ranges, [0x80, 0x10ffff]);
  const others = without(ranges, [0, 0x7f]);
  if (others.reduce(without, beyondAscii).length === 0)
    return [[`[^${classBody(ascii.reduce(without, [[0, 0x7f]]))}]`]];
  return [
    ...(ascii.length > 0 ? [[`[${classBody(ascii)}]`]] : []),
    ...others.flatMap(byteRanges).map((bytes) => bytes.map((range) => `[${classBody([range])}]`)),
  ];
}

export function holds(ranges: Ranges, character: string): boolean {
  return contains(ranges, character.charCodeAt(0));
}
