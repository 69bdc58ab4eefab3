/** Says in plain words why a turn was or was not warm. */
import { element } from './dom.js';
import { count, tokens } from './format.js';
import type { Timings } from './wire.js';

function causeOf(timings: Timings): string {
  const { reuse_reason: reason, cached_tokens: cached, mismatch_message: message } = timings;
  switch (reason) {
    case 'new':
      return 'Nothing in the cache starts like this prompt.';
    case 'exact_prefix':
      return 'It continues a cached prompt, so only the new text was read.';
    case 'equal':
      return 'The whole prompt was cached. Only its last token was read again.';
    case 'restored':
      return `${tokens(timings.restored_tokens ?? cached)} came back from disk${message === undefined ? '' : `, up to a change in message ${message + 1}`}.`;
    case 'mismatch':
      return `It differs from the nearest cached prompt ${message === undefined ? `after ${tokens(cached)}` : `in message ${message + 1}`}, so it was read from there.`;
    case 'window_evicted':
      return 'It changes older text, where the sliding window was no longer kept, so it was read from an earlier point.';
    case 'snapshot':
      return `This model resumes only at snapshots of its state, so it was read from the last one${message === undefined ? '' : ` before a change in message ${message + 1}`}.`;
    default:
      return `The reason given is "${reason}".`;
  }
}

function labelOf({ reuse_reason: reason, cached_tokens: cached, prefill_tokens: read }: Timings): string {
  if (cached === 0) return 'Cold';
  if (cached <= read) return 'Mostly cold';
  if (reason === 'restored') return 'Restored';
  if (reason === 'exact_prefix' || reason === 'equal') return 'Warm';
  return 'Mostly warm';
}

export function warmthOf(timings: Timings): { badge: HTMLElement; reused: string; cause: string } {
  const { cached_tokens: cached, prefill_tokens: read } = timings;
  const label = labelOf(timings);
  return {
    badge: element('span', { className: /cold/i.test(label) ? 'warmth' : 'warmth warm' }, label),
    reused: cached > 0 ? `reused ${count(cached)} of ${tokens(cached + read)}` : `read ${tokens(read)}`,
    cause: causeOf(timings),
  };
}
