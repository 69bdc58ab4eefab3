/** Cuts the results of the server's own calls. The client cannot, so a long one would end its conversation. */
import type { Entry } from '../items/schema.js';
import { isServerCall, resultOf } from '../items/server-calls.js';

const NOTE = '\n[The rest of this result was left out, because it does not fit in the context.]';
const SHORTEST_CUT = 256;

const resultIn = ({ item, result }: Entry): string => (isServerCall(item) ? (result ?? resultOf(item)) : '');

export const longestResult = (entries: Entry[]): number =>
  entries.reduce((longest, entry) => Math.max(longest, resultIn(entry).length), 0);

/** The lengths to try, the longest first. Each is half of the last, so that turn after turn finds the same one. */
export function cutsBelow(longest: number, maxContext: number): number[] {
  const lengths: number[] = [];
  for (let length = 4 * maxContext; length >= SHORTEST_CUT; length >>= 1) if (length < longest) lengths.push(length);
  return lengths;
}

export function withResultCut(entry: Entry, length: number): Entry {
  const result = resultIn(entry);
  if (result.length <= length) return entry;
  // The cut may part a surrogate pair.
  return { ...entry, result: result.slice(0, length - NOTE.length).replace(/[\ud800-\udbff]$/, '') + NOTE };
}
