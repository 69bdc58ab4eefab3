/** For templates that throw unless user and assistant take turns. */
import { type Entry, joinTexts } from './entries.js';

export function alternate(entries: Entry[]): Entry[] {
  const shaped: Entry[] = [];
  for (const entry of entries) {
    const previous = shaped.at(-1);
    if (entry.role === 'user' && previous?.role === 'user') {
      shaped[shaped.length - 1] = { ...previous, content: joinTexts(previous.content, entry.content) };
      continue;
    }
    const answersSomething = previous?.role === 'user' || previous?.role === 'tool';
    if (entry.role === 'assistant' && !answersSomething) shaped.push({ role: 'user', content: '', index: entry.index });
    shaped.push(entry);
  }
  return shaped;
}
