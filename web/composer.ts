/** The form in which a message is written. Each chat has its own draft, which is saved as it changes. */
import { Attachments } from './attachments.js';
import { fitText, isTouchScreen, onSubmit, submitOnEnter } from './controls.js';
import { byId } from './dom.js';
import type { Attachment, Draft } from './records.js';
import { loadValue, saveValue } from './saving.js';

const DOUBLE_CLICK_MS = 500;

/** `owner` is a chat's id, or empty for the new chat. The text is stored apart, since it changes with each key. */
export async function loadDraft(owner: string): Promise<Draft> {
  const [text, attachments] = await Promise.all([
    loadValue([owner, 'text'], ''),
    loadValue<Attachment[]>([owner, 'attachments'], []),
  ]);
  return { text, attachments };
}

export class Composer {
  readonly attachments = new Attachments(() => this.saveAttachments());
  private readonly field = byId<HTMLTextAreaElement>('message');
  private owner = '';
  private isBusy = false;

  constructor(on: { send(draft: Draft): void; stop(): void }) {
    onSubmit(byId('composer'), async () => {
      await this.attachments.ready;
      const { draft } = this;
      if (this.isBusy || this.field.disabled || (draft.text.trim() === '' && draft.attachments.length === 0)) return;
      this.replace({ text: '', attachments: [] });
      on.send(draft);
    });
    submitOnEnter(this.field);
    this.field.oninput = (): void => {
      fitText(this.field);
      this.saveText();
    };
    this.ignoreSecondClicks();
    byId('stop').onclick = on.stop;
    document.addEventListener('keydown', (event) => {
      if (event.key === 'Escape' && !event.isComposing && !document.querySelector('dialog[open]')) on.stop();
    });
  }

  get draft(): Draft {
    return { text: this.field.value, attachments: this.attachments.all };
  }

  show(owner: string, { text, attachments }: Draft): void {
    this.owner = owner;
    this.field.disabled = false;
    this.field.value = text;
    this.attachments.all = attachments;
    fitText(this.field);
  }

  focus(): void {
    this.field.focus();
  }

  setBusy(isBusy: boolean): void {
    const [send, stop] = [byId('send'), byId('stop')];
    if (document.activeElement === (isBusy ? send : stop) && !isTouchScreen()) this.focus();
    this.isBusy = isBusy;
    [send.hidden, stop.hidden] = [isBusy, !isBusy];
  }

  /** Puts a message that got no reply ahead of whatever has been written since. */
  giveBack(owner: string, { text, attachments }: Draft): void {
    this.owner = owner;
    this.replace({
      text: [text, this.field.value].filter(Boolean).join('\n'),
      attachments: [...attachments, ...this.attachments.all],
    });
  }

  /** Send and Stop take each other's place, so the second click of a double click would land on the other one. */
  private ignoreSecondClicks(): void {
    let last: { button: HTMLElement; at: number } | undefined;
    for (const button of [byId('send'), byId('stop')]) {
      const guard = (event: MouseEvent): void => {
        // Not every touch screen counts taps in `detail`, and a key press has 0 there.
        const isHasty = last && last.button !== button && event.timeStamp - last.at < DOUBLE_CLICK_MS;
        if (event.detail > 1 || (event.detail === 1 && isHasty)) {
          event.preventDefault();
          event.stopImmediatePropagation();
        } else last = { button, at: event.timeStamp };
      };
      button.addEventListener('click', guard, { capture: true });
    }
  }

  private replace(draft: Draft): void {
    this.show(this.owner, draft);
    this.saveText();
    this.saveAttachments();
  }

  private saveText(): void {
    saveValue([this.owner, 'text'], this.field.value);
  }

  private saveAttachments(): void {
    saveValue([this.owner, 'attachments'], this.attachments.all);
  }
}
