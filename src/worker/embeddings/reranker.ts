import type { RerankFacts, RerankRequest, RerankScores } from '../../../proto/generated/worker.js';
import { readEmbeddingModel } from '../../checkpoint/embedding-model.js';
import { messageOf } from '../errors.js';
import { Encoder } from './encoder.js';

const sigmoid = (logit: number): number => 1 / (1 + Math.exp(-logit));

/** The cross-encoder, which reads a query and a document together and gives one logit. */
export class Reranker {
  private constructor(private readonly encoder: Encoder) {}

  /** Scores a pair, so that a model that cannot run is found at start-up. */
  static async open(folder: string, maxWaiting: number): Promise<Reranker> {
    try {
      const encoder = new Encoder(readEmbeddingModel(folder), 'logit', maxWaiting);
      await encoder.run([{ text: 'word', pair: 'word', name: 'a pair of words' }]);
      return new Reranker(encoder);
    } catch (error) {
      throw new Error(`--rerank-model cannot be used: ${messageOf(error).replace(/\s+/g, ' ')}`);
    }
  }

  get facts(): RerankFacts {
    return { maxTokens: this.encoder.model.maxTokens };
  }

  async rerank({ query, documents, truncateTo }: RerankRequest, signal: AbortSignal): Promise<RerankScores> {
    const pairs = documents.map((pair, at) => ({ text: query, pair, name: `the query with documents[${at}]` }));
    const { outputs, ...rest } = await this.encoder.run(pairs, truncateTo, signal);
    return { scores: outputs.map(([logit]) => sigmoid(logit as number)), ...rest };
  }

  close(): Promise<void> {
    return this.encoder.close();
  }
}
