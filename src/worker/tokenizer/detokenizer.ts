import type { Vocabulary } from './vocabulary.js';

/** Turns one stream of ids into text that ends on whole characters. */
export class Detokenizer {
  private readonly decoder = new TextDecoder('utf-8', { ignoreBOM: true });

  constructor(private readonly vocabulary: Vocabulary) {}

  /** The characters that this token completes. */
  push(id: number): string {
    // Parsers rely on a control token's exact spelling, so it drops a character left unfinished before it.
    if (this.vocabulary.isControl(id)) this.flush();
    return this.decoder.decode(this.vocabulary.bytesOf(id), { stream: true });
  }

  /** A replacement character if the stream ends inside a character, and otherwise nothing. */
  flush(): string {
    return this.decoder.decode();
  }
}
