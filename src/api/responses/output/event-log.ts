/** The frames of one response's stream. A frame's place is its sequence number. */
export class EventLog {
  private frames: string[] = [];
  /** The number of the first frame that is still held. */
  private first = 0;
  private ending: string | undefined;
  private readonly waiting = new Set<() => void>();

  /** Without `replays` there is one reader, and what it has read is dropped. */
  constructor(
    private readonly replays: boolean,
    private readonly framing: 'events' | 'lines',
  ) {}

  get size(): number {
    return this.frames.reduce((sum, frame) => sum + frame.length, 0);
  }

  add(type: string, fields: object): void {
    if (this.ending !== undefined) return;
    const event = { type, sequence_number: this.first + this.frames.length, ...fields };
    const json = JSON.stringify(event);
    this.frames.push(this.framing === 'lines' ? `${json}\n` : `event: ${type}\ndata: ${json}\n\n`);
    this.wake();
  }

  /** `ending` is the text behind the last event. */
  end(ending: string): void {
    this.ending ??= ending;
    this.wake();
  }

  async *follow(after = -1): AsyncIterable<string> {
    for (let next = after + 1; ; ) {
      const ready = this.frames.slice(next - this.first);
      next += ready.length;
      if (!this.replays) [this.frames, this.first] = [[], next];
      // In one piece: a reader that is behind is dropped between pieces, and would lose a large terminal event.
      if (this.ending !== undefined) return yield ready.join('') + this.ending;
      if (ready.length > 0) yield ready.join('');
      else await new Promise<void>((resolve) => this.waiting.add(resolve));
    }
  }

  private wake(): void {
    for (const resolve of this.waiting) resolve();
    this.waiting.clear();
  }
}
