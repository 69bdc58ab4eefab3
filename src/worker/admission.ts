/** The checks that a request passes before it reaches the engine, and its translation for it. */
import {
  type GenerateRequest,
  type Prompt,
  Refusal_Kind,
  type ReplyStart,
  Sampling,
  type Segment,
} from '../../proto/generated/worker.js';
import type { EngineRequest, SamplingSettings } from './addon.js';
import { InvalidImage, Malformed, Refused } from './errors.js';
import { encodeWithImages, type IllustratedPrompt } from './images/prompt.js';
import type { Model } from './model.js';
import { type EncodedPrompt, InvalidPrompt, PromptTooLong } from './tokenizer/prompt-encoder.js';

const MOST_ALTERNATIVES = 20;
/** Clients trim their history by the count in a refusal, so counting goes on this far past the context. */
const COUNTED_EXCESS = 65_536;
/** Edits and retries mostly fall in this many last messages. */
const RESUMABLE_MESSAGES = 4;

function contextExceeded(maxContext: number, tokens: number, exact: boolean): Refused {
  const message =
    `This model's maximum context length is ${maxContext} tokens. However, your messages resulted in ` +
    `${exact ? '' : 'at least '}${tokens} tokens, which leaves no room for a reply.`;
  return new Refused(Refusal_Kind.CONTEXT_EXCEEDED, message, tokens);
}

export async function encodeWithinContext(
  model: Model,
  prompt: Prompt | undefined,
  signal: AbortSignal,
): Promise<IllustratedPrompt> {
  const { maxContext } = model.facts;
  let encoded: IllustratedPrompt | undefined;
  try {
    encoded = prompt && (await encodeWithImages(model, prompt, { limit: maxContext + COUNTED_EXCESS, signal }));
  } catch (error) {
    if (error instanceof PromptTooLong) throw contextExceeded(maxContext, error.atLeastTokens, false);
    if (error instanceof InvalidImage)
      throw new Refused(Refusal_Kind.INVALID_IMAGE, `An image is refused: ${error.message}.`);
    throw error instanceof InvalidPrompt ? new Refused(Refusal_Kind.INVALID_PROMPT, error.message) : error;
  }
  if (!encoded?.ids.length) throw new Refused(Refusal_Kind.INVALID_PROMPT, 'The prompt is empty.');
  if (encoded.ids.length >= maxContext) throw contextExceeded(maxContext, encoded.ids.length, true);
  return encoded;
}

/** The text is encoded behind the ids, since a tokenizer may put a space before a text that stands first. */
export async function encodeReplyStart({ encoder }: Model, start: ReplyStart | undefined): Promise<number[]> {
  if (!start) return [];
  const segments: Segment[] = [
    { content: { $case: 'ids', value: { ids: start.ids } } },
    { content: { $case: 'templateText', value: start.text } },
  ];
  try {
    return Array.from((await encoder.encode({ segments, addBos: false })).ids);
  } catch (error) {
    throw error instanceof InvalidPrompt ? new Refused(Refusal_Kind.INVALID_PROMPT, error.message) : error;
  }
}

function logitBiasOf(sampling: Sampling, tokenCount: number): SamplingSettings['logitBias'] {
  return Object.entries(sampling.logitBias).map(([key, bias]) => {
    const token = Number(key);
    if (token < tokenCount && Number.isFinite(bias)) return { token, bias };
    const cause = token < tokenCount ? `its bias ${bias} is not a finite number` : `ids go from 0 to ${tokenCount - 1}`;
    throw new Refused(Refusal_Kind.INVALID_LOGIT_BIAS, `logit_bias names the token id ${key}, but ${cause}.`);
  });
}

function within(field: string, value: number, low = -Number.MAX_VALUE, high = Number.MAX_VALUE): number {
  if (value >= low && value <= high) return value;
  throw new Malformed(`${field} is out of range: ${value}`);
}

function samplingOf(sampling: Sampling, tokenCount: number): SamplingSettings {
  if (!/^(-?\d{1,20})?$/.test(sampling.seed)) throw new Malformed('seed is not a decimal integer of 64 bits');
  return {
    temperature: within('temperature', sampling.temperature, 0),
    topP: within('top_p', sampling.topP, 0, 1),
    topK: Math.min(sampling.topK, tokenCount),
    minP: within('min_p', sampling.minP, 0, 1),
    seed: BigInt.asUintN(64, BigInt(sampling.seed)),
    frequencyPenalty: within('frequency_penalty', sampling.frequencyPenalty),
    presencePenalty: within('presence_penalty', sampling.presencePenalty),
    // A field that was left out reads as 0, by which no logit can be divided.
    repetitionPenalty: within('repetition_penalty', sampling.repetitionPenalty, 0) || 1,
    repetitionWindow: sampling.repetitionWindow ?? 0,
    logitBias: logitBiasOf(sampling, tokenCount),
  };
}

/** A suppressed token gets a bias that no logit outweighs, in place of any that the request gave it. */
function suppressing(ids: number[], sampling: SamplingSettings | undefined): SamplingSettings | undefined {
  if (ids.length === 0) return sampling;
  const given = sampling ?? samplingOf(Sampling.create({ topP: 1 }), 0);
  return { ...given, logitBias: [...given.logitBias, ...ids.map((token) => ({ token, bias: -1e30 }))] };
}

export type RequestSettings = Omit<EngineRequest, 'id' | 'prompt' | 'resumePoints'>;

/** All that can be checked without the prompt's ids. */
export function requestSettings({ facts, suppressedTokenIds }: Model, request: GenerateRequest): RequestSettings {
  const { sampling, topLogprobs } = request;
  const constrained = request.grammar !== '';
  const moreStops = request.stopTokens?.ids.filter((id) => id < facts.tokenCount) ?? [];
  return {
    maxTokens: Math.min(request.maxTokens ?? facts.maxContext, facts.maxContext),
    // Once a grammar is complete, a stop token is all that it allows.
    stopTokens: request.ignoreEos && !constrained ? [] : [...facts.stopTokenIds, ...moreStops],
    sampling: suppressing(suppressedTokenIds, sampling && samplingOf(sampling, facts.tokenCount)),
    topLogprobs: topLogprobs && within('top_logprobs', topLogprobs, 0, MOST_ALTERNATIVES),
    scorePrompt: request.echo && topLogprobs !== undefined,
    constrained,
    session: request.sessionId || undefined,
    pinsSession: !request.unpinned,
    speculate: !request.noDrafts,
    usesCache: !request.noCache,
    reportsProgress: request.progress,
  };
}

/**
 * Where a later prompt is likely to part from this one. The system prompt ends at the second message, or at the
 * first if the template wrote it. A template may write the reply's header otherwise once the reply is past, and a
 * retry computes the last token again.
 */
export function resumePoints({ ids, messageStarts }: EncodedPrompt, segments: Segment[] = []): number[] {
  const marked = segments.filter(({ resumePoint }) => resumePoint).map(({ messageIndex }) => messageIndex);
  const named = messageStarts.filter(({ messageIndex }) => marked.includes(messageIndex));
  const starts = [...messageStarts.slice(0, 2), ...messageStarts.slice(-RESUMABLE_MESSAGES), ...named];
  // The header starts with the token that opens every message, in the templates that have one.
  const header = ids.lastIndexOf(ids[(messageStarts[1] ?? messageStarts[0])?.position ?? -1] ?? -1);
  const headers = header > (messageStarts.at(-1)?.position ?? 0) ? [header] : [];
  const points = new Set([...starts.map((start) => start.position), ...headers, ids.length - 1]);
  return [...points].filter((point) => point > 0 && point < ids.length).sort((a, b) => a - b);
}
