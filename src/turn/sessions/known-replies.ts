import { LRUCache } from 'lru-cache';
import { randomPartOf } from '../call-ids.js';
import type { AssistantMessage, Conversation, Message, Splice } from '../conversation.js';
import { Transcript } from './transcript.js';
import type { TranscriptFiles } from './transcript-files.js';

/** Stands for a reply that is not on disk either, so that the next turn does not look again. */
const UNKNOWN = new Transcript();

/** A session's id has no space, so it cannot be one of these. */
function keyOf(message: Message): string | undefined {
  const random = message.role === 'assistant' && !message.splice && randomPartOf(message.calls[0]?.id ?? '');
  return random ? `call ${random}` : undefined;
}

/**
 * Replies that belong to no session. Each is a transcript of one turn, named after its first call's id. An API whose
 * clients drop ids gives keys of its own, each with a space.
 */
export class KnownReplies {
  private readonly replies: LRUCache<string, Transcript>;

  constructor(
    private readonly budgetBytes: number,
    private readonly files?: TranscriptFiles,
  ) {
    this.replies = new LRUCache({
      maxSize: budgetBytes,
      sizeCalculation: (reply) => reply.bytes,
      // The worker measures the folder only as it saves new pages, and a repeated request has none.
      dispose: (reply, key, reason) => void (reason === 'evict' && reply !== UNKNOWN && files?.remove(key)),
    });
  }

  record(reply: AssistantMessage, splice: Splice, key: string | undefined = keyOf(reply)): void {
    if (key === undefined) return;
    const transcript = new Transcript();
    transcript.record(0, reply, splice);
    if (transcript.bytes > this.budgetBytes) return;
    this.replies.set(key, transcript);
    this.files?.write(key, transcript);
  }

  /** The conversation with a splice on each known reply that has come back unchanged. */
  async recognize(
    conversation: Conversation,
    keys: (string | undefined)[] = conversation.messages.map(keyOf),
  ): Promise<Conversation> {
    // Held here, because reading the others back may drop them from the cache.
    const found = new Map(keys.flatMap((key) => (key === undefined ? [] : [[key, this.replies.get(key)] as const])));
    const missing = [...found.keys()].filter((key) => !found.get(key));
    for (const [key, saved = UNKNOWN] of (await this.files?.readAll(missing)) ?? []) {
      found.set(key, saved);
      this.replies.set(key, saved);
    }
    const messages = conversation.messages.map((message, at) => {
      // A match drops a record that differs, but another branch of the conversation may still have it unchanged.
      const splice = found
        .get(keys[at] ?? '')
        ?.copy()
        .match([message], conversation.tools)
        .get(0);
      return splice ? { ...message, splice } : message;
    });
    return { ...conversation, messages };
  }
}
