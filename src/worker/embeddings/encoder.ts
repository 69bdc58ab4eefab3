/** What the embedding model and the cross-encoder share: a tokenizer, a bounded queue, and batches on a thread. */
import { Tokenizer } from 'tokenizers';
import { type Refusal, Refusal_Kind } from '../../../proto/generated/worker.js';
import type { EmbeddingModel } from '../../checkpoint/embedding-model.js';
import { readText } from '../../checkpoint/files.js';
import { Refused } from '../errors.js';
import { ModelThread } from './thread.js';
import type { EncoderInput, ThreadSetup } from './thread-main.js';

/** With padding. Requests take turns by the batch, and a cancel waits for one. */
const BATCH_TOKENS = 1024;
/** Text that is longer than this for each allowed token is refused, or cut, without being tokenized. */
const MOST_CHARACTERS_A_TOKEN = 100;

/** A text, or a pair of them. */
export interface EncoderText {
  text: string;
  pair?: string;
  /** Its place in the request, for errors. */
  name: string;
}

export interface Encoded {
  /** For each text. */
  outputs: Float32Array[];
  tokens: number;
  /** In place of the outputs. */
  refusal?: Refusal;
}

/** The places of the inputs, grouped so that those of a batch are about equally long. */
function batchesOf(inputs: EncoderInput[]): number[][] {
  const lengthOf = (at: number): number => inputs[at]?.ids.length ?? 0;
  const batches: number[][] = [];
  for (const at of [...inputs.keys()].sort((a, b) => lengthOf(a) - lengthOf(b))) {
    const last = batches.at(-1);
    if (last && (last.length + 1) * lengthOf(at) <= BATCH_TOKENS) last.push(at);
    else batches.push([at]);
  }
  return batches;
}

/**
 * The places of the tokens that stay when `excess` must go. As in transformers, the longer text of a pair loses its
 * end first, and the tokens that frame the texts stay. `owners` has the number of each token's text, or null.
 */
function keptPlaces(owners: Array<number | null | undefined>, excess: number): number[] {
  const texts = [0, 1].map((text) => [...owners.keys()].filter((at) => owners[at] === text));
  const [shorter, longer] = texts.sort((a, b) => a.length - b.length) as [number[], number[]];
  const room = Math.max(0, shorter.length + longer.length - excess);
  const shorterRoom = Math.min(shorter.length, room >> 1);
  const dropped = new Set([...shorter.slice(shorterRoom), ...longer.slice(room - shorterRoom)]);
  return [...owners.keys()].filter((at) => !dropped.has(at));
}

export class Encoder {
  private readonly tokenizer: Tokenizer;
  private readonly thread: ModelThread;
  private requests = 0;
  private isClosed = false;

  constructor(
    readonly model: EmbeddingModel,
    output: ThreadSetup['output'],
    private readonly maxWaiting: number,
  ) {
    this.tokenizer = Tokenizer.fromString(readText(model.tokenizerPath));
    // Many files ask for both, with lengths that are not the model's.
    this.tokenizer.disableTruncation();
    this.tokenizer.disablePadding();
    this.thread = new ModelThread({ model, output });
  }

  /** With `cutTo`, a text is cut to that many tokens or to the model's limit. Without it, one past the limit is refused. */
  async run(texts: EncoderText[], cutTo?: number, signal?: AbortSignal): Promise<Encoded> {
    try {
      if (++this.requests > this.maxWaiting) {
        throw new Refused(
          Refusal_Kind.QUEUE_FULL,
          `The limit of ${this.maxWaiting} waiting requests is reached (--max-waiting).`,
        );
      }
      const inputs: EncoderInput[] = [];
      // One at a time, so that the prompts of chat requests are tokenized in between.
      for (const text of texts) {
        signal?.throwIfAborted();
        inputs.push(await this.inputOf(text, cutTo));
      }
      const outputs: Float32Array[] = [];
      for (const batch of batchesOf(inputs)) {
        signal?.throwIfAborted();
        if (this.isClosed) throw new Error('the worker is stopping');
        const rows = await this.thread.run(batch.map((at) => inputs[at] as EncoderInput));
        for (const [row, at] of batch.entries()) outputs[at] = rows[row] as Float32Array;
      }
      return { outputs, tokens: inputs.reduce((total, { ids }) => total + ids.length, 0) };
    } catch (error) {
      if (error instanceof Refused) return { outputs: [], tokens: 0, refusal: error.refusal };
      throw error;
    } finally {
      this.requests--;
    }
  }

  close(): Promise<void> {
    this.isClosed = true;
    return this.thread.idle();
  }

  private async inputOf({ text, pair, name }: EncoderText, cutTo: number | undefined): Promise<EncoderInput> {
    const { maxTokens, lowerCases } = this.model;
    const tooLong = (size: string): Refused =>
      new Refused(
        Refusal_Kind.CONTEXT_EXCEEDED,
        `This model's maximum context length is ${maxTokens} tokens, and ${name} has ${size}.`,
      );
    const mostCharacters = maxTokens * MOST_CHARACTERS_A_TOKEN;
    const characters = text.length + (pair?.length ?? 0);
    if (cutTo === undefined && characters > mostCharacters) throw tooLong(`${characters} characters`);
    const plain = (given: string): string => {
      const start = given.trim().slice(0, mostCharacters);
      return lowerCases ? start.toLowerCase() : start;
    };
    const encoding = await this.tokenizer.encode(plain(text), pair && plain(pair));
    const [ids, typeIds] = [encoding.getIds(), encoding.getTypeIds()];
    if (ids.length === 0) throw new Refused(Refusal_Kind.INVALID_PROMPT, `${name} has no tokens.`);
    const excess = ids.length - Math.min(cutTo ?? maxTokens, maxTokens);
    if (excess <= 0) return { ids, typeIds };
    if (cutTo === undefined) throw tooLong(`${ids.length} tokens`);
    const kept = keptPlaces(encoding.getSequenceIds(), excess);
    return { ids: kept.map((at) => ids[at] as number), typeIds: kept.map((at) => typeIds[at] as number) };
  }
}
