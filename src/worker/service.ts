/** The calls of `proto/worker.proto`. */
import type { EventEmitter } from 'node:events';
import { type handleUnaryCall, type ServerUnaryCall, status } from '@grpc/grpc-js';
import { ModelFacts, Stats, type WorkerServer } from '../../proto/generated/worker.js';
import type { Encoders } from './embeddings/open.js';
import { InvalidImage, messageOf } from './errors.js';
import type { Generations } from './generations.js';
import { encodeWithImages, requireVision } from './images/prompt.js';
import type { Model } from './model.js';
import { InvalidPrompt, PromptTooLong } from './tokenizer/prompt-encoder.js';
import { tokenize } from './tokenizer/tokenize.js';

function unary<Request, Reply>(
  answer: (call: ServerUnaryCall<Request, Reply>) => Promise<Reply>,
): handleUnaryCall<Request, Reply> {
  return (call, reply) => {
    answer(call).then(
      (value) => reply(null, value),
      (error: unknown) => {
        const code =
          error instanceof InvalidPrompt || error instanceof InvalidImage ? status.INVALID_ARGUMENT : status.INTERNAL;
        reply({ code, details: messageOf(error) });
      },
    );
  };
}

/** Fires when the client drops the call. */
function droppedSignal(call: EventEmitter): AbortSignal {
  const dropped = new AbortController();
  call.on('cancelled', () => dropped.abort());
  return dropped.signal;
}

function encoderCalls({ embedder, reranker }: Encoders): Pick<WorkerServer, 'embed' | 'rerank'> {
  return {
    embed: unary(async (call) => {
      if (!embedder) throw new Error('the worker has no --embedding-model');
      return embedder.embed(call.request, droppedSignal(call));
    }),
    rerank: unary(async (call) => {
      if (!reranker) throw new Error('the worker has no --rerank-model');
      return reranker.rerank(call.request, droppedSignal(call));
    }),
  };
}

/** For a worker with no language model. gRPC answers the other calls as unimplemented. */
export function encoderService(encoders: Encoders): Partial<WorkerServer> {
  const { embedder, reranker } = encoders;
  return {
    describe: unary(async () => ModelFacts.fromPartial({ embedding: embedder?.facts, rerank: reranker?.facts })),
    getStats: unary(async () => Stats.fromPartial({})),
    ...encoderCalls(encoders),
  };
}

export function workerService(model: Model, generations: Generations, encoders: Encoders): WorkerServer {
  const { embedder, reranker } = encoders;
  return {
    describe: unary(async () => ({ ...model.facts, embedding: embedder?.facts, rerank: reranker?.facts })),
    countTokens: unary(async (call) => {
      const options = { limit: call.request.countLimit, signal: droppedSignal(call) };
      try {
        return { tokens: (await encodeWithImages(model, call.request, options)).ids.length };
      } catch (error) {
        if (error instanceof PromptTooLong) return { tokens: error.atLeastTokens };
        throw error;
      }
    }),
    tokenize: unary((call) => tokenize(model.encoder, call.request, droppedSignal(call))),
    spell: unary(async ({ request }) => ({ tokens: request.ids.map((id) => model.encoder.vocabulary.bytesOf(id)) })),
    checkImage: unary(async ({ request }) => {
      try {
        const { reference } = await requireVision(model.images).check(request);
        return { refusal: '', reference };
      } catch (error) {
        if (error instanceof InvalidImage) return { refusal: error.message };
        throw error;
      }
    }),
    generate: (call) => generations.start(call),
    provideImage: unary(async ({ request }) => {
      generations.provideImage(request);
      return {};
    }),
    cancel: unary(async ({ request }) => {
      generations.cancel(request.requestId);
      return {};
    }),
    forgetSession: unary(async ({ request }) => {
      await generations.forgetSession(request.sessionId);
      return {};
    }),
    ...encoderCalls(encoders),
    getStats: unary(async () => Stats.fromPartial({ ...model.engine.stats(), waiting: generations.waiting })),
  };
}
