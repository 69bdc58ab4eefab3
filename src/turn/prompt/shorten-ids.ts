/** For templates that throw unless a call's id is nine letters or digits. */
import { shortIdOf } from '../call-ids.js';
import type { ToolCall } from '../conversation.js';
import type { Entry } from './entries.js';

/** A spliced call shows the id that the model wrote, so its result gets that one, whatever the client calls them. */
export function shortenIds(entries: Entry[]): Entry[] {
  const byGivenId = new Map<string | undefined, string>();
  let given: ToolCall[] = [];
  let shortIds: string[] = [];
  let position = 0;
  return entries.map((entry): Entry => {
    if (entry.role === 'assistant') {
      [given, position] = [entry.calls, 0];
      shortIds = given.map(({ id }, at) => entry.writtenIds?.[at] || shortIdOf(id || `${entry.index} ${at}`));
      for (const [at, { id }] of given.entries()) if (id) byGivenId.set(id, shortIds[at] as string);
      return { ...entry, calls: given.map((call, at) => ({ ...call, id: shortIds[at] })) };
    }
    if (entry.role !== 'tool') return entry;
    const { callId } = entry;
    const at = position++;
    const idInPosition = given[at]?.id;
    const inPosition = !callId || !idInPosition || callId === idInPosition ? shortIds[at] : undefined;
    return { ...entry, callId: inPosition ?? byGivenId.get(callId) ?? shortIdOf(callId ?? '') };
  });
}
