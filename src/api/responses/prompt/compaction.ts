/** A compaction item holds the model's summary of all that came before it. */
import { type Entry, type Item, type ItemOf, noteFor } from '../items/schema.js';
import { openSealed } from '../items/sealed-text.js';

export const SUMMARY_REQUEST =
  'Do not go on with the task now. Write a summary of this conversation, which will take its place: what the user ' +
  'wants and has ruled out, what has been done and found, with exact names, paths and figures, and what is left to ' +
  'do. Reply with the summary alone.';

export function summaryText({ encrypted_content: token }: ItemOf<'compaction'>, secret: Buffer): string {
  const summary = openSealed(token, secret);
  if (summary === undefined) return noteFor('A summary of the earlier conversation').content;
  return `The conversation so far has been shortened. This is its summary:\n\n${summary}`;
}

/** What stays beside a summary: the standing instructions, and as many of the user's newest messages as fit. */
export function keptBesideSummary(entries: Entry[], maxContext: number): Entry[] {
  // Characters, which for English are about an eighth of the context.
  let room = maxContext / 2;
  const stays = (item: Item): boolean => {
    if (item.type !== 'message') return item.type === 'additional_tools';
    if (item.role !== 'user') return item.role !== 'assistant';
    const parts = typeof item.content === 'string' ? [{ text: item.content }] : item.content;
    const length = parts.reduce((sum, part) => sum + ('text' in part ? part.text : JSON.stringify(part)).length, 0);
    if (length > room) return false;
    room -= length;
    return true;
  };
  return [...entries]
    .reverse()
    .filter(({ item }) => stays(item))
    .reverse();
}

/** Leaves out what the last summary stands for. One that another server has sealed stands for nothing. */
export function sinceCompaction(entries: Entry[], secret: Buffer, maxContext: number): Entry[] {
  const at = entries.findLastIndex(
    ({ item }) => item.type === 'compaction' && openSealed(item.encrypted_content, secret) !== undefined,
  );
  return at < 0 ? entries : [...keptBesideSummary(entries.slice(0, at), maxContext), ...entries.slice(at)];
}
