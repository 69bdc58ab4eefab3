/** How the messages of one field are trimmed and joined. */
export interface Trimming {
  /** Removed from the start of each message. */
  lead?: RegExp;
  /** Characters that are held back until others follow. */
  hold?: RegExp;
  /** Whether those still held at the end of a message are kept. */
  keepsEnd?: boolean;
  /** Goes between messages. Where there is one, a message of held characters alone is skipped. */
  separator?: string;
}

export const leadingSpace = /^\s+/;
export const trimmed: Trimming = { lead: leadingSpace, hold: /\s/ };

/** Streams the reasoning or the content of a reply. */
export class Prose {
  private held = '';
  private messageBegun = false;
  private fieldBegun = false;

  constructor(
    private trimming: Trimming,
    private readonly emit: (text: string, isSeparator: boolean) => void,
  ) {}

  get isEmpty(): boolean {
    return !this.fieldBegun;
  }

  write(piece: string): void {
    const { lead, hold, separator } = this.trimming;
    const text = lead && !this.messageBegun && this.held === '' ? piece.replace(lead, '') : piece;
    let end = text.length;
    while (end > 0 && hold?.test(text.charAt(end - 1))) end--;
    if (end > 0) {
      if (separator && this.fieldBegun && !this.messageBegun) this.emit(separator, true);
      this.emit(this.held + text.slice(0, end), false);
      this.held = '';
      this.messageBegun = true;
      this.fieldBegun = true;
    }
    this.held += text.slice(end);
  }

  /** Trims both ends from now on, as far as they have not been sent. */
  trim(): void {
    this.trimming = { ...this.trimming, ...trimmed, keepsEnd: false };
    if (!this.messageBegun) this.held = '';
  }

  endMessage(): void {
    const { keepsEnd, separator } = this.trimming;
    if (keepsEnd && this.held !== '' && (this.messageBegun || !separator)) this.emit(this.held, false);
    this.held = '';
    this.messageBegun = false;
  }
}
