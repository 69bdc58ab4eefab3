/** Ends a completion of code at a line, as editors ask for it. */

export interface LineLimits {
  /** The text ends behind the indentation of the first new line that has less. A blank line has none. */
  leastIndent: number;
  /** From this long after the first token, the next token with a line break is the last. */
  softLimitMs: number;
}

export class LineLimiter {
  isReached = false;
  /** Of the current line. Undefined in the first line, and once a line's indentation has ended. */
  private indent: number | undefined;
  private startedAt: number | undefined;

  constructor(private readonly limits: LineLimits) {}

  /** Gives the part of the next token's text that stays. */
  keep(text: string): string {
    this.startedAt ??= performance.now();
    for (let at = 0; at < text.length; at++) {
      if (this.indent !== undefined && (text[at] === ' ' || text[at] === '\t')) this.indent++;
      else if (this.indent !== undefined && this.indent < this.limits.leastIndent) {
        this.isReached = true;
        return text.slice(0, at);
      } else this.indent = text[at] === '\n' ? 0 : undefined;
    }
    this.isReached = text.includes('\n') && performance.now() - this.startedAt > this.limits.softLimitMs;
    return text;
  }
}
