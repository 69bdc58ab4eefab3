import type { Library } from '../library/library.js';
import type { Release } from '../turn/lock.js';
import type { Call } from './route.js';

/** Gives `answer` the `lease` of one call, and releases what it has taken once it has ended. */
export async function withLeases<T>(
  library: Library,
  signal: AbortSignal,
  answer: (lease: Call['lease']) => Promise<T>,
): Promise<T> {
  const releases: Release[] = [];
  let hasEnded = false;
  try {
    return await answer(async (model, options) => {
      const { service, release } = await library.lease(model, signal, options);
      // A stream whose client has left can end while its frames still wait for the model.
      if (hasEnded) release();
      else releases.push(release);
      return service;
    });
  } finally {
    hasEnded = true;
    for (const release of releases) release();
  }
}
