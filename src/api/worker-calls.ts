/** The worker's calls that are no generation. */
import { type Refusal, Refusal_Kind, type Segment } from '../../proto/generated/worker.js';
import { asRequestError } from '../turn/choice.js';
import { cancelled, invalidValue, queueFull, RequestError } from '../turn/errors.js';
import type { TurnService } from '../turn/service.js';

/** Of one request's texts together, unless the context is longer. Each costs tens of bytes in both processes. */
const MOST_TOKENS = 2 ** 20;

/** Turns a failure or a refusal into the client's error. `param` is the field that a refusal is about. */
export async function askWorker<Answer extends object>(
  signal: AbortSignal,
  param: string,
  ask: () => Promise<Answer & { refusal?: Refusal }>,
): Promise<Answer> {
  let answer: Answer & { refusal?: Refusal };
  try {
    answer = await ask();
  } catch (error) {
    throw signal.aborted ? cancelled() : asRequestError(error);
  }
  if (!answer.refusal) return answer;
  const { kind, message } = answer.refusal;
  if (kind === Refusal_Kind.QUEUE_FULL) throw queueFull(message);
  if (kind === Refusal_Kind.CONTEXT_EXCEEDED) throw new RequestError(400, 'context_length_exceeded', message, param);
  throw invalidValue(param, message);
}

export const mostTokensOf = ({ facts }: TurnService): number => Math.max(MOST_TOKENS, facts.maxContext);

export interface TextToEncode {
  text: string;
  /** Spellings of control tokens become those tokens. */
  parsesControls?: boolean;
  /** Where the model wants one. */
  addBos?: boolean;
}

/** The ids of each text by itself. */
export async function tokenize(
  service: TurnService,
  texts: TextToEncode[],
  param: string,
  signal: AbortSignal,
): Promise<number[][]> {
  const prompts = texts.map(({ text, parsesControls, addBos = false }) => {
    const segment: Segment = { content: { $case: parsesControls ? 'templateText' : 'literalText', value: text } };
    return { segments: [segment], addBos };
  });
  const request = { prompts, maxTokens: mostTokensOf(service) };
  const { ids } = await askWorker(signal, param, () => service.supervisor.link.tokenize(request, signal));
  return ids.map((each) => each.ids);
}

/** The bytes of each token. */
export async function spell(service: TurnService, ids: number[], signal: AbortSignal): Promise<Buffer[]> {
  return (await askWorker(signal, 'tokens', () => service.supervisor.link.spell(ids, signal))).tokens;
}
