import type { PlacementFacts } from '../../proto/generated/worker.js';
import type { EngineFacts } from './addon.js';

/** Undefined on the CPU. */
export function placementOf({
  plan,
  busBytesPerSecond,
}: Partial<Pick<EngineFacts, 'plan' | 'busBytesPerSecond'>>): PlacementFacts | undefined {
  if (!plan?.cards.length) return undefined;
  const { cards, hostBytes, embeddingOnHost } = plan;
  return { cards, hostBytes, embeddingOnHost, busBytesPerSecond };
}
