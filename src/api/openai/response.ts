import type { Candidate, Token } from '../../../proto/generated/worker.js';
import type { RequestError } from '../../turn/errors.js';
import type { PrefillProgress, ReplyEvent } from '../../turn/events.js';
import type { Turn } from '../../turn/run-turn.js';
import type { TokenCounts, TurnStats } from '../../turn/stats.js';
import type { EventStream } from '../event-stream.js';

export const KEEP_ALIVE = ': keep-alive\n\n';
const DONE = 'data: [DONE]\n\n';
const ERROR_TYPES: Record<number, string> = { 429: 'rate_limit_error', 500: 'server_error', 503: 'server_error' };

export const errorType = ({ status }: RequestError): string => ERROR_TYPES[status] ?? 'invalid_request_error';

export function errorBody(error: RequestError): object {
  return { error: { message: error.message, type: errorType(error), param: error.param, code: error.code } };
}

/** JSON has no infinity. OpenAI gives this value for an impossible token. */
export const finiteLogprob = (logprob: number): number => Math.max(logprob, -9999);

function candidateOf({ bytes, logprob }: Candidate): object {
  return { token: bytes.toString(), logprob: finiteLogprob(logprob), bytes: [...bytes] };
}

export function scoresOf(tokens: Token[]): object[] {
  return tokens.flatMap(({ chosen, alternatives }) =>
    chosen ? [{ ...candidateOf(chosen), top_logprobs: alternatives.map(candidateOf) }] : [],
  );
}

export interface Envelope {
  id: string;
  object: string;
  model: string;
  /** Choices for each prompt. */
  n: number;
}

const headOf = ({ id, object, model }: Envelope): object => ({
  id,
  object,
  created: Math.floor(Date.now() / 1000),
  model,
});

/** A prompt counts once, however many replies it gets. */
function usageOf(stats: TurnStats[], n: number): object {
  const sum = (list: TurnStats[], count: keyof TokenCounts): number =>
    list.reduce((total, each) => total + each[count], 0);
  const firsts = stats.filter((_, choice) => choice % n === 0);
  const [prompt, completion] = [sum(firsts, 'promptTokens'), sum(stats, 'completionTokens')];
  return {
    prompt_tokens: prompt,
    completion_tokens: completion,
    total_tokens: prompt + completion,
    prompt_tokens_details: { cached_tokens: sum(firsts, 'cachedTokens') },
    completion_tokens_details: { reasoning_tokens: sum(stats, 'reasoningTokens') },
  };
}

const notesOf = (stats: TurnStats | undefined): object => ({ timings: stats?.timings, unenforced: stats?.unenforced });

/** The whole reply is the stream, collected. `choiceOf` gets all events of one choice. */
export async function wholeReply(
  turn: Turn,
  envelope: Envelope,
  choiceOf: (events: ReplyEvent[]) => object,
): Promise<object> {
  const collected = Array.from({ length: turn.choices }, (): ReplyEvent[] => []);
  const stats: TurnStats[] = [];
  for await (const { choice, events } of turn.events) {
    for (const event of events) {
      collected[choice]?.push(event);
      if (event.kind === 'finish') stats[choice] = event.stats;
    }
  }
  const choices = collected.map((events, index) => ({ index, ...choiceOf(events) }));
  return { ...headOf(envelope), choices, usage: usageOf(stats, envelope.n), ...notesOf(stats[0]) };
}

export interface ChunkFormat {
  /** The chunk with which every choice starts. It waits for the first token, because clients time the prefill by it. */
  opening?: object;
  /** The chunk that carries a report of the prefill's progress. */
  blank: object;
  /** The members of `choices[0]`, for each chunk that these events make. A `finish` makes the last one. */
  chunksOf(events: ReplyEvent[], choice: number): object[];
  includeUsage: boolean;
}

/** In the shape of llama.cpp's server. */
export function promptProgressOf({ total, cached, processed, ms }: PrefillProgress): object {
  return { total, cache: cached, processed, time_ms: Math.round(ms) };
}

async function* frames(turn: Turn, envelope: Envelope, format: ChunkFormat): AsyncIterable<string> {
  // Most of a chunk never changes, so it is serialised once.
  const head = `data: ${JSON.stringify(headOf(envelope)).slice(0, -1)},"choices":[`;
  const noUsage = format.includeUsage ? ',"usage":null' : '';
  const frame = (index: number, chunk: object, more = ''): string =>
    `${head}{"index":${index},${JSON.stringify(chunk).slice(1)}]${noUsage}${more}}\n\n`;
  const notes = (stats: TurnStats | undefined): string => `,${JSON.stringify(notesOf(stats)).slice(1, -1)}`;

  const opened = new Set<number>();
  const stats: TurnStats[] = [];
  for await (const { choice, events: all } of turn.events) {
    let text = '';
    for (const event of all) {
      if (event.kind !== 'progress') continue;
      text += frame(choice, format.blank, `,"prompt_progress":${JSON.stringify(promptProgressOf(event))}`);
    }
    const events = all.filter((event) => event.kind !== 'progress');
    const last = events.at(-1);
    const chunks = last ? format.chunksOf(events, choice) : [];
    const opening = all.length === 0 ? (format.opening ?? format.blank) : last && format.opening;
    if (opening && !opened.has(choice)) {
      opened.add(choice);
      text += frame(choice, opening);
    }
    for (const chunk of chunks) {
      const isFinish = last?.kind === 'finish' && chunk === chunks.at(-1);
      text += frame(choice, chunk, isFinish ? notes(last.stats) : '');
    }
    if (last?.kind === 'finish') stats[choice] = last.stats;
    yield text;
  }
  const usage = `${head}],"usage":${JSON.stringify(usageOf(stats, envelope.n))}${notes(stats[0])}}\n\n`;
  yield format.includeUsage ? usage + DONE : DONE;
}

export function streamedReply(turn: Turn, envelope: Envelope, format: ChunkFormat): EventStream {
  return {
    frames: frames(turn, envelope, format),
    heartbeat: KEEP_ALIVE,
    failure: (error) => `data: ${JSON.stringify(errorBody(error))}\n\n${DONE}`,
  };
}
