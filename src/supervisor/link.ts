import { type ClientUnaryCall, credentials, type ServiceError } from '@grpc/grpc-js';
import {
  type Embeddings,
  type EmbedRequest,
  type GenerateRequest,
  type Image,
  type ImageVerdict,
  type ModelFacts,
  type Prompt,
  type RerankRequest,
  type RerankScores,
  type Spellings,
  type Stats,
  type TokenCount,
  type Tokenized,
  type TokenizeRequest,
  WorkerClient,
} from '../../proto/generated/worker.js';
import { startTimer } from '../time-limit.js';
import { WorkerFailure } from './failures.js';
import { type Generation, type GenerationListener, startGeneration } from './generation.js';
import { withReferences } from './image-references.js';

const CHANNEL_OPTIONS = {
  'grpc.max_receive_message_length': -1,
  'grpc.max_send_message_length': -1,
  'grpc.enable_channelz': 0,
  'grpc.enable_http_proxy': 0,
  'grpc.enable_retries': 0,
};
const STATS_DEADLINE_MS = 5000;
const CALL_DEADLINE_MS = 60_000;

type UnaryStart<T> = (done: (error: ServiceError | null, response: T) => void) => ClientUnaryCall;

function answerOf<T>(start: UnaryStart<T>): Promise<T> {
  return new Promise((resolve, reject) =>
    start((error, response) =>
      error ? reject(new WorkerFailure(`The worker did not answer: ${error.message}`)) : resolve(response),
    ),
  );
}

/** gRPC's own deadline is a time of day, which a pause of the server would use up. */
function within<T>(ms: number, start: UnaryStart<T>): UnaryStart<T> {
  return (done) => {
    let isLate = false;
    const call = start((error, response) => {
      stopTimer();
      if (error && isLate) error.message = `the limit of ${ms / 1000} s has passed`;
      done(error, response);
    });
    const stopTimer = startTimer(ms, () => {
      isLate = true;
      call.cancel();
    });
    return call;
  };
}

/** The calls of `proto/worker.proto`, to one worker process. */
export class WorkerLink {
  /** Hears of each call, and of each probe that got no answer. */
  onDemand: () => void = () => {};
  isClosed = false;
  /** False from a call that failed until the next call for statistics is answered. */
  isAnswering = true;
  /** Generations that have reached the engine and are still open. */
  admitted = 0;
  /** All that have arrived. */
  pieces = 0;
  /** A function to drop each open call. */
  private readonly calls = new Set<() => void>();

  private constructor(
    private readonly client: WorkerClient,
    readonly facts: ModelFacts,
  ) {}

  static async connect(socket: string): Promise<WorkerLink> {
    const client = new WorkerClient(`unix:${socket}`, credentials.createInsecure(), CHANNEL_OPTIONS);
    try {
      return new WorkerLink(client, await answerOf((done) => client.describe({}, done)));
    } catch (error) {
      client.close();
      throw error;
    }
  }

  get hasCalls(): boolean {
    return this.calls.size > 0;
  }

  generate(request: GenerateRequest, listener: GenerationListener): Generation {
    let admissions = 0;
    const generation = startGeneration(this.client, request, {
      onAdmitted: (promptTokens) => {
        admissions++;
        this.admitted++;
        listener.onAdmitted(promptTokens);
      },
      onProgress: listener.onProgress,
      onPiece: (piece) => {
        this.pieces++;
        listener.onPiece(piece);
      },
    });
    void this.track(generation.closed, generation.drop).then(() => {
      this.admitted -= admissions;
    });
    return generation;
  }

  async countTokens(prompt: Prompt): Promise<number> {
    const count = await this.ask<TokenCount>(
      within(CALL_DEADLINE_MS, (done) => this.client.countTokens(withReferences(prompt), done)),
    );
    return count.tokens;
  }

  checkImage(image: Image): Promise<ImageVerdict> {
    return this.ask((done) => this.client.checkImage(image, done));
  }

  embed(request: EmbedRequest, signal: AbortSignal): Promise<Embeddings> {
    return this.askUntil(signal, (done) => this.client.embed(request, done));
  }

  rerank(request: RerankRequest, signal: AbortSignal): Promise<RerankScores> {
    return this.askUntil(signal, (done) => this.client.rerank(request, done));
  }

  tokenize(request: TokenizeRequest, signal: AbortSignal): Promise<Tokenized> {
    return this.askUntil(signal, (done) => this.client.tokenize(request, done));
  }

  spell(ids: number[], signal: AbortSignal): Promise<Spellings> {
    return this.askUntil(signal, (done) => this.client.spell({ ids }, done));
  }

  async forgetSession(sessionId: string): Promise<void> {
    await this.ask(within(CALL_DEADLINE_MS, (done) => this.client.forgetSession({ sessionId }, done)));
  }

  async stats(deadlineMs = STATS_DEADLINE_MS): Promise<Stats> {
    try {
      const stats = await answerOf<Stats>(within(deadlineMs, (done) => this.client.getStats({}, done)));
      this.isAnswering = true;
      return stats;
    } catch (error) {
      this.isAnswering = false;
      this.onDemand();
      throw error;
    }
  }

  /** Open calls fail, even if a child of the dead worker still holds the socket. */
  close(): void {
    this.isClosed = true;
    for (const drop of this.calls) drop();
    this.client.close();
  }

  private ask<T>(start: UnaryStart<T>): Promise<T> {
    let call: ClientUnaryCall | undefined;
    const answer = answerOf<T>((done) => {
      call = start(done);
      return call;
    });
    void this.track(answer, () => call?.cancel());
    return answer;
  }

  private askUntil<T>(signal: AbortSignal, start: UnaryStart<T>): Promise<T> {
    return this.ask((done) => {
      signal.throwIfAborted();
      const call = start(done);
      signal.addEventListener('abort', () => call.cancel(), { once: true });
      return call;
    });
  }

  private async track(outcome: Promise<unknown>, drop: () => void): Promise<void> {
    this.calls.add(drop);
    this.onDemand();
    await outcome.catch((error) => {
      // A worker that lives on without its socket fails each call too quickly for a probe to see it open.
      if (error instanceof WorkerFailure) this.isAnswering = false;
    });
    this.calls.delete(drop);
  }
}
