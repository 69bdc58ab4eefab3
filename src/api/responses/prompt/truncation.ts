import type { Message } from '../../../turn/conversation.js';

/** For each message, how many droppable ones start before it. A reply and the results of its calls count as one. */
function ranksOf(messages: Message[]): number[] {
  let rank = -1;
  return messages.map(({ role }) => (role === 'system' || (role === 'tool' && rank >= 0) ? rank : ++rank));
}

export function withoutOldest(messages: Message[], count: number): Message[] {
  if (count === 0) return messages;
  const ranks = ranksOf(messages);
  return messages.filter((message, at) => message.role === 'system' || (ranks[at] as number) >= count);
}

/** The smallest count above `tooFew` with which the rest fits. The last message always stays. */
export async function countToDrop(
  messages: Message[],
  tooFew: number,
  fits: (rest: Message[]) => Promise<boolean>,
): Promise<number | undefined> {
  const most = ranksOf(messages).at(-1) ?? 0;
  let [low, enough] = [tooFew, most + 1];
  while (enough - low > 1) {
    const middle = (low + enough) >> 1;
    if (await fits(withoutOldest(messages, middle))) enough = middle;
    else low = middle;
  }
  return enough > most ? undefined : enough;
}
