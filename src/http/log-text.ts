/** The log's entries as a person reads them on a terminal. */
import { levels } from 'pino';
import type { Timings } from '../turn/stats.js';

interface Entry extends Record<string, unknown> {
  level: number;
  time: number;
  msg: string;
  err?: { stack?: string };
}

interface TurnEntry extends Timings {
  id: string;
  choice: number;
  model?: string;
  session_id?: string;
  finish_reason: string;
  prompt_tokens: number;
  completion_tokens: number;
}

interface ProgressEntry {
  id: string;
  total: number;
  cached: number;
  processed: number;
  ms: number;
}

interface RefusalEntry {
  method?: string;
  route?: string;
  path?: string;
  status: number;
  code: string;
  cause?: string;
  repeats?: number;
}

const count = (number: number): string => Math.round(number).toLocaleString('en-US');
const duration = (ms: number): string => (ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`);
const speed = (perSecond: number): string => `${perSecond < 100 ? perSecond.toFixed(1) : count(perSecond)} tok/s`;
const joined = (separator: string, ...parts: unknown[]): string => parts.filter(Boolean).join(separator);

function turnText(turn: TurnEntry): string {
  const { mismatch_position: position, mismatch_message: message } = turn;
  const reuse = joined(
    ' ',
    turn.reuse_reason,
    position !== undefined && `at token ${count(position)}`,
    message !== undefined && `in message ${message}`,
  );
  const parts = joined(
    ' | ',
    turn.queue_ms >= 100 && `waited ${duration(turn.queue_ms)}`,
    `prompt ${count(turn.prompt_tokens)}, cached ${count(turn.cached_tokens)} (${reuse})`,
    `read ${count(turn.prefill_tokens)} in ${duration(turn.prefill_ms)}, ${speed(turn.prefill_tokens_per_second)}`,
    joined(
      ', ',
      `wrote ${count(turn.completion_tokens)} in ${duration(turn.decode_ms)}`,
      turn.decode_tokens > 0 && speed(turn.decode_tokens_per_second),
      turn.drafted_tokens > 0 &&
        `${count(turn.accepted_tokens)} of ${count(turn.drafted_tokens)} draft tokens accepted`,
    ),
    turn.finish_reason,
  );
  const session = turn.session_id && `session ${turn.session_id}`;
  return `${joined(' ', turn.id, turn.choice > 0 && `choice ${turn.choice}`, turn.model, session)}: ${parts}`;
}

function progressText({ id, total, cached, processed, ms }: ProgressEntry): string {
  const perSecond = ms > 0 ? (1000 * (processed - cached)) / ms : 0;
  return joined(
    ', ',
    `${id}: reading the prompt`,
    `${count(processed)} of ${count(total)} tokens (${Math.floor((100 * processed) / total)}%)`,
    perSecond > 0 && `${speed(perSecond)}, about ${count((total - processed) / perSecond)} s left`,
  );
}

function refusalText({ method, route, path = route, status, code, cause, repeats }: RefusalEntry): string {
  const times = repeats && `(and ${count(repeats)} more)`;
  return joined(' ', 'refused', method, `${path ?? 'a request'}:`, status, code, times, cause && `- ${cause}`);
}

const SENTENCES: Record<string, (entry: never) => string> = {
  llm_turn_stats: turnText,
  prefill_progress: progressText,
  request_refused: refusalText,
};

/** The first line is the entry. Any others are an error's stack, indented so that none can pass for an entry. */
export function textLines({ level, time, msg, err, ...fields }: Entry): string[] {
  const pairs = Object.entries(fields).map(([name, value]) => `${name}=${JSON.stringify(value)}`);
  const text = SENTENCES[msg]?.(fields as never) ?? joined(' ', msg.replaceAll('_', ' '), ...pairs);
  const clock = new Date(time).toTimeString().slice(0, 8);
  const stack = err === undefined ? [] : (err?.stack ?? JSON.stringify(err)).split('\n');
  return [`${clock} ${levels.labels[level]?.toUpperCase().padEnd(5)} ${text}`, ...stack.map((line) => `    ${line}`)];
}
