/** Turns a prompt's segments into ids. */
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Prompt, Segment } from '../../../proto/generated/worker.js';
import { splitTokenizer, type TokenizerParts } from '../../checkpoint/tokenizer-parts.js';
import { ControlTokens } from './control-tokens.js';
import { type AddedTokenDefinition, definitionOf } from './definition.js';
import { type Neighbour, PlainEncoder } from './plain-encoder.js';
import { cutIntoRuns, type Run } from './runs.js';
import { Vocabulary } from './vocabulary.js';

export interface MessageStart {
  messageIndex: number;
  /** Of the token that holds the message's first character. */
  position: number;
}

export interface EncodedPrompt {
  ids: Uint32Array;
  /** In the prompt's order. */
  messageStarts: MessageStart[];
}

export interface EncodeOptions {
  /** Encoding gives up with `PromptTooLong` once the prompt is known to have more tokens. */
  limit?: number;
  signal?: AbortSignal;
  /** Hears where each run of ids starts. That of an `ids` segment is the segment's own array. */
  onPlaced?: (ids: ArrayLike<number>, position: number) => void;
}

export class InvalidPrompt extends Error {}

export class PromptTooLong extends Error {
  constructor(readonly atLeastTokens: number) {
    super(`the prompt has at least ${atLeastTokens} tokens`);
  }
}

/** Cached text never waits for the library, so a long prompt has to let other streams run by itself. */
const LONGEST_TURN_MS = 10;
const WHITE_SPACE = /\p{White_Space}/u;

/** The part of a text that is left when the control tokens beside it have taken the white space they claim. */
function keptRange(text: string, before?: AddedTokenDefinition, after?: AddedTokenDefinition): [number, number] {
  const start = before?.rstrip ? text.search(/\P{White_Space}|$/u) : 0;
  let end = text.length;
  while (after?.lstrip && end > start && WHITE_SPACE.test(text.charAt(end - 1))) end--;
  return [start, end];
}

/** The ids of one prompt, as they are gathered. */
class Draft {
  readonly messageStarts: MessageStart[] = [];
  length = 0;
  lastId: number | undefined;
  private readonly parts: ArrayLike<number>[] = [];

  constructor(private readonly limit: number) {}

  append(ids: ArrayLike<number>): void {
    this.parts.push(ids);
    this.length += ids.length;
    this.lastId = ids[ids.length - 1] ?? this.lastId;
    if (this.length > this.limit) throw new PromptTooLong(this.length);
  }

  finish(bosId: number | undefined, onPlaced: EncodeOptions['onPlaced']): EncodedPrompt {
    const firstId = this.parts.find((part) => part.length > 0)?.[0];
    if (bosId !== undefined && firstId !== bosId) {
      this.parts.unshift([bosId]);
      this.length++;
      for (const start of this.messageStarts) start.position++;
    }
    const ids = new Uint32Array(this.length);
    let offset = 0;
    for (const part of this.parts) {
      ids.set(part, offset);
      onPlaced?.(part, offset);
      offset += part.length;
    }
    return { ids, messageStarts: this.messageStarts };
  }
}

export class PromptEncoder {
  readonly vocabulary: Vocabulary;
  private readonly controls: ControlTokens;
  private readonly plain: PlainEncoder;
  private turnStart = 0;

  /** A string is the text of a `tokenizer.json`. `bosId` is absent for a model whose prompts get none. */
  constructor(
    tokenizer: TokenizerParts | string,
    tokenCount: number,
    private readonly bosId?: number,
  ) {
    const parts = typeof tokenizer === 'string' ? splitTokenizer(JSON.parse(tokenizer)) : tokenizer;
    const definition = definitionOf(parts);
    this.vocabulary = new Vocabulary(definition, parts.spellings, tokenCount);
    this.controls = new ControlTokens(definition.added_tokens);
    this.plain = new PlainEncoder(definition, parts, tokenCount);
  }

  async encode(prompt: Prompt, options: EncodeOptions = {}): Promise<EncodedPrompt> {
    const { limit = Number.POSITIVE_INFINITY, signal } = options;
    this.check(prompt.segments, limit);
    const draft = new Draft(limit);
    this.turnStart = performance.now();
    for (const run of cutIntoRuns(prompt.segments, this.controls)) {
      await this.appendText(draft, run, signal);
      draft.append(run.ids);
    }
    return draft.finish(prompt.addBos ? this.bosId : undefined, options.onPlaced);
  }

  private check(segments: Segment[], limit: number): void {
    const { size, longestToken } = this.vocabulary;
    let fewestTokens = 0;
    for (const { content } of segments) {
      if (content?.$case === 'ids') {
        const unknown = content.value.ids.find((id) => id >= size);
        if (unknown !== undefined) {
          throw new InvalidPrompt(`The prompt has the token id ${unknown}, but ids go from 0 to ${size - 1}.`);
        }
        fewestTokens += content.value.ids.length;
      } else if (content?.$case === 'image') {
        throw new InvalidPrompt('An image must be laid out before its prompt is encoded.');
      } else {
        fewestTokens += (content?.value.length ?? 0) / longestToken;
      }
    }
    if (fewestTokens > limit) throw new PromptTooLong(Math.ceil(fewestTokens));
  }

  private async appendText(draft: Draft, { text, marks, ids }: Run, signal?: AbortSignal): Promise<void> {
    const controlBefore = this.controls.get(draft.lastId ?? -1);
    const controlAfter = this.controls.get(ids[0] ?? -1);
    let [start, end] = keptRange(text, controlBefore, controlAfter);
    let before: Neighbour = draft.length === 0 ? 'none' : controlBefore?.normalized === false ? 'control' : 'text';
    let nextMark = 0;
    do {
      if (performance.now() - this.turnStart > LONGEST_TURN_MS) {
        await nextTurn();
        this.turnStart = performance.now();
      }
      signal?.throwIfAborted();
      const rest = text.slice(start, end);
      const chunk = rest.slice(0, await this.plain.chunkLength(rest));
      const isLast = chunk.length === rest.length;
      // A normaliser that prefixes a space does so to a normalised token's spelling too, which then takes one.
      const after: Neighbour = isLast && controlAfter?.normalized && chunk.endsWith(' ') ? 'text' : 'none';
      const chunkIds = chunk === '' ? [] : await this.plain.encode(chunk, before, after);
      draft.append(chunkIds);
      for (
        let mark = marks[nextMark];
        mark && (isLast || mark.offset < start + chunk.length);
        mark = marks[++nextMark]
      ) {
        const following = this.tokensCovering(chunkIds, chunk.slice(Math.max(0, mark.offset - start)));
        draft.messageStarts.push({ messageIndex: mark.messageIndex, position: draft.length - following });
      }
      start += chunk.length;
      before = 'text';
    } while (start < end);
  }

  /** How many of the last ids spell `tail`. Counting from the end is exact even where a space was prefixed. */
  private tokensCovering(ids: ArrayLike<number>, tail: string): number {
    let count = 0;
    for (let bytes = Buffer.byteLength(tail); bytes > 0 && count < ids.length; count++) {
      bytes -= this.vocabulary.bytesOf(ids[ids.length - 1 - count] as number).length;
    }
    return count;
  }
}
