/** Encodes the text between two cuts of a prompt. No text can spell a control token here. */
import { hash, randomUUID } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import { Tokenizer } from 'tokenizers';
import { joinTokenizer, type TokenizerParts } from '../../checkpoint/tokenizer-parts.js';
import type { AddedTokenDefinition, TokenizerDefinition } from './definition.js';

/**
 * What lies beside a text: nothing, a control token, or more text. SentencePiece tokenizers decide by it whether
 * the text gets a leading space. A control token that is matched after normalisation counts as text.
 */
export type Neighbour = 'none' | 'control' | 'text';

/** About three million tokens of chat. */
const CACHE_BYTES = 16 * 2 ** 20;
/** What a cache entry, its key and a typed array cost beside the ids themselves. */
const ENTRY_BYTES = 320;
/** From this length V8 makes a slice a view, and such a key would keep its whole prompt alive. */
const SHORTEST_VIEW = 13;

/** A long text is encoded in chunks: the first word end after this many characters closes one. */
const CHUNK_CHARS = 2048;
/** The library needs about 100 bytes a character, so a text with no usable word end is cut here regardless. */
const LONGEST_CHUNK_CHARS = 65_536;
/** How much text on each side of a word end shows whether cutting there changes the ids. */
const PROBE_CHARS = 32;
const WORD_END = /[\p{L}\p{N}](?=[^\p{L}\p{N}\p{M}'])/u;

function standIn(id: number, normalized: boolean): AddedTokenDefinition {
  const content = `<${randomUUID().replaceAll('-', '')}>`;
  return { id, content, normalized, special: false, lstrip: false, rstrip: false, single_word: false };
}

/** Moves an index back from the middle of a surrogate pair. */
function characterStart(text: string, index: number): number {
  return (text.codePointAt(index - 1) ?? 0) > 0xffff ? index - 1 : index;
}

export class PlainEncoder {
  private readonly library: Tokenizer;
  /** Unguessable tokens that take a neighbour's place, so that the library applies its own prefix rules. */
  private readonly standIns: Record<Neighbour, string>;
  private readonly cache = new LRUCache<string, Uint32Array>({
    maxSize: CACHE_BYTES,
    sizeCalculation: (ids) => ids.byteLength + ENTRY_BYTES,
  });
  private readonly inFlight = new Map<string, Promise<Uint32Array>>();

  constructor(definition: TokenizerDefinition, parts: TokenizerParts, tokenCount: number) {
    const control = standIn(tokenCount, false);
    const text = standIn(tokenCount + 1, true);
    this.standIns = { none: '', control: control.content, text: text.content };
    const kept = [...definition.added_tokens.filter((token) => !token.special), control, text];
    // The library renumbers an added token that is not in the model's vocabulary too.
    const keptIds = Object.fromEntries(kept.map(({ content, id }) => [content, id]));
    const model = { ...definition.model, dropout: null };
    const unused = { post_processor: null, decoder: null, truncation: null, padding: null };
    const outline = { ...definition, ...unused, model, added_tokens: kept };
    this.library = Tokenizer.fromString(joinTokenizer({ ...parts, outline }, keptIds));
  }

  /** The result is shared with the cache and must not be changed. */
  encode(text: string, before: Neighbour, after: Neighbour): Uint32Array | Promise<Uint32Array> {
    const key = `${before} ${after} ${text.length < SHORTEST_VIEW ? text : hash('sha256', text, 'base64')}`;
    const known = this.cache.get(key) ?? this.inFlight.get(key);
    if (known) return known;
    const ids = this.callLibrary(key, text, before, after).finally(() => this.inFlight.delete(key));
    this.inFlight.set(key, ids);
    return ids;
  }

  /**
   * The length of the text's first chunk: a start whose ids do not depend on the rest. Chunks bound the memory of
   * one call, and they let a text that grows at its end find all but its last chunk in the cache.
   */
  async chunkLength(text: string): Promise<number> {
    const head = text.slice(0, characterStart(text, LONGEST_CHUNK_CHARS));
    let from = characterStart(head, CHUNK_CHARS);
    while (from < head.length) {
      const wordEnd = WORD_END.exec(head.slice(from));
      if (!wordEnd) break;
      const cut = from + wordEnd.index + wordEnd[0].length;
      if (await this.canCut(text, cut)) return cut;
      from = characterStart(head, cut + CHUNK_CHARS / 4);
    }
    return head.length;
  }

  private async canCut(text: string, cut: number): Promise<boolean> {
    const left = text.slice(characterStart(text, cut - PROBE_CHARS), cut);
    const right = text.slice(cut, characterStart(text, cut + PROBE_CHARS));
    const [joined, ...apart] = await Promise.all(
      [left + right, left, right].map((part) => this.encode(part, 'text', 'none')),
    );
    return String(joined) === String(apart);
  }

  private async callLibrary(key: string, text: string, before: Neighbour, after: Neighbour): Promise<Uint32Array> {
    const framed = this.standIns[before] + text + this.standIns[after];
    const encoding = await this.library.encode(framed, null, { addSpecialTokens: false });
    const ids = Uint32Array.from(encoding.getIds().slice(before === 'none' ? 0 : 1, after === 'none' ? undefined : -1));
    this.cache.set(key, ids);
    return ids;
  }
}
