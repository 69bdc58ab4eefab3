/** Matches the name in a request with the names of entries. It is only ever compared, so it cannot reach a file. */
import { distance } from 'fastest-levenshtein';
import { behindHubAddress } from '../checkpoint/hub/name.js';

const NEAREST = 3;
/** The cost of a distance grows with the length, which a client chooses. */
const COMPARED_CHARACTERS = 200;

/** Equal for two spellings of one name. */
export function normalName(name: string): string {
  return (behindHubAddress(name, undefined) ?? name).toLowerCase().replace(/:latest$/, '');
}

const withoutOwner = (name: string): string => name.replace(/^[^/:]+\//, '');

/** A name without its owner counts only if it fits one item. Otherwise the earliest item wins. */
export function matchName<T>(wanted: string, items: T[], namesOf: (item: T) => string[]): T | undefined {
  const normal = normalName(wanted);
  const fitting = (fits: (name: string) => boolean): T[] => items.filter((item) => namesOf(item).some(fits));
  const whole = fitting((name) => name === wanted)[0] ?? fitting((name) => normalName(name) === normal)[0];
  if (whole) return whole;
  const [only, another] = fitting((name) => withoutOwner(normalName(name)) === normal);
  return another ? undefined : only;
}

/** Those that contain the wanted name come first, and then those with the fewest edits. */
export function nearestNames(wanted: string, names: string[]): string[] {
  const normal = normalName(wanted.slice(0, COMPARED_CHARACTERS));
  const costOf = (name: string): number =>
    name.includes(normal) ? 0 : Math.min(distance(normal, name), distance(normal, withoutOwner(name)));
  return names
    .map((name) => ({ name, cost: costOf(normalName(name)) }))
    .sort((a, b) => a.cost - b.cost)
    .slice(0, NEAREST)
    .map(({ name }) => name);
}
