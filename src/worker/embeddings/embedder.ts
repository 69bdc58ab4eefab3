import type { EmbeddingFacts, Embeddings, EmbedRequest } from '../../../proto/generated/worker.js';
import { readEmbeddingModel } from '../../checkpoint/embedding-model.js';
import { messageOf } from '../errors.js';
import { Encoder } from './encoder.js';
import { normalized } from './pooling.js';

/** The sentence-embedding model. */
export class Embedder {
  private constructor(
    private readonly encoder: Encoder,
    readonly facts: EmbeddingFacts,
  ) {}

  /** Embeds a word, so that a model that cannot run is found at start-up. */
  static async open(folder: string, maxWaiting: number): Promise<Embedder> {
    try {
      const encoder = new Encoder(readEmbeddingModel(folder), 'embedding', maxWaiting);
      const { outputs, refusal } = await encoder.run([{ text: 'word', name: 'a word' }]);
      if (refusal) throw new Error(refusal.message);
      const { maxTokens, pooling } = encoder.model;
      return new Embedder(encoder, { dimensions: outputs[0]?.length ?? 0, maxTokens, pooling: pooling.join(', ') });
    } catch (error) {
      throw new Error(`--embedding-model cannot be used: ${messageOf(error).replace(/\s+/g, ' ')}`);
    }
  }

  async embed({ texts, dimensions, truncateTo, normalize }: EmbedRequest, signal: AbortSignal): Promise<Embeddings> {
    const named = texts.map((text, at) => ({ text, name: `input[${at}]` }));
    const { outputs, ...rest } = await this.encoder.run(named, truncateTo, signal);
    const vectors = outputs.map((pooled) => {
      const kept = pooled.slice(0, dimensions);
      return Buffer.from((normalize || this.encoder.model.normalizes ? normalized(kept) : kept).buffer);
    });
    return { vectors, ...rest };
  }

  close(): Promise<void> {
    return this.encoder.close();
  }
}
