import { Tokenizer } from 'tokenizers';
import {
  type EmbeddingFacts,
  type Embeddings,
  type EmbedRequest,
  Refusal_Kind,
} from '../../../proto/generated/worker.js';
import { type EmbeddingModel, readEmbeddingModel } from '../../checkpoint/embedding-model.js';
import { readText } from '../../checkpoint/files.js';
import { messageOf, Refused } from '../errors.js';
import { normalized } from './pooling.js';
import { ModelThread } from './thread.js';

/** With padding. Requests take turns by the batch, and a cancel waits for one. */
const BATCH_TOKENS = 1024;
/** Text that is longer than this for each allowed token is refused without being tokenized. */
const MOST_CHARACTERS_A_TOKEN = 100;

/** The places of the texts, grouped so that those of a batch are about equally long. */
function batchesOf(texts: number[][]): number[][] {
  const lengthOf = (at: number): number => texts[at]?.length ?? 0;
  const batches: number[][] = [];
  for (const at of [...texts.keys()].sort((a, b) => lengthOf(a) - lengthOf(b))) {
    const last = batches.at(-1);
    if (last && (last.length + 1) * lengthOf(at) <= BATCH_TOKENS) last.push(at);
    else batches.push([at]);
  }
  return batches;
}

/** The sentence-embedding model. */
export class Embedder {
  private dimensions = 0;
  private readonly tokenizer: Tokenizer;
  private readonly thread: ModelThread;
  private requests = 0;
  private isClosed = false;

  private constructor(
    private readonly model: EmbeddingModel,
    private readonly maxWaiting: number,
  ) {
    this.tokenizer = Tokenizer.fromString(readText(model.tokenizerPath));
    // Many files ask for both, with lengths that are not the model's.
    this.tokenizer.disableTruncation();
    this.tokenizer.disablePadding();
    this.thread = new ModelThread(model);
  }

  /** Embeds a word, so that a model that cannot run is found at start-up. */
  static async open(folder: string, maxWaiting: number): Promise<Embedder> {
    try {
      const embedder = new Embedder(readEmbeddingModel(folder), maxWaiting);
      const [vector] = await embedder.thread.run([await embedder.idsOf('word', 0)]);
      embedder.dimensions = vector?.length ?? 0;
      return embedder;
    } catch (error) {
      throw new Error(`--embedding-model cannot be used: ${messageOf(error).replace(/\s+/g, ' ')}`);
    }
  }

  get facts(): EmbeddingFacts {
    return { dimensions: this.dimensions, maxTokens: this.model.maxTokens, pooling: this.model.pooling.join(', ') };
  }

  async embed({ texts, dimensions }: EmbedRequest, signal: AbortSignal): Promise<Embeddings> {
    try {
      if (++this.requests > this.maxWaiting) {
        throw new Refused(
          Refusal_Kind.QUEUE_FULL,
          `The limit of ${this.maxWaiting} waiting requests is reached (--max-waiting).`,
        );
      }
      const ids: number[][] = [];
      // One at a time, so that the prompts of chat requests are tokenized in between.
      for (const [at, text] of texts.entries()) ids.push(await this.idsOf(text, at));
      const vectors: Buffer[] = [];
      for (const batch of batchesOf(ids)) {
        signal.throwIfAborted();
        if (this.isClosed) throw new Error('the worker is stopping');
        const pooled = await this.thread.run(batch.map((at) => ids[at] as number[]));
        for (const [row, at] of batch.entries()) vectors[at] = this.finished(pooled[row] as Float32Array, dimensions);
      }
      return { vectors, tokens: ids.reduce((total, each) => total + each.length, 0) };
    } catch (error) {
      if (error instanceof Refused) return { vectors: [], tokens: 0, refusal: error.refusal };
      throw error;
    } finally {
      this.requests--;
    }
  }

  close(): Promise<void> {
    this.isClosed = true;
    return this.thread.idle();
  }

  private finished(pooled: Float32Array, dimensions: number | undefined): Buffer {
    const kept = pooled.slice(0, dimensions);
    return Buffer.from((this.model.normalizes ? normalized(kept) : kept).buffer);
  }

  private async idsOf(text: string, at: number): Promise<number[]> {
    const { maxTokens, lowerCases } = this.model;
    const isHopeless = text.length > maxTokens * MOST_CHARACTERS_A_TOKEN;
    const plain = lowerCases ? text.toLowerCase() : text;
    const ids = isHopeless ? undefined : (await this.tokenizer.encode(plain.trim())).getIds();
    if (ids?.length === 0) throw new Refused(Refusal_Kind.INVALID_PROMPT, `input[${at}] has no tokens.`);
    if (ids && ids.length <= maxTokens) return ids;
    const size = ids ? `${ids.length} tokens` : `${text.length} characters`;
    throw new Refused(
      Refusal_Kind.CONTEXT_EXCEEDED,
      `This model's maximum context length is ${maxTokens} tokens, and input[${at}] has ${size}.`,
    );
  }
}
