import type { LineLimiter } from './line-limits.js';

/** Cuts text at its earliest stop string, however the text is split. What may still become one is held back. */
export class StopStrings {
  /** The string that ended the text. It is empty if a limit on lines did. */
  hit: string | undefined;
  private held = '';

  constructor(
    private readonly stops: readonly string[],
    private readonly lines?: LineLimiter,
  ) {}

  /** Gives the text that is now safe to show. */
  push(text: string): string {
    if (this.stops.length === 0 && !this.lines) return text;
    this.held += text;
    return this.release(Math.min(this.held.length, ...this.stops.map((stop) => this.unfinishedStart(stop))));
  }

  flush(): string {
    return this.release(this.held.length);
  }

  private release(safeEnd: number): string {
    if (this.hit !== undefined) return '';
    let end = safeEnd;
    for (const stop of this.stops) {
      const start = this.held.indexOf(stop);
      if (start >= 0 && (start < end || (start === end && this.hit === undefined))) [end, this.hit] = [start, stop];
    }
    const shown = this.held.slice(0, end);
    this.held = this.held.slice(end);
    const kept = this.lines?.keep(shown) ?? shown;
    if (this.lines?.isReached) this.hit = '';
    return kept;
  }

  /** Where the held text ends in a proper prefix of `stop`, or its length. */
  private unfinishedStart(stop: string): number {
    const first = stop.charAt(0);
    let start = this.held.indexOf(first, Math.max(0, this.held.length - stop.length + 1));
    while (start >= 0 && !stop.startsWith(this.held.slice(start))) start = this.held.indexOf(first, start + 1);
    return start < 0 ? this.held.length : start;
  }
}
