import type { Message } from '../../../turn/conversation.js';

/** In characters: about what a message's framing and an image or file take. */
const [FRAMING, ATTACHMENT] = [16, 1024];

/** For each message, how many droppable ones start before it. A reply and the results of its calls count as one. */
function ranksOf(messages: Message[]): number[] {
  let rank = -1;
  return messages.map(({ role }) => (role === 'system' || (role === 'tool' && rank >= 0) ? rank : ++rank));
}

/** The last message always stays. */
export const mostToDrop = (messages: Message[]): number => Math.max(0, ranksOf(messages).at(-1) ?? 0);

export const isSummary = (message: Message): boolean => message.role === 'user' && message.isSummary === true;

/** System text and a summary stay, and so does the user's last message, which is an agent's task however many calls follow it. */
export function withoutOldest(messages: Message[], count: number): Message[] {
  if (count === 0) return messages;
  const ranks = ranksOf(messages);
  const task = messages.findLast((message) => message.role === 'user' && !isSummary(message));
  return messages.filter(
    (message, at) =>
      message.role === 'system' || isSummary(message) || message === task || (ranks[at] as number) >= count,
  );
}

/** The smallest count that `fits`, or else the largest there is. */
export async function fewestToDrop(messages: Message[], fits: (count: number) => Promise<boolean>): Promise<number> {
  let [tooFew, enough] = [0, mostToDrop(messages)];
  if (enough === 0 || (await fits(0))) return 0;
  while (enough - tooFew > 1) {
    const middle = (tooFew + enough) >> 1;
    if (await fits(middle)) enough = middle;
    else tooFew = middle;
  }
  return enough;
}

export function textLengthOf(message: Message): number {
  const calls = message.role === 'assistant' ? message.calls : [];
  return calls.reduce((sum, call) => sum + call.arguments.length, message.content.length);
}

function sizeOf(message: Message): number {
  const attachments = message.role === 'assistant' ? 0 : (message.images?.length ?? 0) + (message.files?.length ?? 0);
  return FRAMING + textLengthOf(message) + ATTACHMENT * attachments;
}

/**
 * A count of at least `fewest` that later turns will choose too, since each new start makes the whole prompt cold.
 * Messages are placed by the size of all before them. Within the first half of what would fit, the cut goes behind the
 * message that spans the multiple of the highest power of two. That takes no memory of earlier turns.
 */
export function stableCount(messages: Message[], fewest: number): number {
  if (fewest === 0) return 0;
  const starts = [0];
  for (const [at, rank] of ranksOf(messages).entries()) {
    const message = messages[at] as Message;
    if (message.role !== 'system') starts[rank + 1] = (starts[rank + 1] ?? starts[rank] ?? 0) + sizeOf(message);
  }
  const startOf = (rank: number): number => starts[rank] as number;
  const roundness = (rank: number): number => -Math.clz32(startOf(rank - 1) ^ startOf(rank));
  const middle = (startOf(fewest) + startOf(starts.length - 1)) / 2;
  let best = fewest;
  for (let rank = fewest + 1; startOf(rank) <= middle; rank++) if (roundness(rank) > roundness(best)) best = rank;
  return best;
}
