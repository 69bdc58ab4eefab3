import { type ReasoningEffort, reasoningEfforts } from '../../dialects/contract.js';

/** Some templates throw on all but a few efforts. Of two that are equally near, the higher is taken, and never `none`. */
export function nearestEffort(wanted: ReasoningEffort, isTaken: (effort: ReasoningEffort) => boolean): ReasoningEffort {
  const distance = (effort: ReasoningEffort): number =>
    Math.abs(reasoningEfforts.indexOf(effort) - reasoningEfforts.indexOf(wanted));
  const candidates = reasoningEfforts.filter((effort) => effort !== 'none' || effort === wanted).reverse();
  return candidates.sort((a, b) => distance(a) - distance(b)).find(isTaken) ?? wanted;
}
