/** Ties together the chat that is in view, its controls, and the replies that are running in any chat. */
import { ChatList } from './chat-list.js';
import { Composer, loadDraft } from './composer.js';
import { isTouchScreen } from './controls.js';
import { Conversation } from './conversation.js';
import { Conversations } from './conversations.js';
import { explain } from './explain.js';
import { Log } from './log.js';
import { ModelPicker } from './model-picker.js';
import { chatIdInAddress, correctAddress, goToChat } from './navigation.js';
import { showProblem } from './problem.js';
import type { Draft, Question, Settings } from './records.js';
import { requestOf } from './request.js';
import { Run } from './run.js';
import { loadValue, saveAgain, saveValue } from './saving.js';
import { ServerError } from './server.js';
import { SettingsDialog } from './settings.js';
import { throttled } from './throttle.js';
import { Tools } from './tools.js';
import type { Activity } from './wire.js';

/** Drawing more often would take processor time from the model. */
const DRAW_MS = 50;
const SAVE_MS = 1000;
const DEFAULT_SETTINGS: [string, string] = ['', 'settings'];

/** A chat has no id in the address, and no draft of its own, before its first message. */
const publicIdOf = ({ isEmpty, record }: Conversation): string => (isEmpty ? '' : record.id);

export class Chat {
  private current = Conversation.blank({}, '');
  private shownId: string | undefined;
  private readonly runs = new Map<Conversation, Run>();
  private readonly conversations = new Conversations((one) => one === this.current || this.runs.has(one));
  private readonly list = new ChatList(this.conversations, {
    open: (id) => void this.open(id),
    delete: (conversation) => void this.delete(conversation),
  });
  private readonly models = new ModelPicker((model) => {
    this.current.change({ model });
    this.drawControls();
  });
  private readonly tools = new Tools((tools) => this.current.change({ tools }));
  private readonly settings = new SettingsDialog((settings) => {
    this.current.change({ settings });
    saveValue(DEFAULT_SETTINGS, settings);
  });
  private readonly composer = new Composer({ send: (draft) => this.send(draft), stop: () => this.run?.stop() });
  private readonly log = new Log({
    edit: ({ parentId }, draft) => this.whenIdle(() => this.answer(this.current.addQuestion(draft, parentId))),
    retry: ({ parentId }) => {
      const question = this.current.branch.find(({ id }) => id === parentId) as Question;
      this.whenIdle(() => this.answer(question));
    },
  });

  constructor(private readonly onTurnEnd: () => void) {
    Conversation.onChange = (): void => void this.list.refresh();
  }

  async adaptTo(activity: Activity): Promise<void> {
    this.tools.offer(activity.mcp_servers);
    await this.models.adaptTo(activity);
    const { run } = this;
    const isLoaded = activity.models.some(({ model }) => model === run?.answer.model);
    run?.noteWaiting(activity.waiting_for_model > 0 && !isLoaded);
    this.drawControls();
    if (run?.isLoading) this.log.update(run);
  }

  /** An empty id starts a new chat. */
  async open(id: string): Promise<void> {
    goToChat(id);
    await this.showAddressed();
    if (!id) this.composer.focus();
  }

  async showAddressed(): Promise<void> {
    const id = chatIdInAddress();
    if (id === this.shownId) return;
    const found = id ? await this.conversations.find(id) : undefined;
    const conversation =
      found ?? Conversation.blank(await loadValue<Settings>(DEFAULT_SETTINGS, {}), this.models.model);
    const draft = await loadDraft(publicIdOf(conversation));
    if (id !== chatIdInAddress() || id === this.shownId) return;
    this.current = this.conversations.hold(conversation);
    this.settings.show(conversation.record.settings);
    this.tools.choose(conversation.record.tools);
    this.models.choose(conversation.record.model);
    this.composer.show(publicIdOf(conversation), draft);
    showProblem(id && !found ? 'That chat is not in this browser. It may have been deleted.' : '');
    this.draw();
    if (!isTouchScreen()) this.composer.focus();
  }

  private get run(): Run | undefined {
    return this.runs.get(this.current);
  }

  private draw(): void {
    const id = publicIdOf(this.current);
    if (id !== this.shownId || !id) correctAddress(id);
    this.shownId = id;
    this.log.show(this.current, this.run);
    this.drawControls();
    void this.list.refresh(id);
  }

  private drawControls(): void {
    this.composer.setBusy(this.run !== undefined);
    this.composer.attachments.canSee = this.models.canSee;
    this.models.showLoading(this.run?.isLoading ?? false);
  }

  private whenIdle(start: () => void): void {
    if (this.run) showProblem('Wait for the reply, or stop it first.');
    else start();
  }

  private send(draft: Draft): void {
    // Without this, a browser that is short of space may clear the chats by itself.
    if (this.current.isEmpty) navigator.storage?.persist().catch(() => {});
    const question = this.current.addQuestion(draft, this.current.record.lastId);
    this.composer.show(publicIdOf(this.current), this.composer.draft);
    void this.answer(question, { canGiveBack: true });
  }

  private async answer(question: Question, { canGiveBack = false } = {}): Promise<void> {
    const { current: conversation } = this;
    const answer = conversation.addAnswer(question.id);
    const model = this.models.model || undefined;
    if (model) conversation.change({ model });
    answer.model = model;
    const fields = { ...requestOf(conversation.branch, conversation.record.settings), ...this.tools.fields, model };
    const run = new Run(answer, fields);
    this.runs.set(conversation, run);
    showProblem('');
    this.draw();
    this.log.follower.toEnd();

    const draw = throttled(DRAW_MS, () => {
      this.log.update(run);
      this.drawControls();
    });
    const save = throttled(SAVE_MS, () => conversation.saveMessage(answer));
    try {
      await run.stream(() => {
        draw();
        if (run.hasBegun) save();
      });
    } catch (error) {
      const cause = error instanceof ServerError ? error.body : { message: (error as Error).message };
      const names = question.attachments.map(({ name }) => name);
      answer.notice = run.isStopped
        ? { text: 'Stopped.', isProblem: false }
        : { text: explain(cause, names), isProblem: true, detail: cause.message };
      const isOutage = error instanceof ServerError && error.isOutage;
      if (canGiveBack && !run.hasBegun && conversation === this.current) this.giveBack(question, run, isOutage);
    }
    answer.isEnded = true;
    conversation.saveMessage(answer);
    this.runs.delete(conversation);
    this.log.update(run);
    if (conversation === this.current) this.draw();
    this.onTurnEnd();
  }

  /** Kept in the history, a message that the server refuses would spoil every later turn. */
  private giveBack(question: Question, { answer }: Run, isOutage: boolean): void {
    this.current.retract(question, answer);
    this.composer.giveBack(publicIdOf(this.current), question);
    if (answer.notice?.isProblem) showProblem(answer.notice.text, { detail: answer.notice.detail, isOutage });
  }

  private async delete(conversation: Conversation): Promise<void> {
    if (conversation === this.current) {
      correctAddress('');
      await this.showAddressed();
    }
    this.runs.get(conversation)?.stop();
    await conversation.delete();
    await saveAgain();
    await this.list.refresh();
  }
}
