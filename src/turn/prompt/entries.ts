import type { Message, ToolResult } from '../conversation.js';

/** A message on its way to the template. */
export type Entry = Message & {
  /** Its place in the request. */
  index: number;
  /** Stands in for an assistant message whose generated ids are spliced in. */
  marker?: string;
  /** For each call of a spliced message, the short id that the model gave it, or ''. */
  writtenIds?: string[];
};

export const joinTexts = (...texts: string[]): string => texts.filter(Boolean).join('\n\n');

/** The run of tool results that starts at `start`. */
export function resultsFrom(entries: Entry[], start: number): (Entry & ToolResult)[] {
  const results: (Entry & ToolResult)[] = [];
  for (let entry = entries[start]; entry?.role === 'tool'; entry = entries[start + results.length]) results.push(entry);
  return results;
}
