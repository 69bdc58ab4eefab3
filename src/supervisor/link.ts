import { credentials, Metadata, type ServiceError } from '@grpc/grpc-js';
import {
  type Embeddings,
  type EmbedRequest,
  type GenerateRequest,
  type Image,
  type ImageVerdict,
  type ModelFacts,
  type Prompt,
  type Stats,
  type TokenCount,
  WorkerClient,
} from '../../proto/generated/worker.js';
import { type Generation, type GenerationListener, startGeneration, WorkerFailure } from './generation.js';

const CHANNEL_OPTIONS = {
  'grpc.max_receive_message_length': -1,
  'grpc.max_send_message_length': -1,
  'grpc.enable_channelz': 0,
  'grpc.enable_http_proxy': 0,
  'grpc.enable_retries': 0,
};
const STATS_DEADLINE_MS = 5000;
const CALL_DEADLINE_MS = 60_000;

function unary<T>(call: (callback: (error: ServiceError | null, response: T) => void) => void): Promise<T> {
  return new Promise((resolve, reject) =>
    call((error, response) =>
      error ? reject(new WorkerFailure(`The worker did not answer: ${error.message}`)) : resolve(response),
    ),
  );
}

const within = (ms: number): { deadline: number } => ({ deadline: Date.now() + ms });

/** The calls of `proto/worker.proto`, to one worker process. */
export class WorkerLink {
  private constructor(
    private readonly client: WorkerClient,
    readonly facts: ModelFacts,
  ) {}

  static async connect(socket: string): Promise<WorkerLink> {
    const client = new WorkerClient(`unix:${socket}`, credentials.createInsecure(), CHANNEL_OPTIONS);
    try {
      return new WorkerLink(client, await unary((done) => client.describe({}, done)));
    } catch (error) {
      client.close();
      throw error;
    }
  }

  generate(request: GenerateRequest, listener: GenerationListener): Generation {
    return startGeneration(this.client, request, listener);
  }

  async countTokens(prompt: Prompt): Promise<number> {
    const deadline = within(CALL_DEADLINE_MS);
    return (await unary<TokenCount>((done) => this.client.countTokens(prompt, new Metadata(), deadline, done))).tokens;
  }

  /** Why the worker refuses the image, or nothing. */
  async checkImage(image: Image): Promise<string> {
    return (await unary<ImageVerdict>((done) => this.client.checkImage(image, done))).refusal;
  }

  embed(request: EmbedRequest, signal: AbortSignal): Promise<Embeddings> {
    return unary((done) => {
      signal.throwIfAborted();
      const call = this.client.embed(request, done);
      signal.addEventListener('abort', () => call.cancel(), { once: true });
    });
  }

  async forgetSession(sessionId: string): Promise<void> {
    await unary((done) => this.client.forgetSession({ sessionId }, new Metadata(), within(CALL_DEADLINE_MS), done));
  }

  stats(): Promise<Stats> {
    return unary((done) => this.client.getStats({}, new Metadata(), within(STATS_DEADLINE_MS), done));
  }

  close(): void {
    this.client.close();
  }
}
