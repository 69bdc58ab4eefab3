/**
 * Parsers are generators that pull from an `Input` and are suspended whenever the next step cannot be decided yet.
 * They never see where the stream was cut, so their result cannot depend on it.
 */
export type Reading<T = void> = Generator<void, T, void>;

/** A tag of a dialect. If the model has a control token for it, the same spelling in text is not that tag. */
export interface Marker {
  text: string;
  control: boolean;
}

export type MarkerOf = (spelling: string) => Marker;

export const plain: MarkerOf = (text) => ({ text, control: false });

export interface Sink {
  text(text: string): void;
  control(spelling: string): void;
}

/** A sink for which control tokens are data. */
export function spelled(write: (text: string) => void): Sink {
  return { text: write, control: write };
}

export function send(sink: Sink, marker: Marker): void {
  if (marker.control) sink.control(marker.text);
  else sink.text(marker.text);
}

/** Bounds the cost of each search in the buffer, which keeps parsing linear in the size of one huge piece. */
const sliceLength = 1024;

export class Input {
  /** Unread text. `control` and then the end come after it. */
  private text = '';
  private control: string | undefined;
  private ended = false;
  private readonly consumed: string[] = [];

  /** Starts a parser. It must read its input to the end. */
  static open(parse: (input: Input) => Reading): Stage {
    const input = new Input();
    const parser = parse(input);
    parser.next();
    return {
      text(text) {
        for (let start = 0, end = 0; start < text.length; start = end) {
          end = start + sliceLength;
          if ((text.codePointAt(end - 1) ?? 0) > 0xffff) end++;
          input.text += text.slice(start, end);
          parser.next();
        }
      },
      control(spelling) {
        input.control = spelling;
        parser.next();
      },
      end() {
        input.ended = true;
        parser.next();
      },
    };
  }

  /** The next UTF-16 unit, or '' at a control token and at the end. */
  *peek(): Reading<string> {
    while (this.text === '' && this.growing) yield;
    return this.text.charAt(0);
  }

  *atEnd(): Reading<boolean> {
    return (yield* this.peek()) === '' && this.control === undefined;
  }

  *sees(tag: Marker | string): Reading<boolean> {
    const { text, control } = typeof tag === 'string' ? plain(tag) : tag;
    if (control) return (yield* this.peek()) === '' && this.control === text;
    while (this.growing && this.text.length < text.length && text.startsWith(this.text)) yield;
    return this.text.startsWith(text);
  }

  *takes(tag: Marker | string): Reading<boolean> {
    if (!(yield* this.sees(tag))) return false;
    if (typeof tag === 'string') this.take(tag.length);
    else if (tag.control) this.takeControl();
    else this.take(tag.text.length);
    return true;
  }

  *seesAny(markers: readonly Marker[]): Reading<Marker | undefined> {
    for (const marker of markers) if (yield* this.sees(marker)) return marker;
    return undefined;
  }

  /** True if the input ends here or inside one of these markers, whose stump is then consumed. */
  *endsWithin(markers: readonly Marker[]): Reading<boolean> {
    if ((yield* this.seesAny(markers)) || !this.ended) return false;
    if (this.text !== '' && !markers.some((marker) => !marker.control && marker.text.startsWith(this.text)))
      return false;
    this.take(this.text.length);
    return true;
  }

  /** `run` has the form `/^[class]*\/`. */
  *takeWhile(run: RegExp, limit = Number.POSITIVE_INFINITY): Reading<string> {
    let taken = '';
    while (taken.length < limit && (yield* this.peek()) !== '') {
      const length = Math.min(run.exec(this.text)?.[0].length ?? 0, limit - taken.length);
      if (length === 0) break;
      taken += this.take(length);
    }
    return taken;
  }

  takeSpace(): Reading<string> {
    return this.takeWhile(/^\s*/);
  }

  /** Streams all that precedes the first of these markers, and consumes that marker. Undefined at the end. */
  *copyUntil(markers: readonly Marker[], sink: Sink): Reading<Marker | undefined> {
    for (;;) {
      const { at, marker } = this.find(markers);
      if (at > 0) sink.text(this.take(at));
      if (marker) {
        this.take(marker.text.length);
        return marker;
      }
      if (this.control !== undefined) {
        const spelling = this.takeControl();
        const found = markers.find(({ text, control }) => control && text === spelling);
        if (found) return found;
        sink.control(spelling);
      }
      if (this.ended) return undefined;
      yield;
    }
  }

  /** Puts text back, to be read again. `since` does not account for it. */
  unread(text: string): void {
    this.text = text + this.text;
  }

  mark(): number {
    return this.consumed.length;
  }

  /** All that was consumed after a mark, with control tokens spelled out. */
  since(mark: number): string {
    return this.consumed.slice(mark).join('');
  }

  private get growing(): boolean {
    return this.control === undefined && !this.ended;
  }

  private take(length: number): string {
    const taken = this.text.slice(0, length);
    this.text = this.text.slice(length);
    this.consumed.push(taken);
    return taken;
  }

  private takeControl(): string {
    const spelling = this.control ?? '';
    this.control = undefined;
    this.consumed.push(spelling);
    return spelling;
  }

  /** Where the first text marker starts, or where one may be starting. */
  private find(markers: readonly Marker[]): { at: number; marker?: Marker } {
    const { text } = this;
    for (let at = 0; at < text.length; at++) {
      for (const marker of markers) {
        if (marker.control || marker.text[0] !== text[at]) continue;
        if (text.startsWith(marker.text, at)) return { at, marker };
        if (this.growing && marker.text.startsWith(text.slice(at))) return { at };
      }
    }
    return { at: text.length };
  }
}

/** A running parser, seen from the side that feeds it. */
export interface Stage extends Sink {
  end(): void;
}
