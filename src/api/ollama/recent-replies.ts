/** Ollama's clients name no session, and many drop call ids and thinking. So a reply is known by the history that led to it. */
import { createHash, type Hash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import type { AssistantMessage, Message, Splice } from '../../turn/conversation.js';
import type { TurnService } from '../../turn/service.js';
import { digestReply } from '../../turn/sessions/reply-digest.js';

/** Roughly what an entry takes beyond its ids. */
const OVERHEAD_BYTES = 512;

interface KnownReply {
  splice: Splice;
  /** Its digest. */
  reasoning: string;
  /** An answer's reasoning stays out of later prompts if the client leaves it out, or it would fill the context unseen. */
  needsReasoning: boolean;
}

/** Takes one more message into the hash of a history, and gives the history's key. */
function extend(history: Hash, message: Message): string {
  const seen =
    message.role === 'assistant'
      ? digestReply(message).visible
      : [message.content, message.images?.map(({ url }) => url)];
  return history
    .update(JSON.stringify([message.role, seen]))
    .copy()
    .digest('base64');
}

/** It is the server's, and not a model's, so that it outlasts a swap. */
export class RecentReplies {
  private readonly replies: LRUCache<string, KnownReply>;

  constructor(budgetBytes: number) {
    this.replies = new LRUCache({
      maxSize: Math.max(1, budgetBytes),
      sizeCalculation: ({ splice }) => OVERHEAD_BYTES + splice.ids.byteLength,
    });
  }

  /** Gives the known replies among `messages` their splices. The function that it returns keeps the next reply. */
  recall({ modelId, facts }: TurnService, messages: Message[]): (reply: AssistantMessage, splice?: Splice) => void {
    // A name can come to mean another file, whose tokens differ.
    const model = [modelId, facts.name, facts.tokenCount, facts.savedKv?.vocabulary, facts.chatTemplate];
    const history = createHash('sha256').update(JSON.stringify(model));
    for (const message of messages) {
      const key = extend(history, message);
      const known = message.role === 'assistant' && this.replies.get(key);
      if (!known) continue;
      const isSame = message.reasoning ? digestReply(message).reasoning === known.reasoning : !known.needsReasoning;
      if (isSame) message.splice = known.splice;
    }
    return (reply, splice) => {
      if (!splice) return;
      const needsReasoning = reply.reasoning !== '' && reply.calls.length === 0;
      this.replies.set(extend(history, reply), { splice, reasoning: digestReply(reply).reasoning, needsReasoning });
    };
  }
}
