/** The form in which a message is written. */
import { Attachments } from './attachments.js';
import { byId } from './dom.js';

export interface Message {
  text: string;
  images: string[];
}

/** Its keyboard has no Shift+Enter, so Enter starts a line there. */
const isTouchScreen = (): boolean => matchMedia('(pointer: coarse)').matches;

export class Composer {
  readonly attachments = new Attachments();
  private readonly field = byId<HTMLTextAreaElement>('message');
  private isBusy = false;

  constructor(on: { send(message: Message): void; stop(): void }) {
    const form = byId<HTMLFormElement>('composer');
    form.onsubmit = (event): void => {
      event.preventDefault();
      const message = { text: this.field.value, images: this.attachments.images };
      if (this.isBusy || (message.text.trim() === '' && message.images.length === 0)) return;
      this.fill({ text: '', images: [] });
      on.send(message);
    };
    this.field.oninput = (): void => this.fitText();
    this.field.onkeydown = (event): void => {
      if (event.key !== 'Enter' || event.shiftKey || event.isComposing || isTouchScreen()) return;
      event.preventDefault();
      form.requestSubmit();
    };
    byId('stop').onclick = on.stop;
    document.addEventListener('keydown', (event) => {
      if (event.key === 'Escape' && !event.isComposing) on.stop();
    });
    this.focus();
  }

  focus(): void {
    this.field.focus();
  }

  setBusy(isBusy: boolean): void {
    const [send, stop] = [byId('send'), byId('stop')];
    if (document.activeElement === send || document.activeElement === stop) this.focus();
    this.isBusy = isBusy;
    [send.hidden, stop.hidden] = [isBusy, !isBusy];
  }

  /** Puts a message that got no reply ahead of whatever has been written since. */
  giveBack({ text, images }: Message): void {
    this.fill({
      text: [text, this.field.value].filter(Boolean).join('\n'),
      images: [...images, ...this.attachments.images],
    });
  }

  private fill({ text, images }: Message): void {
    this.field.value = text;
    this.attachments.images = images;
    this.fitText();
  }

  private fitText(): void {
    this.field.style.height = 'auto';
    if (this.field.scrollHeight > 0) this.field.style.height = `${this.field.scrollHeight}px`;
  }
}
