/** A reply in the shape of llama-server's own routes. */
import type { ReplyEvent } from '../../turn/events.js';
import type { Turn } from '../../turn/run-turn.js';
import type { TurnStats } from '../../turn/stats.js';
import type { EventStream } from '../event-stream.js';
import { errorBody, KEEP_ALIVE, promptProgressOf } from '../openai/response.js';

type Finish = ReplyEvent & { kind: 'finish' };

export interface InfillEnvelope {
  model: string;
  maxContext: number;
  lostExtras: boolean;
  /** Paths such as `timings/prompt_n`. With none, the reply has all its members. */
  fields: string[];
}

function timingsOf({ timings, completionTokens }: TurnStats): object {
  const perToken = (perSecond: number): number => (perSecond > 0 ? 1000 / perSecond : 0);
  return {
    cache_n: timings.cached_tokens,
    prompt_n: timings.prefill_tokens,
    prompt_ms: timings.prefill_ms,
    prompt_per_token_ms: perToken(timings.prefill_tokens_per_second),
    prompt_per_second: timings.prefill_tokens_per_second,
    predicted_n: completionTokens,
    predicted_ms: timings.decode_ms,
    predicted_per_token_ms: perToken(timings.decode_tokens_per_second),
    predicted_per_second: timings.decode_tokens_per_second,
    ...timings,
  };
}

/** Each path becomes one flat key. A path that leads nowhere is left out. */
function picked(reply: object, paths: string[]): object {
  const memberOf = (value: unknown, key: string): unknown =>
    value instanceof Object && Object.hasOwn(value, key) ? (value as Record<string, unknown>)[key] : undefined;
  return Object.fromEntries(paths.map((path) => [path, path.split('/').reduce(memberOf, reply)]));
}

function lastMessage(content: string, { reason, stopString, reply, stats }: Finish, envelope: InfillEnvelope): object {
  const { promptTokens, completionTokens } = stats;
  const isLimit = reason === 'length' || stopString === '';
  const whole = {
    index: 0,
    content,
    stop: true,
    model: envelope.model,
    stop_type: isLimit ? 'limit' : stopString ? 'word' : 'eos',
    stopping_word: stopString ?? '',
    has_new_line: reply.content.includes('\n'),
    truncated: envelope.lostExtras || promptTokens + completionTokens >= envelope.maxContext,
    tokens_evaluated: promptTokens,
    tokens_predicted: completionTokens,
    // What the cache holds afterwards. The last token has not been read.
    tokens_cached: promptTokens + Math.max(0, completionTokens - 1),
    timings: timingsOf(stats),
    unenforced: stats.unenforced,
  };
  return envelope.fields.length > 0 ? picked(whole, envelope.fields) : whole;
}

export async function wholeInfill(turn: Turn, envelope: InfillEnvelope): Promise<object> {
  let last: ReplyEvent | undefined;
  for await (const { events } of turn.events) last = events.at(-1);
  const finish = last as Finish;
  return lastMessage(finish.reply.content, finish, envelope);
}

const frameOf = (message: object): string => `data: ${JSON.stringify(message)}\n\n`;

async function* frames(turn: Turn, envelope: InfillEnvelope): AsyncIterable<string> {
  const messagesOf = (event: ReplyEvent): object[] => {
    if (event.kind === 'finish') return [lastMessage('', event, envelope)];
    const partial = { index: 0, content: '', stop: false };
    if (event.kind === 'progress') return [{ ...partial, prompt_progress: promptProgressOf(event) }];
    return event.kind === 'content' ? [{ ...partial, content: event.text }] : [];
  };
  for await (const { events } of turn.events) yield events.flatMap(messagesOf).map(frameOf).join('');
}

export function streamedInfill(turn: Turn, envelope: InfillEnvelope): EventStream {
  return { frames: frames(turn, envelope), heartbeat: KEEP_ALIVE, failure: (error) => frameOf(errorBody(error)) };
}
