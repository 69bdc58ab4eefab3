/** Shows a branch of the chat. A message's nodes are built once, and only a reply that streams is drawn again. */
import { quietButton } from './controls.js';
import type { Conversation } from './conversation.js';
import { byId, element } from './dom.js';
import { Follower } from './follower.js';
import { questionView } from './question.js';
import type { Answer, Draft, Message, Question } from './records.js';
import { ReplyView } from './reply.js';
import type { Run } from './run.js';

/** A long chat shows its newest messages at once, and the earlier ones follow in batches. */
const NEWEST = 10;
const BATCH = 50;

interface Actions {
  edit(question: Question, draft: Draft): void;
  retry(answer: Answer): void;
}

export class Log {
  private readonly node = byId('log');
  readonly follower = new Follower(this.node);
  private conversation: Conversation | undefined;
  private branch: Message[] = [];
  private readonly views = new Map<Message, { node: HTMLElement; update?(run?: Run): void }>();
  private filling = 0;

  constructor(private readonly on: Actions) {}

  show(conversation: Conversation, run?: Run): void {
    const isOther = conversation !== this.conversation;
    const { branch } = conversation;
    const kept = new Set(branch);
    for (const [message, { node }] of this.views) {
      if (kept.has(message)) continue;
      node.remove();
      this.views.delete(message);
    }
    const added = isOther ? branch.slice(-NEWEST) : branch.filter((message, at) => message !== this.branch[at]);
    [this.conversation, this.branch] = [conversation, branch];
    this.node.append(...added.map((message) => this.build(conversation, message, run)));
    this.node.classList.toggle('running', run !== undefined);
    if (isOther) this.follower.toEnd();
    this.fillIn(conversation);
  }

  update(run: Run): void {
    this.views.get(run.answer)?.update?.(run);
  }

  private fillIn(conversation: Conversation): void {
    cancelAnimationFrame(this.filling);
    const missing = this.branch.filter((message) => !this.views.has(message));
    this.node.ariaBusy = String(missing.length > 0);
    if (missing.length === 0) return;
    const addBatch = (): void => {
      const nodes = missing.slice(-BATCH).map((message) => this.build(conversation, message));
      this.follower.keepPlace(() => this.node.prepend(...nodes));
      this.fillIn(conversation);
    };
    // The frame between the two paints what is there already.
    this.filling = requestAnimationFrame(() => {
      this.filling = requestAnimationFrame(addBatch);
    });
  }

  private build(conversation: Conversation, message: Message, run?: Run): HTMLElement {
    const versions = this.versionsOf(conversation, message);
    const view =
      message.role === 'user'
        ? questionView(message, versions, {
            edit: (draft) => this.on.edit(message, draft),
            open: () => this.follower.stay(),
          })
        : new ReplyView(message, versions, () => this.on.retry(message), run?.answer === message ? run : undefined);
    this.views.set(message, view);
    return view.node;
  }

  /** Steps through a message's edits or retries. */
  private versionsOf(conversation: Conversation, message: Message): HTMLElement[] {
    const versions = conversation.childrenOf(message.parentId);
    if (versions.length < 2) return [];
    const at = versions.indexOf(message);
    const step = (sign: string, label: string, target: Message | undefined): HTMLElement => {
      const turn = (): void => {
        if (!target) return;
        conversation.turnTo(target);
        this.follower.stay();
        this.show(conversation);
        this.views.get(target)?.node.querySelector<HTMLElement>(`[aria-label="${label}"]`)?.focus();
      };
      return Object.assign(quietButton(sign, turn, label), { ariaDisabled: String(!target) });
    };
    const [back, on] = [step('‹', 'Previous version', versions[at - 1]), step('›', 'Next version', versions[at + 1])];
    return [element('span', { className: 'versions note when-idle' }, back, `${at + 1}/${versions.length}`, on)];
  }
}
