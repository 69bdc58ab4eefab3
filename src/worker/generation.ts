/** One Generate call: turns the engine's events into the stream that the contract describes. */
import { type ServerWritableStream, status } from '@grpc/grpc-js';
import {
  type Candidate,
  Closing,
  Closing_Finish,
  type GenerateEvent,
  type GenerateRequest,
  type Image,
  type Reuse,
  type Token,
} from '../../proto/generated/worker.js';
import type { EngineRequest, EngineToken, FinishEvent, MaskEvent, PixelsEvent, ProgressEvent } from './addon.js';
import { Malformed, messageOf, Refused } from './errors.js';
import type { Matcher } from './grammar/contract.js';
import type { PromptPicture } from './images/prompt.js';
import type { Model } from './model.js';
import { Detokenizer } from './tokenizer/detokenizer.js';
import type { MessageStart } from './tokenizer/prompt-encoder.js';

export type GenerateCall = ServerWritableStream<GenerateRequest, GenerateEvent>;

const FINISHES: Record<FinishEvent['finish'], Closing_Finish> = {
  stop: Closing_Finish.STOP,
  length: Closing_Finish.LENGTH,
  cancelled: Closing_Finish.CANCELLED,
  failed: Closing_Finish.FAILED,
};

export class Generation {
  /** Resolves once the engine holds nothing for it any more. */
  readonly closed: Promise<void>;
  private markClosed!: () => void;
  private state: 'preparing' | 'submitted' | 'closed' = 'preparing';
  private readonly preparation = new AbortController();
  private readonly detokenizer: Detokenizer;
  private readonly generatedIds: number[] = [];
  private promptTokens = 0;
  private messageStarts: MessageStart[] = [];
  private pictures: PromptPicture[] = [];
  private matcher?: Matcher;
  /** The tokens of `reply_start` that the matcher has yet to accept. */
  private unmatched: number[] = [];
  /** The engine asks for one picture at a time. */
  private awaitedImage?: (image: Image) => void;
  private isPaused = false;
  /** Why the worker itself stopped it. */
  private failure?: string;

  constructor(
    readonly id: number,
    private readonly model: Model,
    private readonly call: GenerateCall,
  ) {
    this.detokenizer = new Detokenizer(model.encoder.vocabulary);
    this.closed = new Promise((resolve) => {
      this.markClosed = resolve;
    });
    call.on('drain', () => this.setPaused(false));
  }

  get request(): GenerateRequest {
    return this.call.request;
  }

  /** Aborts when it is closed while its prompt or its pixels may still be in preparation. */
  get signal(): AbortSignal {
    return this.preparation.signal;
  }

  /** Takes over the matcher, also when it is too late to submit. */
  submit(
    request: Omit<EngineRequest, 'id' | 'pictures'> & { pictures: PromptPicture[] },
    messageStarts: MessageStart[],
    replyStart: number[],
    matcher?: Matcher,
  ): void {
    if (this.state === 'closed') {
      matcher?.release();
      return;
    }
    this.matcher = matcher;
    this.messageStarts = messageStarts;
    this.pictures = request.pictures;
    this.promptTokens = request.prompt.length;
    const prompt = new Uint32Array(this.promptTokens + replyStart.length);
    prompt.set(request.prompt);
    prompt.set(replyStart, this.promptTokens);
    const room = Math.min(request.maxTokens, this.model.facts.maxContext - this.promptTokens);
    const isFull = replyStart.length > 0 && replyStart.length >= room;
    if (!isFull) {
      this.model.engine.submit({ ...request, id: this.id, prompt, maxTokens: room - replyStart.length });
      this.state = 'submitted';
    }
    this.send({ $case: 'admission', value: { promptTokens: this.promptTokens } });
    if (this.request.echo) {
      // Nothing predicts the first token, so the engine scores only the others.
      const unscored = request.scorePrompt ? request.prompt.subarray(0, 1) : request.prompt;
      this.onTokens(Array.from(unscored, (id) => ({ id, prompt: true })));
    }
    this.startReply(replyStart.slice(0, room));
    if (isFull) this.sendClosing({ finish: Closing_Finish.LENGTH, completionTokens: this.generatedIds.length });
  }

  private startReply(ids: number[]): void {
    const received = this.request.replyStart?.ids.length ?? 0;
    for (const id of ids.slice(0, received)) {
      this.generatedIds.push(id);
      this.detokenizer.push(id);
    }
    this.onTokens(ids.slice(received).map((id) => ({ id, prompt: false })));
    this.unmatched = ids;
  }

  /** Ends a generation whose preparation threw. */
  reject(error: unknown): void {
    if (this.state === 'closed') return;
    if (error instanceof Refused) {
      this.send({ $case: 'refusal', value: error.refusal });
      this.close();
    } else if (error instanceof Malformed) {
      this.call.emit('error', { code: status.INVALID_ARGUMENT, details: error.message });
      this.close();
    } else {
      this.fail(messageOf(error));
    }
  }

  cancel(): void {
    if (this.state === 'submitted') this.model.engine.cancel(this.id);
    else this.sendClosing({ finish: Closing_Finish.CANCELLED });
  }

  fail(reason: string): void {
    this.failure ??= reason;
    this.cancel();
  }

  onTokens(tokens: EngineToken[]): void {
    const echoed = tokens.filter((token) => token.prompt);
    const generated = echoed.length === 0 ? tokens : tokens.slice(echoed.length);
    for (const { id } of generated) this.generatedIds.push(id);
    this.sendPiece(echoed, true);
    this.sendPiece(generated, false);
  }

  onProgress({ cachedTokens, processedTokens, prefillMs }: ProgressEvent): void {
    this.send({ $case: 'progress', value: { cachedTokens, processedTokens, prefillMs } });
  }

  async onMasksWanted({ accepted, draftTokens }: MaskEvent): Promise<void> {
    try {
      const masks = await this.matcher?.masksAlong([...this.unmatched.splice(0), ...accepted], draftTokens);
      if (masks && this.state === 'submitted') this.model.engine.provideMasks(this.id, masks);
    } catch (error) {
      this.fail(`the grammar failed: ${messageOf(error)}`);
    }
  }

  async onPixelsWanted({ picture }: PixelsEvent): Promise<void> {
    try {
      const pixels = await this.pictures[picture]?.pixels((digest) => this.askForImage(digest), this.signal);
      if (pixels && this.state === 'submitted') this.model.engine.providePixels(this.id, picture, pixels);
    } catch (error) {
      this.fail(`an image could not be prepared: ${messageOf(error)}`);
    }
  }

  private askForImage(digest: string): Promise<Image> {
    return new Promise((resolve) => {
      this.awaitedImage = resolve;
      this.send({ $case: 'imageWanted', value: { digest } });
    });
  }

  onImage(image: Image): void {
    this.awaitedImage?.(image);
    this.awaitedImage = undefined;
  }

  onFinish(event: FinishEvent): void {
    this.sendClosing({
      finish: FINISHES[event.finish],
      error: event.error,
      stopTokenId: event.stopToken,
      cachedTokens: Math.min(event.cachedTokens, this.promptTokens),
      restoredTokens: event.restoredTokens,
      processedTokens: Math.min(event.processedTokens, this.promptTokens),
      completionTokens: this.generatedIds.length + (event.stopToken === undefined ? 0 : 1),
      reuse: this.reuseOf(event),
      queueMs: event.queueMs,
      prefillMs: event.prefillMs,
      decodeMs: event.decodeMs,
      draftedTokens: event.draftedTokens,
      acceptedTokens: event.acceptedTokens,
    });
  }

  private reuseOf({ reuse, restoredTokens, diverged, matchedTokens: position }: FinishEvent): Reuse {
    const reason = restoredTokens > 0 ? 'restored' : reuse;
    const differs =
      reuse === 'mismatch' ||
      (reuse === 'window_evicted' && diverged) ||
      (reuse === 'snapshot' && position < this.promptTokens);
    if (!differs) return { reason };
    const message = this.messageStarts.findLast((start) => start.position <= position);
    return { reason, position, messageIndex: message?.messageIndex };
  }

  private sendPiece(tokens: EngineToken[], prompt: boolean): void {
    if (tokens.length === 0) return;
    this.send({ $case: 'piece', value: { tokens: tokens.map((token) => this.describe(token)), prompt } });
  }

  private describe({ id, logprob, alternatives = [] }: EngineToken): Token {
    return {
      id,
      text: this.detokenizer.push(id),
      control: this.model.encoder.vocabulary.isControl(id),
      chosen: logprob === undefined ? undefined : this.candidate(id, logprob),
      alternatives: alternatives.map((other) => this.candidate(other.id, other.logprob)),
    };
  }

  private candidate(id: number, logprob: number): Candidate {
    return { id, logprob, bytes: this.model.encoder.vocabulary.bytesOf(id) };
  }

  private sendClosing(fields: Partial<Closing>): void {
    if (this.state === 'closed') return;
    const closing = Closing.fromPartial({ reuse: { reason: 'new' }, processedTokens: 0, ...fields });
    if (this.failure !== undefined && closing.finish === Closing_Finish.CANCELLED) {
      closing.finish = Closing_Finish.FAILED;
      closing.error = this.failure;
    }
    closing.promptTokens = this.promptTokens;
    closing.generatedIds = this.generatedIds;
    closing.trailingText = this.detokenizer.flush();
    this.send({ $case: 'closing', value: closing });
    this.close();
  }

  private send(event: GenerateEvent['event']): void {
    if (!this.call.cancelled && !this.call.write({ event })) this.setPaused(true);
  }

  /** Tokens that the caller does not read would otherwise pile up in memory. */
  private setPaused(isPaused: boolean): void {
    if (this.state !== 'submitted' || this.isPaused === isPaused) return;
    this.isPaused = isPaused;
    this.model.engine.setPaused(this.id, isPaused);
  }

  private close(): void {
    if (this.state === 'preparing' || this.pictures.length > 0) this.preparation.abort();
    this.state = 'closed';
    this.call.end();
    this.markClosed();
    this.matcher?.release();
  }
}
