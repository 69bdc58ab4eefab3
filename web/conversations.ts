/** All chats: those in the database, and those of which this tab has a newer state. */
import { Conversation } from './conversation.js';
import { readChat, readChats } from './database.js';
import type { ChatRecord } from './records.js';
import { reportStorageFailure } from './saving.js';

export class Conversations {
  private readonly held = new Map<string, Conversation>();

  /** One that is in use must stay the same object. Any other is read again, since another tab may have changed it. */
  constructor(private readonly isInUse: (conversation: Conversation) => boolean) {}

  hold(conversation: Conversation): Conversation {
    this.held.set(conversation.record.id, conversation);
    return conversation;
  }

  async find(id: string): Promise<Conversation | undefined> {
    for (const [key, one] of this.held) if (one.isSaved && !this.isInUse(one)) this.held.delete(key);
    const held = this.held.get(id);
    if (held) return held.isEmpty ? undefined : held;
    const stored = await readChat(id).catch(reportStorageFailure);
    return stored && this.hold(new Conversation(stored.chat, stored.messages));
  }

  /** The newest first. */
  async list(): Promise<ChatRecord[]> {
    const unsaved = [...this.held.values()].filter(({ isSaved }) => !isSaved);
    const stored = (await readChats().catch(reportStorageFailure)) ?? [];
    return [
      ...stored.filter(({ id }) => !unsaved.some(({ record }) => record.id === id)),
      ...unsaved.filter(({ isEmpty }) => !isEmpty).map(({ record }) => record),
    ].sort((a, b) => b.updatedAt - a.updatedAt);
  }
}
