/** The calls of `proto/worker.proto`. */
import { type handleUnaryCall, type ServerUnaryCall, status } from '@grpc/grpc-js';
import type { WorkerServer } from '../../proto/generated/worker.js';
import { messageOf } from './errors.js';
import type { Generations } from './generations.js';
import type { Model } from './model.js';
import { InvalidPrompt } from './tokenizer/prompt-encoder.js';

function unary<Request, Reply>(
  answer: (call: ServerUnaryCall<Request, Reply>) => Promise<Reply>,
): handleUnaryCall<Request, Reply> {
  return (call, reply) => {
    answer(call).then(
      (value) => reply(null, value),
      (error: unknown) => {
        const code = error instanceof InvalidPrompt ? status.INVALID_ARGUMENT : status.INTERNAL;
        reply({ code, details: messageOf(error) });
      },
    );
  };
}

export function workerService(model: Model, generations: Generations): WorkerServer {
  return {
    describe: unary(async () => model.facts),
    countTokens: unary(async (call) => {
      const dropped = new AbortController();
      call.on('cancelled', () => dropped.abort());
      const { ids } = await model.encoder.encode(call.request, { signal: dropped.signal });
      return { tokens: ids.length };
    }),
    generate: (call) => generations.start(call),
    cancel: unary(async ({ request }) => {
      generations.cancel(request.requestId);
      return {};
    }),
    forgetSession: unary(async ({ request }) => {
      await generations.forgetSession(request.sessionId);
      return {};
    }),
    getStats: unary(async () => ({ ...model.engine.stats(), waiting: generations.waiting })),
  };
}
