/** The generations that are under way, and the order in which calls about them take effect. */

import { LRUCache } from 'lru-cache';
import { type GenerateRequest, type ProvidedImage, Refusal_Kind } from '../../proto/generated/worker.js';
import type { EngineEvent, FatalEvent, WarningEvent } from './addon.js';
import { encodeReplyStart, encodeWithinContext, requestSettings, resumePoints } from './admission.js';
import { Malformed, Refused } from './errors.js';
import { type GenerateCall, Generation } from './generation.js';
import {
  GrammarError,
  GrammarOverdue,
  type Grammars,
  type GrammarVocabulary,
  type Matcher,
} from './grammar/contract.js';
import type { Model } from './model.js';

const REMEMBERED_REQUESTS = 4096;

function grammarVocabulary({ encoder: { vocabulary }, facts }: Model): GrammarVocabulary {
  return {
    tokens: Array.from({ length: vocabulary.size }, (_, id) => vocabulary.bytesOf(id)),
    controlTokens: vocabulary.addedTokens.filter((token) => token.control).map((token) => token.id),
    stopTokens: facts.stopTokenIds,
  };
}

export class Generations {
  private readonly byId = new Map<number, Generation>();
  private readonly byRequestId = new Map<string, Generation>();
  /** A small Cancel can overtake a large Generate. Knowing what has closed tells that from a Cancel that is late. */
  private readonly notRunning = new LRUCache<string, 'cancelled' | 'closed'>({ max: REMEMBERED_REQUESTS });
  private readonly forgetting = new Map<string, Promise<void>>();
  private grammars?: Grammars;
  private nextId = 1;

  constructor(
    private readonly model: Model,
    private readonly maxWaiting: number,
  ) {}

  start(call: GenerateCall): void {
    const generation = new Generation(this.nextId++, this.model, call);
    call.on('cancelled', () => generation.cancel());
    this.admit(generation).catch((error: unknown) => generation.reject(error));
  }

  cancel(requestId: string): void {
    const generation = this.byRequestId.get(requestId);
    if (generation) generation.cancel();
    else if (requestId !== '' && !this.notRunning.has(requestId)) this.notRunning.set(requestId, 'cancelled');
  }

  provideImage({ requestId, image }: ProvidedImage): void {
    if (image) this.byRequestId.get(requestId)?.onImage(image);
  }

  /** Runs after the session's earlier generations, which would pin it again, and before its later ones. */
  async forgetSession(session: string): Promise<void> {
    if (session === '') return;
    const earlier = [...this.byId.values()].filter((generation) => generation.request.sessionId === session);
    const forgotten = Promise.all(earlier.map((generation) => generation.closed)).then(() => {
      if (this.forgetting.get(session) === forgotten) this.forgetting.delete(session);
      this.model.engine.forgetSession(session);
    });
    this.forgetting.set(session, forgotten);
    await forgotten;
  }

  dispatch(event: Exclude<EngineEvent, FatalEvent | WarningEvent>): void {
    const generation = this.byId.get(event.id);
    if (event.kind === 'tokens') generation?.onTokens(event.tokens);
    else if (event.kind === 'progress') generation?.onProgress(event);
    else if (event.kind === 'mask') void generation?.onMasksWanted(event);
    else if (event.kind === 'pixels') void generation?.onPixelsWanted(event);
    else generation?.onFinish(event);
  }

  /** Counts those that are still being tokenised, or that the engine has not seen yet. */
  get waiting(): number {
    return Math.max(0, this.byId.size - this.model.engine.stats().running);
  }

  failAll(reason: string): void {
    for (const generation of this.byId.values()) generation.fail(reason);
  }

  private async admit(generation: Generation): Promise<void> {
    const { request, signal } = generation;
    const cancelledEarly = this.notRunning.get(request.requestId) === 'cancelled';
    this.register(generation);
    if (cancelledEarly) return generation.cancel();
    const earlierForget = this.forgetting.get(request.sessionId);
    const settings = requestSettings(this.model, request);
    const prompt = await encodeWithinContext(this.model, request.prompt, signal);
    const replyStart = await encodeReplyStart(this.model, request.replyStart);
    await earlierForget;
    const matcher = request.grammar === '' ? undefined : await this.compile(request, signal);
    const engineRequest = {
      ...settings,
      prompt: prompt.ids,
      resumePoints: resumePoints(prompt, request.prompt?.segments),
      systemEnd: prompt.messageStarts.findLast(({ messageIndex }) => messageIndex === request.prompt?.firstTurn)
        ?.position,
      pictures: prompt.pictures,
    };
    generation.submit(engineRequest, prompt.messageStarts, replyStart, matcher);
  }

  private register(generation: Generation): void {
    const { requestId, replyStart } = generation.request;
    if (this.byRequestId.has(requestId)) throw new Malformed(`request_id "${requestId}" is already running`);
    if (!replyStart && this.byId.size >= this.maxWaiting && this.waiting >= this.maxWaiting) {
      const message = `The queue is full: its limit is ${this.maxWaiting} waiting requests (--max-waiting).`;
      throw new Refused(Refusal_Kind.QUEUE_FULL, message);
    }
    this.byId.set(generation.id, generation);
    if (requestId !== '') this.byRequestId.set(requestId, generation);
    void generation.closed.then(() => {
      this.byId.delete(generation.id);
      if (this.byRequestId.delete(requestId)) this.notRunning.set(requestId, 'closed');
    });
  }

  private async compile({ grammar, grammarMs }: GenerateRequest, signal: AbortSignal): Promise<Matcher> {
    // Loaded on first use: many servers never see a grammar, and idle memory counts.
    const { createGrammars } = await import('./grammar/index.js');
    this.grammars ??= createGrammars(() => grammarVocabulary(this.model));
    try {
      return await this.grammars.open(grammar, signal, grammarMs);
    } catch (error) {
      if (error instanceof GrammarOverdue && grammarMs !== undefined)
        throw new Refused(Refusal_Kind.GRAMMAR_OVERDUE, error.message);
      throw error instanceof GrammarError ? new Refused(Refusal_Kind.INVALID_GRAMMAR, error.message) : error;
    }
  }
}
