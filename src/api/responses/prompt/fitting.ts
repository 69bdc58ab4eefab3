/** Shortens a prompt until it leaves room for the reply. */
import type { Message } from '../../../turn/conversation.js';
import type { Entry } from '../items/schema.js';
import { cutsBelow, longestResult, withResultCut } from './long-results.js';
import { fewestToDrop, isSummary, mostToDrop, stableCount, textLengthOf, withoutOldest } from './truncation.js';

/** No real text has tokens this long on average, so a longer one is not even rendered to be counted. */
const CHARACTERS_PER_TOKEN = 32;

export interface Fitted {
  messages: Message[];
  /** No message was dropped. */
  isWhole: boolean;
}

export interface Fitting {
  maxContext: number;
  /** The tokens to leave for the reply. */
  room: number;
  /** Whether the oldest messages may go: in steps that keep later turns warm, or as few as possible. */
  drops: 'none' | 'steps' | 'fewest';
  messagesOf(earlier: Entry[], output: Entry[]): Message[];
  /** It may stop at the context's length. */
  count(prompt: Fitted): Promise<number>;
}

const without = (messages: Message[], count: number): Fitted => ({
  messages: withoutOldest(messages, count),
  isWhole: count === 0,
});

async function roomBehind(prompt: Fitted, { maxContext, count }: Fitting): Promise<number> {
  const length = prompt.messages.reduce((sum, message) => sum + textLengthOf(message), 0);
  return length > CHARACTERS_PER_TOKEN * maxContext ? 0 : maxContext - (await count(prompt));
}

/** The results in `output` are cut in place, so that later turns see what this one saw. */
async function withShortResults(earlier: Entry[], output: Entry[], fitting: Fitting): Promise<Message[]> {
  const { maxContext, room } = fitting;
  // A history that is merely long is for the client to shorten, so its results keep this much.
  const shortestEarlier = maxContext >> 1;
  const cutTo = (length: number): Message[] =>
    fitting.messagesOf(
      earlier.map((entry) => withResultCut(entry, Math.max(length, shortestEarlier))),
      output.map((entry) => withResultCut(entry, length)),
    );
  const roomAt = (length: number): Promise<number> => {
    const messages = cutTo(length);
    return roomBehind(without(messages, fitting.drops === 'none' ? 0 : mostToDrop(messages)), fitting);
  };
  const [longestEarlier, longestOwn] = [longestResult(earlier), longestResult(output)];
  const lengths = cutsBelow(Math.max(longestEarlier, longestOwn), maxContext).filter(
    (length) => length >= shortestEarlier || length < longestOwn,
  );
  // A result that leaves little room is still better than half of it.
  if (lengths.length === 0 || (await roomAt(Infinity)) >= room / 4) return cutTo(Infinity);
  let length: number | undefined;
  for (const each of lengths) {
    const left = await roomAt(each);
    if (left >= room || (length === undefined && left >= room / 4)) length = each;
    if (left >= room) break;
  }
  length ??= lengths.at(-1) as number;
  const messages = cutTo(length);
  for (const entry of output) entry.result = withResultCut(entry, length).result;
  return messages;
}

/** A prompt that cannot be made to fit is returned at its shortest, for the worker to refuse. */
export async function fitPrompt(earlier: Entry[], output: Entry[], fitting: Fitting): Promise<Fitted> {
  const messages = await withShortResults(earlier, output, fitting);
  if (fitting.drops === 'none') return without(messages, 0);
  const fitted = await withoutExcess(messages, fitting);
  const rest = messages.filter((message) => !isSummary(message));
  if (rest.length === messages.length || (await roomBehind(fitted, fitting)) >= fitting.room / 4) return fitted;
  // A summary from a larger context would block every turn.
  return { ...(await withoutExcess(rest, fitting)), isWhole: false };
}

async function withoutExcess(messages: Message[], fitting: Fitting): Promise<Fitted> {
  const fewest = await fewestToDrop(
    messages,
    async (count) => (await roomBehind(without(messages, count), fitting)) >= fitting.room,
  );
  return without(messages, fitting.drops === 'steps' ? stableCount(messages, fewest) : fewest);
}
