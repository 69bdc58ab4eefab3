/** For templates that throw unless user and assistant take turns. */
import { FILLER_MARK } from '../template/marks.js';
import { type Entry, joinTexts } from './entries.js';

/** `skipsCalls`: the template counts neither a message with calls nor a result as a turn. */
export function alternate(entries: Entry[], skipsCalls: boolean): Entry[] {
  const shaped: Entry[] = [];
  let awaitsReply = false;
  for (const entry of entries) {
    const { role, index } = entry;
    const previous = shaped.at(-1);
    if (role === 'user' && previous?.role === 'user') {
      shaped[shaped.length - 1] = { ...previous, content: joinTexts(previous.content, entry.content) };
      continue;
    }
    if (role === 'user' && awaitsReply && skipsCalls) {
      shaped.push({ role: 'assistant', content: FILLER_MARK, reasoning: '', calls: [], index });
    }
    if (role === 'assistant' && !awaitsReply) shaped.push({ role: 'user', content: '', index });
    shaped.push(entry);
    if (entry.role === 'assistant') awaitsReply = skipsCalls && entry.calls.length > 0;
    else if (role === 'system') awaitsReply &&= skipsCalls;
    else awaitsReply = true;
  }
  return shaped;
}
