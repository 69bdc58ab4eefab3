import type { WorkerSettings } from '../../settings/types.js';
import type { Embedder } from './embedder.js';
import type { Reranker } from './reranker.js';

/** The worker's ONNX models. */
export interface Encoders {
  embedder?: Embedder;
  reranker?: Reranker;
  close(): Promise<void>;
}

/** A worker without them does not import their tokenizer or runtime. */
export async function openEncoders({ embeddingModel, rerankModel, maxWaiting }: WorkerSettings): Promise<Encoders> {
  const embedder = embeddingModel
    ? await (await import('./embedder.js')).Embedder.open(embeddingModel, maxWaiting)
    : undefined;
  const reranker = rerankModel
    ? await (await import('./reranker.js')).Reranker.open(rerankModel, maxWaiting)
    : undefined;
  return {
    embedder,
    reranker,
    async close() {
      await Promise.all([embedder?.close(), reranker?.close()]);
    },
  };
}
