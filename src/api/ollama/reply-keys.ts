/** Ollama's clients name no session, and many drop call ids. So a reply is known by the history that led to it. */
import { createHash } from 'node:crypto';
import type { AssistantMessage, Message } from '../../turn/conversation.js';
import { digestReply } from '../../turn/sessions/reply-digest.js';

/** Makes the keys of one conversation's replies, for `KnownReplies`. */
export class ReplyKeys {
  private readonly history = createHash('sha256');

  /** Takes the next message. Undefined if it is no reply. */
  next(message: Message): string | undefined {
    if (message.role === 'assistant') return this.nextReply(message);
    this.history.update(JSON.stringify([message.role, message.content, message.images?.map(({ url }) => url)]));
    return undefined;
  }

  /** An answer is known only with its reasoning, which would otherwise fill the context of a client that drops it. */
  nextReply(reply: AssistantMessage): string {
    const { visible, reasoning } = digestReply(reply);
    const history = this.history.update(visible).copy();
    return `history ${history.update(reply.calls.length > 0 ? '' : reasoning).digest('hex')}`;
  }
}
