import { formatBytes } from '../../checkpoint/progress.js';
import { namesOf } from '../../library/entry.js';
import { matchName, nearestNames, normalName } from '../../library/names.js';
import { Problems } from '../../library/stores/findings.js';
import { storeEntries } from '../../library/stores/index.js';
import { type CachedEntry, ownCacheEntries } from '../../library/stores/own-cache.js';
import { printable } from '../../printable.js';

/** `OWNER/REPO` alone means the model that was pulled by that name, or else the repository's only one. */
function ownModel(name: string, models: CachedEntry[]): CachedEntry | undefined {
  const exact = matchName(name, models, (entry) => [entry.name]);
  if (exact) return exact;
  const fitting = models.filter((entry) => matchName(name, [entry], namesOf));
  const plain = fitting.filter(({ choice }) => choice === 'model');
  const [only, another] = plain.length > 0 ? plain : fitting;
  if (!another) return only;
  throw new Error(`${name} fits several models, so name one: ${fitting.map((entry) => entry.name).join(', ')}`);
}

/** Two pulls, such as `REPO` and `REPO:Q4_K_M`, can have come to one model. */
function picksOf(name: string, cached: CachedEntry[]): CachedEntry[] {
  const models = cached.filter((entry) => cached.find((first) => first.name === entry.name) === entry);
  // Ollama's `tiny` must not be taken for a short form of our `acme/tiny`.
  const isWhole = models.some((entry) => namesOf(entry).some((each) => normalName(each) === normalName(name)));
  const meant = isWhole ? undefined : matchName(name, storeEntries(process.env, [], new Problems()), namesOf);
  if (meant && meant.source !== 'rekindle')
    throw new Error(`${name} belongs to another program's store, which Rekindle never changes: ${meant.path}`);
  const named = ownModel(name, models);
  if (named) return cached.filter((entry) => entry.name === named.name);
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
