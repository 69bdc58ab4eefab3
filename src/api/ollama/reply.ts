/** Writes a turn as Ollama's lines, or as one object that is their sum. */
import type { Token } from '../../../proto/generated/worker.js';
import type { AssistantMessage } from '../../turn/conversation.js';
import type { ReplyEvent } from '../../turn/events.js';
import { type Json, jsonObject, tryReadJson, writeJson } from '../../turn/json.js';
import type { Turn } from '../../turn/run-turn.js';
import { scoresOf } from '../openai/response.js';
import type { Reply } from '../route.js';
import { lineStream } from './lines.js';

type Finish = ReplyEvent & { kind: 'finish' };

interface Head {
  route: 'chat' | 'generate';
  /** As the request spelled it. */
  model: string;
}

export interface Envelope extends Head {
  /** By `performance.now()`. */
  arrivedAt: number;
  loadMs: number;
}

/** What one line says. */
class Delta {
  content = '';
  thinking = '';
  calls: Json[] = [];
  readonly scored: Token[] = [];

  add(event: ReplyEvent): void {
    if (event.kind === 'content') this.content += event.text;
    if (event.kind === 'reasoning') this.thinking += event.text;
    if (event.kind === 'logprobs') this.scored.push(...event.tokens);
    if (event.kind === 'finish') this.calls = callsOf(event.reply, event.reason === 'length');
  }

  get isEmpty(): boolean {
    return this.content === '' && this.thinking === '' && this.calls.length === 0 && this.scored.length === 0;
  }
}

/** Arguments are an object here, so a call that the token limit cut cannot be sent. */
function callsOf({ calls }: AssistantMessage, wasCut: boolean): Json[] {
  return calls.flatMap(({ id, name, arguments: text }, index) => {
    const value = tryReadJson(wasCut ? text : text.trim() || '{}');
    if (wasCut && !(value instanceof Map)) return [];
    const values = value instanceof Map ? value : jsonObject({ raw_arguments: text });
    return jsonObject({ id, function: jsonObject({ index: { spelling: String(index) }, name, arguments: values }) });
  });
}

/** The message is written apart, so that the numbers in a call keep their digits. */
function objectText({ route, model }: Head, delta: Delta, end: object = { done: false }): string {
  const { content, calls, scored } = delta;
  const thinking = delta.thinking || undefined;
  const head = { model, created_at: new Date().toISOString() };
  const tail = { logprobs: scored.length > 0 ? scoresOf(scored) : undefined, ...end };
  if (route === 'generate') return JSON.stringify({ ...head, response: content, thinking, ...tail });
  const message = jsonObject({
    role: 'assistant',
    content,
    thinking,
    tool_calls: calls.length > 0 ? calls : undefined,
  });
  return `${JSON.stringify(head).slice(0, -1)},"message":${writeJson(message)},${JSON.stringify(tail).slice(1)}`;
}

const nanoseconds = (ms: number): number => Math.round(ms * 1e6);

function endOf({ arrivedAt, loadMs }: Envelope, { reason, stats }: Finish): object {
  return {
    done: true,
    done_reason: reason === 'length' ? 'length' : 'stop',
    total_duration: nanoseconds(performance.now() - arrivedAt),
    load_duration: nanoseconds(loadMs),
    prompt_eval_count: stats.promptTokens,
    prompt_eval_duration: nanoseconds(stats.timings.prefill_ms),
    eval_count: stats.completionTokens,
    eval_duration: nanoseconds(stats.timings.decode_ms),
    timings: stats.timings,
    unenforced: stats.unenforced,
  };
}

type OnFinish = (finish: Finish) => void;

async function* lines(turn: Turn, envelope: Envelope, onFinish?: OnFinish): AsyncIterable<string> {
  for await (const { events } of turn.events) {
    const delta = new Delta();
    for (const event of events) delta.add(event);
    const text = delta.isEmpty ? '' : `${objectText(envelope, delta)}\n`;
    const last = events.at(-1);
    if (last?.kind === 'finish') onFinish?.(last);
    yield last?.kind === 'finish' ? `${text}${objectText(envelope, new Delta(), endOf(envelope, last))}\n` : text;
  }
}

/** `onFinish` runs before the client can know that the reply has ended. */
export async function replyOf(turn: Turn, envelope: Envelope, streams: boolean, onFinish?: OnFinish): Promise<Reply> {
  if (streams) {
    return { stream: lineStream(lines(turn, envelope, onFinish), () => `${objectText(envelope, new Delta())}\n`) };
  }
  const sum = new Delta();
  let last: ReplyEvent | undefined;
  for await (const { events } of turn.events) {
    for (const event of events) sum.add(event);
    last = events.at(-1);
  }
  onFinish?.(last as Finish);
  return { jsonText: objectText(envelope, sum, endOf(envelope, last as Finish)) };
}

/** The answer to a request without a prompt. It is a whole line, so a client that expects a stream reads it too. */
export function loadReply(envelope: Head, reason: 'load' | 'unload'): Reply {
  return { jsonText: `${objectText(envelope, new Delta(), { done: true, done_reason: reason })}\n` };
}
