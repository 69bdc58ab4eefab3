import { formatBytes } from '../../checkpoint/progress.js';
import { namesOf } from '../../library/entry.js';
import { matchName, nearestNames } from '../../library/names.js';
import { Problems } from '../../library/stores/findings.js';
import { storeEntries } from '../../library/stores/index.js';
import { type CachedEntry, ownCacheEntries } from '../../library/stores/own-cache.js';
import { printable } from '../../printable.js';

/** Two pulls, such as `REPO` and `REPO:Q4_K_M`, can have come to one model. */
function picksOf(name: string, cached: CachedEntry[]): CachedEntry[] {
  const models = cached.filter((entry) => cached.find((first) => first.name === entry.name) === entry);
  const named = matchName(name, models, (entry) => [entry.name]) ?? matchName(name, models, namesOf);
  if (named) return cached.filter((entry) => entry.name === named.name);
  const foreign = matchName(name, storeEntries(process.env, [], new Problems()), namesOf);
  if (foreign)
    throw new Error(`${name} belongs to another program's store, which Rekindle never changes: ${foreign.path}`);
  const nearest = nearestNames(
    name,
    models.map((entry) => entry.name),
  );
  throw new Error(
    `${name} is not in Rekindle's cache${nearest.length > 0 ? `; the nearest are ${nearest.join(', ')}` : ''}`,
  );
}

export function removeModels(names: string[]): void {
  const cached = ownCacheEntries(process.env, new Problems());
  // Every name is checked before anything is removed.
  for (const picks of names.map((name) => picksOf(name, cached))) {
    const freed = picks.reduce((total, { cache, choice }) => total + cache.removePick(choice), 0);
    process.stdout.write(`Removed ${printable(picks[0]?.name ?? '')}, which frees ${formatBytes(freed)}\n`);
  }
}
