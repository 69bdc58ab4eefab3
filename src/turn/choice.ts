import { randomUUID } from 'node:crypto';
import {
  type Closing,
  Closing_Finish,
  type Progress,
  type Refusal,
  Refusal_Kind,
  type ReplyStart,
} from '../../proto/generated/worker.js';
import { Refused, WorkerFailure } from '../supervisor/failures.js';
import type { WorkerLink } from '../supervisor/link.js';
import { ContextExceeded, cancelled, invalidValue, queueFull, RequestError } from './errors.js';
import type { ReplyEvent } from './events.js';
import type { Plan } from './plan.js';
import { ReplyReader } from './reply-reader.js';
import type { TurnRequest } from './request.js';
import { resolveSampling } from './sampling.js';
import type { ThinkingBudget } from './thinking-budget.js';

export interface ChoiceRun {
  request: TurnRequest;
  plan: Plan;
  /** Which of the prompt's `n` replies this is. */
  nth: number;
  /** Empty for none. */
  sessionId: string;
  budget?: ThinkingBudget;
  signal: AbortSignal;
  onAdmitted(promptTokens: number): void;
  onProgress(progress: Progress): void;
  onTokens(count: number): void;
  emit(events: ReplyEvent[]): void;
}

function refusalError(refusal: Refusal, { request: { input }, plan }: ChoiceRun): RequestError {
  const promptParam = input.kind === 'chat' ? 'messages' : 'prompt';
  switch (refusal.kind) {
    case Refusal_Kind.CONTEXT_EXCEEDED:
      return new ContextExceeded(refusal.message, promptParam, refusal.promptTokens);
    case Refusal_Kind.QUEUE_FULL:
      return queueFull(refusal.message);
    case Refusal_Kind.INVALID_IMAGE:
      return new RequestError(400, 'invalid_image', refusal.message, promptParam);
    case Refusal_Kind.INVALID_LOGIT_BIAS:
      return invalidValue('logit_bias', refusal.message);
    case Refusal_Kind.INVALID_GRAMMAR:
      return invalidValue(plan.grammar?.param ?? promptParam, refusal.message);
    case Refusal_Kind.GRAMMAR_OVERDUE:
      return plan.grammar?.overdue() ?? invalidValue(promptParam, refusal.message);
    default:
      return invalidValue(promptParam, refusal.message);
  }
}

export function asRequestError(error: unknown): unknown {
  if (!(error instanceof WorkerFailure)) return error;
  return Object.assign(new RequestError(503, 'worker_unavailable', error.message), { cause: error });
}

/** Runs one generation to its Closing, which the worker sends after its clean-up, also for a cancel. */
async function generate(
  link: WorkerLink,
  run: ChoiceRun,
  reader: ReplyReader,
  replyStart?: ReplyStart,
): Promise<Closing> {
  const { request, plan, signal } = run;
  const generation = link.generate(
    {
      requestId: randomUUID(),
      prompt: plan.prompt,
      sampling: resolveSampling(request.sampling, link.facts.samplingDefaults, run.nth),
      maxTokens: request.maxTokens,
      ignoreEos: request.ignoreEos,
      stopTokens: plan.stopTokens,
      noDrafts: request.noDrafts ?? false,
      topLogprobs: request.topLogprobs,
      sessionId: run.sessionId,
      unpinned: request.isUnpinned || undefined,
      grammar: plan.grammar?.text ?? '',
      grammarMs: plan.grammar?.compileMs,
      echo: request.input.kind === 'raw' && request.input.echo,
      ...(replyStart ? { replyStart } : { progress: true, noCache: request.noCache }),
    },
    {
      onAdmitted: replyStart ? () => {} : run.onAdmitted,
      onProgress: run.onProgress,
      onPiece: ({ tokens, prompt }) => {
        const before = reader.tokensRead;
        const events: ReplyEvent[] = prompt ? [{ kind: 'echo', tokens }] : reader.read(tokens);
        if (reader.tokensRead > before) run.onTokens(reader.tokensRead - before);
        run.emit(events);
        if (reader.stopString !== undefined || reader.isOverBudget) generation.cancel();
      },
    },
  );
  signal.addEventListener('abort', generation.cancel, { once: true });
  try {
    return await generation.closed;
  } catch (error) {
    throw error instanceof Refused ? refusalError(error.refusal, run) : asRequestError(error);
  } finally {
    signal.removeEventListener('abort', generation.cancel);
  }
}

/** The prompt was read for the first part. All that came after counts as decoding. */
function joinClosings(first: Closing, rest: Closing): Closing {
  const { cachedTokens, restoredTokens, processedTokens, reuse, queueMs, prefillMs } = first;
  return {
    ...rest,
    ...{ cachedTokens, restoredTokens, processedTokens, reuse, queueMs, prefillMs },
    decodeMs: first.decodeMs + rest.queueMs + rest.prefillMs + rest.decodeMs,
    draftedTokens: first.draftedTokens + rest.draftedTokens,
    acceptedTokens: first.acceptedTokens + rest.acceptedTokens,
  };
}

/** Reasoning that is over its budget is cut at an exact token, and the reply goes on from there with it closed. */
export async function generateChoice(
  link: WorkerLink,
  run: ChoiceRun,
): Promise<{ closing: Closing; reader: ReplyReader }> {
  const { request, plan, budget, signal } = run;
  if (signal.aborted) throw cancelled();
  const reader = new ReplyReader({
    parser: plan.newParser(),
    stop: request.stop,
    lines: request.lines,
    returnReasoning: request.input.kind === 'chat' && request.input.conversation.returnReasoning,
    logprobs: request.topLogprobs !== undefined,
    countsReasoning: request.countsReasoning,
    budget,
  });
  let closing = await generate(link, run, reader);
  while (budget && reader.isOverBudget && !signal.aborted && closing.finish !== Closing_Finish.FAILED) {
    const replyStart = { ids: closing.generatedIds.slice(0, reader.tokensRead), text: budget.cut() };
    reader.resume();
    closing = joinClosings(closing, await generate(link, run, reader, replyStart));
  }
  return { closing, reader };
}

/** Why the generation gave no reply, if it gave none. */
export function failureOf(closing: Closing, reader: ReplyReader, signal: AbortSignal): RequestError | undefined {
  if (signal.aborted) return cancelled();
  const ended = closing.finish === Closing_Finish.STOP || closing.finish === Closing_Finish.LENGTH;
  if (ended || reader.stopString !== undefined) return undefined;
  return new RequestError(500, 'generation_failed', `The generation failed: ${closing.error || 'the worker ended it'}`);
}
