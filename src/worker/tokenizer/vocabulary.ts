import { createHash } from 'node:crypto';
import type { AddedToken } from '../../../proto/generated/worker.js';
import type { TokenizerDefinition } from './definition.js';

/** Byte-level tokens spell printable bytes as themselves, and the other 68 from U+0100 on. */
function byteLevelAlphabet(): Int16Array {
  const alphabet = new Int16Array(0x100 + 68).fill(-1);
  let nextSubstitute = 0x100;
  for (let byte = 0; byte < 256; byte++) {
    const printable = (byte >= 33 && byte <= 126) || (byte >= 161 && byte !== 173);
    alphabet[printable ? byte : nextSubstitute++] = byte;
  }
  return alphabet;
}

/** Writes the bytes that a token stands for, and returns their count. */
type Speller = (token: string, target: Buffer, offset: number) => number;

function byteLevelSpeller(): Speller {
  const alphabet = byteLevelAlphabet();
  return (token, target, offset) => {
    for (let index = 0; index < token.length; index++) {
      const byte = alphabet[token.charCodeAt(index)] ?? -1;
      if (byte < 0) return target.write(token, offset);
      target[offset + index] = byte;
    }
    return token.length;
  };
}

function sentencePieceSpeller(byteFallback: boolean): Speller {
  return (token, target, offset) =>
    byteFallback && /^<0x[0-9A-F]{2}>$/i.test(token)
      ? target.write(token.slice(3, 5), offset, 'hex')
      : target.write(token.replaceAll('▁', ' '), offset);
}

/** Each id's bytes, packed into one buffer. */
export class Vocabulary {
  readonly addedTokens: AddedToken[];
  /** In bytes. */
  readonly longestToken: number = 1;
  private readonly bytes: Buffer;
  private readonly offsets: Uint32Array;
  private readonly controls: Set<number>;

  constructor(
    definition: TokenizerDefinition,
    ownSpellings: string[],
    readonly size: number,
  ) {
    this.addedTokens = definition.added_tokens.map(({ id, content, special }) => ({
      id,
      text: content,
      control: Boolean(special),
    }));
    this.controls = new Set(this.addedTokens.filter((token) => token.control).map((token) => token.id));

    const { byte_fallback: byteFallback = false } = definition.model;
    const spellings = ownSpellings.slice();
    for (const { id, text } of this.addedTokens) spellings[id] = text;
    const added = new Set(this.addedTokens.map((token) => token.id));
    const isByteLevel = JSON.stringify([definition.pre_tokenizer, definition.decoder]).includes('"ByteLevel"');
    const spell = isByteLevel ? byteLevelSpeller() : sentencePieceSpeller(byteFallback);

    // A UTF-16 unit takes three bytes at most.
    const room = Buffer.alloc(3 * spellings.reduce((sum, token) => sum + token.length, 0));
    this.offsets = new Uint32Array(size + 1);
    let end = 0;
    for (let id = 0; id < size; id++) {
      const token = spellings[id] ?? '';
      const length = added.has(id) ? room.write(token, end) : spell(token, room, end);
      this.longestToken = Math.max(this.longestToken, length);
      end += length;
      this.offsets[id + 1] = end;
    }
    this.bytes = Buffer.from(room.subarray(0, end));
  }

  /** A view into the table. An added token's bytes are its spelling, and an id without a token has none. */
  bytesOf(id: number): Buffer {
    return this.bytes.subarray(this.offsets[id] ?? 0, this.offsets[id + 1] ?? 0);
  }

  isControl(id: number): boolean {
    return this.controls.has(id);
  }

  /** Of what each id means. Saved transcripts are named by it, so every release must give the same. */
  digest(): string {
    const controls = Uint32Array.from(this.controls).sort();
    return createHash('sha256').update(this.offsets).update(this.bytes).update(controls).digest('hex');
  }
}
