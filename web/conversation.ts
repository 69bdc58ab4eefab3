/** One chat: its tree of messages and the branch that is shown. Every change is saved. */
import { type Changes, deleteChat, writeChat } from './database.js';
import type { Answer, ChatRecord, Draft, Message, Place, Question, Settings } from './records.js';
import { save } from './saving.js';

const TITLE_LENGTH = 60;

/** `crypto.randomUUID` is missing on a page without TLS. */
const newId = (): string => (crypto.getRandomValues(new BigUint64Array(1))[0] as bigint).toString(36);

function titleOf({ text, attachments }: Draft): string {
  const words = text.trim().replace(/\s+/g, ' ') || attachments.map(({ name }) => name).join(', ');
  return [...words.slice(0, 2 * TITLE_LENGTH)].slice(0, TITLE_LENGTH).join('');
}

export class Conversation {
  /** Called when a change of the record, which the list shows, is made and when it is saved. */
  static onChange = (): void => {};
  private readonly byId: Map<string, Message>;
  private changes: Changes = { fields: {}, ids: new Set() };
  private edits = 0;
  private savedEdits = 0;

  constructor(
    readonly record: ChatRecord,
    messages: Message[] = [],
  ) {
    this.byId = new Map(messages.toSorted((a, b) => a.createdAt - b.createdAt).map((one) => [one.id, one]));
  }

  static blank(settings: Settings, model: string): Conversation {
    return new Conversation({ id: newId(), title: '', updatedAt: 0, lastId: '', settings, model, tools: [] });
  }

  /** An empty chat is neither stored nor listed. */
  get isEmpty(): boolean {
    return this.byId.size === 0;
  }

  get isSaved(): boolean {
    return this.savedEdits === this.edits;
  }

  /** Of every branch, the oldest first. */
  get messages(): Message[] {
    return [...this.byId.values()];
  }

  get branch(): Message[] {
    const branch: Message[] = [];
    for (let at = this.byId.get(this.record.lastId); at; at = this.byId.get(at.parentId)) branch.push(at);
    return branch.reverse();
  }

  childrenOf(id: string): Message[] {
    return this.messages.filter(({ parentId }) => parentId === id);
  }

  /** Shows the newest branch that goes through `message`. */
  turnTo(message: Message): void {
    const newest = this.childrenOf(message.id).at(-1);
    if (newest) this.turnTo(newest);
    else this.change({ lastId: message.id });
  }

  addQuestion(draft: Draft, parentId: string): Question {
    if (this.isEmpty) this.record.title = titleOf(draft);
    return this.add({ ...this.placeUnder(parentId), role: 'user', ...draft });
  }

  addAnswer(parentId: string): Answer {
    return this.add({ ...this.placeUnder(parentId), role: 'assistant', parts: [], isEnded: false });
  }

  /** Takes back the last question and its answer. */
  retract(question: Question, answer: Answer): void {
    for (const message of [answer, question]) {
      this.byId.delete(message.id);
      this.changes.ids.add(message.id);
    }
    this.change({ lastId: question.parentId });
  }

  delete(): Promise<void> {
    this.byId.clear();
    return this.save();
  }

  change(fields: Partial<ChatRecord>): void {
    Object.assign(this.record, fields);
    Object.assign(this.changes.fields, fields);
    void this.save().then(Conversation.onChange);
    Conversation.onChange();
  }

  saveMessage({ id }: Message): void {
    this.changes.ids.add(id);
    void this.save();
  }

  private placeUnder(parentId: string): Place {
    return { chatId: this.record.id, id: newId(), parentId, createdAt: Date.now() };
  }

  private add<Added extends Message>(message: Added): Added {
    this.byId.set(message.id, message);
    this.changes.ids.add(message.id);
    this.change({ lastId: message.id, updatedAt: message.createdAt });
    return message;
  }

  private save(): Promise<void> {
    this.edits++;
    return save(this.record.id, async () => {
      if (this.isSaved) return;
      const { changes, edits } = this;
      this.changes = { fields: {}, ids: new Set() };
      try {
        await (this.isEmpty ? deleteChat(this.record.id) : writeChat(this.record, this.byId, changes));
        this.savedEdits = edits;
      } catch (error) {
        const { fields, ids } = this.changes;
        this.changes = { fields: { ...changes.fields, ...fields }, ids: new Set([...changes.ids, ...ids]) };
        throw error;
      }
    });
  }
}
