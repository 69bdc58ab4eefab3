/** The list of chats, and the dialog that renames, exports or deletes one. */
import { onSubmit, quietButton } from './controls.js';
import type { Conversation } from './conversation.js';
import type { Conversations } from './conversations.js';
import { byId, element, setText } from './dom.js';
import { exportJson, exportMarkdown } from './export.js';
import type { ChatRecord } from './records.js';

interface Actions {
  open(id: string): void;
  delete(conversation: Conversation): void;
}

export class ChatList {
  private readonly search = byId<HTMLInputElement>('search');
  private records: ChatRecord[] = [];
  private currentId = '';
  private drawn = '';
  private readings = 0;

  constructor(
    private readonly conversations: Conversations,
    private readonly on: Actions,
  ) {
    this.search.oninput = (): void => this.draw();
    // Another tab may have changed the list.
    addEventListener('focus', () => void this.refresh());
  }

  async refresh(currentId = this.currentId): Promise<void> {
    this.currentId = currentId;
    const reading = ++this.readings;
    const records = await this.conversations.list();
    if (reading !== this.readings) return;
    this.records = records;
    this.draw();
  }

  private draw(): void {
    const wanted = this.search.value.trim().toLowerCase();
    const found = this.records.filter(({ title }) => title.toLowerCase().includes(wanted));
    const title = this.records.find(({ id }) => id === this.currentId)?.title;
    document.title = title ? `${title} · Rekindle` : 'Rekindle';
    setText(
      byId('no-chats'),
      found.length > 0 ? '' : wanted ? 'No title has that.' : 'Chats are kept in this browser.',
    );
    // Drawing the same rows again would lose the focus, and a click that is under way.
    const signature = JSON.stringify([this.currentId, found.map(({ id, title }) => [id, title])]);
    if (signature !== this.drawn) byId('chats').replaceChildren(...found.map((record) => this.row(record)));
    this.drawn = signature;
  }

  private row({ id, title }: ChatRecord): HTMLElement {
    const link = element('a', { href: `#${id}`, title, ariaCurrent: id === this.currentId ? 'page' : null }, title);
    link.onclick = (event): void => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      this.on.open(id);
    };
    const options = quietButton('⋯', () => void this.showOptions(id), `Options for ${title}`);
    return element('li', {}, link, options);
  }

  private async showOptions(id: string): Promise<void> {
    const conversation = await this.conversations.find(id);
    if (!conversation) return this.refresh();
    const [dialog, title] = [byId<HTMLDialogElement>('options'), byId<HTMLInputElement>('title')];
    title.value = conversation.record.title;
    onSubmit(byId('options-form'), () => {
      conversation.change({ title: title.value.trim() || conversation.record.title });
      dialog.close();
    });
    byId('export-markdown').onclick = (): void => exportMarkdown(conversation);
    byId('export-json').onclick = (): void => exportJson(conversation);
    byId('options-cancel').onclick = (): void => dialog.close();
    byId('delete').onclick = (): void => {
      if (!confirm(`Delete “${conversation.record.title}” from this browser? That cannot be undone.`)) return;
      dialog.close();
      this.on.delete(conversation);
    };
    dialog.showModal();
  }
}
