import type { Timings } from '../../turn/stats.js';

const STYLES = { answer: '', reasoning: '\x1b[2m', call: '\x1b[36m', note: '\x1b[2m' } as const;
export type Style = keyof typeof STYLES;

/** Prints a turn, each part of it on lines of its own. */
export class Display {
  private style: Style | undefined;
  private atLineStart = true;

  /** The styles that are `aside` go to standard error. */
  constructor(private readonly aside: Style[]) {}

  private get output(): NodeJS.WriteStream {
    return this.style && this.aside.includes(this.style) ? process.stderr : process.stdout;
  }

  begin(style: Style, label: string): void {
    this.endLine();
    this.style = style;
    this.print(label);
  }

  /** Begins a new part unless one of this style is open. */
  add(style: Style, text: string, label = ''): void {
    if (style !== this.style) this.begin(style, label);
    this.print(text);
  }

  note(text: string): void {
    this.begin('note', `[${text}]`);
    this.endLine();
  }

  endLine(): void {
    if (!this.atLineStart) this.output.write('\n');
    this.atLineStart = true;
    this.style = undefined;
  }

  private print(text: string): void {
    if (text === '') return;
    // The model's output is text, and must not steer the terminal.
    const shown = text.replace(/(?![\n\t])\p{Cc}/gu, '');
    const colour = this.output.isTTY && this.output.hasColors() ? STYLES[this.style ?? 'answer'] : '';
    this.output.write(colour ? `${colour}${shown}\x1b[0m` : shown);
    this.atLineStart = text.endsWith('\n');
  }
}

export function describeTimings(timings: Timings): string {
  const place = timings.mismatch_message === undefined ? '' : ` in message ${timings.mismatch_message}`;
  return [
    `reused ${timings.cached_tokens} tokens (${timings.reuse_reason}${place})`,
    `prefilled ${timings.prefill_tokens} in ${Math.round(timings.prefill_ms)} ms`,
    `decoded ${timings.decode_tokens} at ${timings.decode_tokens_per_second.toFixed(1)} tokens/s`,
  ].join(', ');
}
