import { setMaxListeners } from 'node:events';
import { Closing_Finish, type Progress } from '../../proto/generated/worker.js';
import type { TurnWatch } from './activity.js';
import { asRequestError, failureOf, generateChoice } from './choice.js';
import type { Conversation } from './conversation.js';
import { withDefaults, withDefaultVariables } from './defaults.js';
import { limitExceeded, queueFull, RequestError } from './errors.js';
import { EventQueue, type ReplyEvent, type TurnEvents } from './events.js';
import { type Plan, planChat, planRaw, unenforcedOf } from './plan.js';
import type { TurnRequest } from './request.js';
import { chatOf, countPromptTokens, type TurnService } from './service.js';
import type { Transcript } from './sessions/transcript.js';
import { statsOf, type TurnStats } from './stats.js';
import { ThinkingBudget } from './thinking-budget.js';

/** A turn that has waited this long for its session starts its stream, so that heartbeats can cover the rest. */
const SILENT_WAIT_MS = 1000;

/** A prefill that takes longer than this tells the log how far it is, and again at this interval. */
const PROGRESS_LOG_MS = 5000;

const codeOf = (error: unknown): string => (error instanceof RequestError ? error.code : 'internal_error');

export interface Turn {
  /** Of the first choice, as admitted. An estimate if the turn is still waiting for its session. */
  promptTokens: number;
  choices: number;
  /** Ends after every choice's `finish`, or throws a RequestError. */
  events: AsyncIterable<TurnEvents>;
}

/**
 * The one generation path of every wire API. Resolves once the worker has admitted every choice, so a bad request
 * is refused before its first byte, or once a turn that waits for its session has been checked. From then on the
 * turn runs to its end, and gives back its session, whether or not anyone reads the events. `signal` cancels it.
 */
export function runTurn(service: TurnService, request: TurnRequest, signal: AbortSignal): Promise<Turn> {
  return new Promise((resolve, reject) => {
    const queue = new EventQueue<TurnEvents>();
    const filled = withDefaults(request, service.defaults);
    const run = new TurnRun(service, filled, queue, (admitted) => resolve({ ...admitted, events: queue }));
    run.toTheEnd(signal).then(
      () => queue.end(),
      (cause) => {
        const error = asRequestError(cause);
        reject(error);
        queue.end(error);
      },
    );
  });
}

class TurnRun {
  /** Also fires when one choice fails, to end the others. */
  private readonly abort = new AbortController();
  private readonly choices: number;
  /** Prompt tokens by choice. */
  private readonly admitted = new Map<number, number>();
  /** By choice, from its admission on. */
  private readonly watches = new Map<number, TurnWatch>();
  private readonly arrivedAt = performance.now();
  private transcript: Transcript | undefined;
  private lockMs = 0;
  private progressLoggedAt = this.arrivedAt;
  /** By choice: called at its admission. */
  private readonly onAdmission = new Map<number, () => void>();

  constructor(
    private readonly service: TurnService,
    private readonly request: TurnRequest,
    private readonly queue: EventQueue<TurnEvents>,
    private readonly onAdmitted: (turn: Omit<Turn, 'events'>) => void,
  ) {
    this.choices = request.n * (request.input.kind === 'raw' ? request.input.prompts.length : 1);
    setMaxListeners(0, this.abort.signal);
  }

  async toTheEnd(signal: AbortSignal): Promise<void> {
    const { service, request } = this;
    if (this.choices > service.limits.maxWaiting) {
      const limit = `the limit of ${service.limits.maxWaiting} (--max-waiting)`;
      throw limitExceeded('n', `The request asks for ${this.choices} replies, which is over ${limit}.`);
    }
    const cancel = (): void => this.abort.abort();
    if (signal.aborted) cancel();
    signal.addEventListener('abort', cancel, { once: true });
    let release: (() => void) | undefined;
    try {
      const plans = await this.whileWaiting(async () => {
        if (request.sessionId !== undefined) release = await this.enterSession(request.sessionId);
        const { input } = request;
        if (input.kind === 'chat') return [await this.plan(input.conversation)];
        const grammar =
          input.responseFormat && (await service.grammars.writeRaw(input.responseFormat, this.abort.signal));
        return input.prompts.map((raw) => ({ ...planRaw(raw), grammar }));
      });
      await this.runChoices(plans);
    } finally {
      const { sessionId } = request;
      if (sessionId !== undefined && this.transcript && this.admitted.size > 0) {
        service.sessions.keep(sessionId, this.transcript);
      }
      release?.();
      signal.removeEventListener('abort', cancel);
    }
  }

  /** The worker limits its own queue. This limits the lines for sessions and for the template. */
  private async whileWaiting<T>(prepare: () => Promise<T>): Promise<T> {
    const { maxWaiting } = this.service.limits;
    if (this.service.waiting >= maxWaiting) {
      throw queueFull(`The limit of ${maxWaiting} waiting requests is reached (--max-waiting).`);
    }
    this.service.waiting++;
    try {
      return await prepare();
    } finally {
      this.service.waiting--;
    }
  }

  private async enterSession(id: string): Promise<() => void> {
    const start = performance.now();
    // A turn that fails the check stays silent, and gets its plain refusal when the session is free.
    const timer = setTimeout(() => this.startEarly(id).catch(() => {}), SILENT_WAIT_MS);
    const release = await this.service.sessions.lock(id, this.abort.signal).finally(() => clearTimeout(timer));
    this.lockMs = performance.now() - start;
    this.transcript = this.service.sessions.transcriptOf(id);
    return release;
  }

  /** Starts the stream if the worker would admit the turn as the session stands now. */
  private async startEarly(sessionId: string): Promise<void> {
    const { service } = this;
    const { input, sampling } = this.request;
    const counts = await Promise.all(
      input.kind === 'chat'
        ? [countPromptTokens(service, input.conversation, sessionId, this.abort.signal)]
        : input.prompts.map((raw) => service.supervisor.link.countTokens(planRaw(raw).prompt)),
    );
    const { maxContext, tokenCount } = service.facts;
    if (counts.some((count) => count === 0 || count >= maxContext)) return;
    if (Object.keys(sampling.logitBias ?? {}).some((id) => Number(id) >= tokenCount)) return;
    this.onAdmitted({ promptTokens: counts[0] ?? 0, choices: this.choices });
  }

  private async plan(conversation: Conversation): Promise<Plan> {
    const chat = chatOf(this.service);
    const asked: Conversation =
      this.request.thinkingBudget === 0 ? { ...conversation, reasoningEffort: 'none' } : conversation;
    const filled = withDefaultVariables(asked, this.service.defaults, chat.dialect);
    const known = this.transcript ? filled : await this.service.sessions.knownReplies.recognize(filled);
    return planChat(chat, known, this.transcript, this.abort.signal);
  }

  /** A prompt's other replies wait for the admission of its first, so that a refused prompt is sent only once. */
  private async runChoices(plans: Plan[]): Promise<void> {
    const errors: unknown[] = [];
    const { n } = this.request;
    const run = (choice: number, plan: Plan): Promise<void> =>
      this.runChoice(choice, plan).catch((error) => {
        this.endWatch(choice, codeOf(asRequestError(error)));
        errors.push(error);
        this.abort.abort();
      });
    const runs = plans.map(async (plan, index) => {
      const admission = new Promise<void>((resolve) => this.onAdmission.set(index * n, resolve));
      const first = run(index * n, plan);
      await Promise.race([admission, first]);
      await Promise.all([first, ...Array.from({ length: n - 1 }, (_, nth) => run(index * n + nth + 1, plan))]);
    });
    await Promise.all(runs);
    if (errors.length > 0) throw errors[0];
  }

  private budgetOf({ input, thinkingBudget }: TurnRequest): ThinkingBudget | undefined {
    if (thinkingBudget === undefined || input.kind !== 'chat') return undefined;
    return new ThinkingBudget(thinkingBudget, chatOf(this.service).dialect, input.conversation);
  }

  private onProgress(choice: number, { cachedTokens, processedTokens, prefillMs }: Progress): void {
    const total = this.admitted.get(choice) ?? 0;
    const progress = { total, cached: cachedTokens, processed: processedTokens, ms: Math.round(prefillMs) };
    this.watches.get(choice)?.setProgress(progress);
    if (this.request.reportsProgress) this.queue.push({ choice, events: [{ kind: 'progress', ...progress }] });
    if (processedTokens >= total || performance.now() - this.progressLoggedAt < PROGRESS_LOG_MS) return;
    this.progressLoggedAt = performance.now();
    this.service.log.info({ id: this.request.id, ...progress }, 'prefill_progress');
  }

  private async runChoice(choice: number, plan: Plan, mayRunAgain = true): Promise<void> {
    const { request, service } = this;
    const { signal } = this.abort;
    const sessionId = choice === 0 ? request.sessionId : undefined;
    let hasBegun = false;
    const emit = (events: ReplyEvent[]): void => {
      if (events.length > 0 || !hasBegun) this.queue.push({ choice, events });
      hasBegun = true;
    };
    const { closing, reader } = await generateChoice(service.supervisor.link, {
      request,
      plan,
      nth: choice % request.n,
      sessionId: sessionId ?? request.pin ?? '',
      budget: this.budgetOf(request),
      signal,
      emit,
      onAdmitted: (promptTokens) => this.admit(choice, promptTokens),
      onProgress: (progress) => this.onProgress(choice, progress),
      onTokens: (count) => this.watches.get(choice)?.addTokens(count),
    });
    const failure = failureOf(closing, reader, signal);
    const events = failure ? [] : reader.end(closing.trailingText);
    const { reply, stopString } = reader;
    const stats = statsOf(closing, this.lockMs, stopString === undefined ? undefined : reader.tokensRead);
    stats.reasoningTokens = reader.reasoningTokens;
    stats.unenforced = unenforcedOf(plan, request.input.kind === 'chat' ? request.input.conversation.tools : []);
    const reason = reader.finishReason(closing.finish === Closing_Finish.LENGTH);
    const log = (finish: string): void => {
      const counts = { prompt_tokens: stats.promptTokens, completion_tokens: stats.completionTokens };
      const turn = { id: request.id, choice, session_id: sessionId, finish_reason: finish };
      service.log.info({ ...turn, ...counts, ...stats.timings }, 'llm_turn_stats');
      // A turn that failed before its first token may not have read its prompt.
      this.endWatch(choice, finish, failure && closing.completionTokens === 0 ? undefined : stats);
    };
    if (failure) {
      log(failure.code);
      throw failure;
    }
    if (!this.admitted.has(choice)) this.admit(choice, closing.promptTokens);

    if (reader.declined && mayRunAgain && request.input.kind === 'chat') {
      this.endWatch(choice, reason, stats);
      const withoutTools = await this.plan({ ...request.input.conversation, toolChoice: { mode: 'none' } });
      return this.runChoice(choice, withoutTools, false);
    }
    const conversation = request.input.kind === 'chat' ? request.input.conversation : undefined;
    const idsAreTheReply = conversation && conversation.replyStart === undefined && stopString === undefined;
    const splice = idsAreTheReply
      ? { ids: Uint32Array.from(closing.generatedIds), preamble: plan.preamble, writtenIds: reader.writtenIds }
      : undefined;
    if (sessionId !== undefined && conversation) {
      const turn = conversation.messages.filter((message) => message.role === 'assistant').length;
      this.transcript?.record(turn, reply, splice);
    }
    // Responses keeps its replies itself, and deletes them on request.
    if (splice && !this.transcript && request.api !== 'responses') service.sessions.knownReplies.record(reply, splice);
    emit([...events, { kind: 'finish', reason, stopString, reply, stats, splice }]);
    log(reason);
  }

  private endWatch(choice: number, finishReason: string, stats?: TurnStats): void {
    const watch = this.watches.get(choice);
    if (watch) this.service.activity.end(watch, finishReason, stats);
  }

  private admit(choice: number, promptTokens: number): void {
    const { api, sessionId, pin } = this.request;
    this.watches.set(
      choice,
      this.service.activity.begin(this.service.modelId, api, sessionId ?? pin, promptTokens, this.arrivedAt),
    );
    this.admitted.set(choice, promptTokens);
    this.onAdmission.get(choice)?.();
    if (this.admitted.size < this.choices) return;
    this.onAdmitted({ promptTokens: this.admitted.get(0) ?? 0, choices: this.choices });
  }
}
