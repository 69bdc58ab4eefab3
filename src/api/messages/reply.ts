import { createHash } from 'node:crypto';
import type { ReplyEvent } from '../../turn/events.js';
import { tryReadJson } from '../../turn/json.js';
import type { Turn } from '../../turn/run-turn.js';
import type { TokenCounts } from '../../turn/stats.js';
import type { EventStream } from '../event-stream.js';
import { KEEP_ALIVE } from '../openai/response.js';
import { messagesError } from './errors.js';

export interface Envelope {
  id: string;
  model: string;
  maxTokens: number;
  maxContext: number;
}

type Finish = ReplyEvent & { kind: 'finish' };

/** `text` is what has been written into it. */
type Block = { text: string } & ({ type: 'text' | 'thinking' } | { type: 'tool_use'; id: string; name: string });

const DELTAS = {
  text: (text: string) => ({ type: 'text_delta', text }),
  thinking: (thinking: string) => ({ type: 'thinking_delta', thinking, estimated_tokens: null }),
  tool_use: (json: string) => ({ type: 'input_json_delta', partial_json: json }),
};

/** Clients drop thinking that has no signature. It is never checked. */
const signatureOf = (thinking: string): string => thinking && createHash('sha256').update(thinking).digest('base64');

/** As JSON text, so that a call's input keeps its long integers and its key order. */
function jsonOf(block: Block): string {
  const { type, text } = block;
  if (block.type !== 'tool_use') {
    const members = type === 'text' ? { text, citations: null } : { thinking: text, signature: signatureOf(text) };
    return JSON.stringify({ type, ...members });
  }
  const head = JSON.stringify({ type, id: block.id, name: block.name, caller: { type: 'direct' } }).slice(0, -1);
  return `${head},"input":${tryReadJson(text) instanceof Map ? text : '{}'}}`;
}

/** Anthropic's SDK types, the beta ones included, require these members. This server has nothing to put in them. */
const NO_USAGE = {
  cache_creation: null,
  server_tool_use: null,
  service_tier: null,
  inference_geo: null,
  speed: null,
  iterations: null,
  fallback_credit: null,
};
const NO_STOP = { stop_reason: null, stop_sequence: null, stop_details: null, container: null };

/** Unlike OpenAI's count, `input_tokens` leaves out what was reused. */
function usageOf(stats: TokenCounts): object {
  return {
    input_tokens: stats.promptTokens - stats.cachedTokens,
    cache_read_input_tokens: stats.cachedTokens,
    cache_creation_input_tokens: 0,
    output_tokens: stats.completionTokens,
    output_tokens_details: { thinking_tokens: stats.reasoningTokens },
    ...NO_USAGE,
  };
}

function stopOf({ reason, stopString, stats }: Finish, { maxTokens, maxContext }: Envelope): object {
  const isFull = stats.completionTokens < maxTokens && stats.promptTokens + stats.completionTokens >= maxContext;
  const reasons = {
    stop: 'end_turn',
    tool_calls: 'tool_use',
    length: isFull ? 'model_context_window_exceeded' : 'max_tokens',
  };
  return {
    ...NO_STOP,
    stop_reason: stopString === undefined ? reasons[reason] : 'stop_sequence',
    stop_sequence: stopString ?? null,
  };
}

const headOf = ({ id, model }: Envelope): object => ({
  id,
  type: 'message',
  role: 'assistant',
  model,
  diagnostics: null,
  context_management: null,
});
const frame = (event: { type: string; [member: string]: unknown }): string =>
  `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`;

/** Sorts a reply's events into blocks, and remembers how much of them a stream has been given. */
class Blocks {
  readonly all: Block[] = [];
  finish: Finish | undefined;
  cachedTokens = 0;
  hasBegun = false;
  private started = 0;
  private stopped = 0;
  /** Of each block. */
  private readonly unsent: string[] = [];

  add(events: ReplyEvent[]): void {
    this.hasBegun ||= events.at(-1)?.kind !== 'progress';
    for (const event of events) {
      if (event.kind === 'finish') this.finish = event;
      else if (event.kind === 'progress') this.cachedTokens = event.cached;
      else if (event.kind === 'call') {
        this.all.push({ type: 'tool_use', id: event.id.replace(/^call_/, 'toolu_'), name: event.name, text: '' });
      } else if ('text' in event) {
        const type = event.kind === 'reasoning' ? 'thinking' : 'text';
        if (event.kind !== 'arguments' && this.all.at(-1)?.type !== type) this.all.push({ type, text: '' });
        const index = this.all.length - 1;
        (this.all[index] as Block).text += event.text;
        this.unsent[index] = (this.unsent[index] ?? '') + event.text;
      }
    }
  }

  /** The frames for what was added since the last call. */
  takeFrames(): string {
    let frames = '';
    for (let index = this.stopped; index < this.all.length; index++) {
      const block = this.all[index] as Block;
      const delta = (change: object): string => frame({ type: 'content_block_delta', index, delta: change });
      if (index === this.started) {
        frames += frame({
          type: 'content_block_start',
          index,
          content_block: JSON.parse(jsonOf({ ...block, text: '' })),
        });
        this.started++;
      }
      const unsent = this.unsent[index];
      if (unsent) frames += delta(DELTAS[block.type](unsent));
      this.unsent[index] = '';
      if (index === this.all.length - 1 && !this.finish) break;
      if (block.type === 'thinking') frames += delta({ type: 'signature_delta', signature: signatureOf(block.text) });
      frames += frame({ type: 'content_block_stop', index });
      this.stopped++;
    }
    return frames;
  }
}

/** As JSON text. */
export async function wholeMessage(turn: Turn, envelope: Envelope): Promise<string> {
  const blocks = new Blocks();
  for await (const { events } of turn.events) blocks.add(events);
  const finish = blocks.finish as Finish;
  const rest = {
    ...headOf(envelope),
    ...stopOf(finish, envelope),
    usage: usageOf(finish.stats),
    timings: finish.stats.timings,
    unenforced: finish.stats.unenforced,
  };
  return `${JSON.stringify(rest).slice(0, -1)},"content":[${blocks.all.map(jsonOf).join()}]}`;
}

function startFrame({ promptTokens }: Turn, envelope: Envelope, cachedTokens: number): string {
  const usage = usageOf({ promptTokens, cachedTokens, completionTokens: 0, reasoningTokens: 0 });
  return frame({ type: 'message_start', message: { ...headOf(envelope), content: [], ...NO_STOP, usage } });
}

/** `message_start` waits for the first token, because clients time the prefill by it. */
async function* frames(turn: Turn, envelope: Envelope, blocks: Blocks): AsyncIterable<string> {
  for await (const { events } of turn.events) {
    const hadBegun = blocks.hasBegun;
    blocks.add(events);
    yield (blocks.hasBegun && !hadBegun ? startFrame(turn, envelope, blocks.cachedTokens) : '') + blocks.takeFrames();
  }
  const finish = blocks.finish as Finish;
  const { stats } = finish;
  yield frame({
    type: 'message_delta',
    delta: stopOf(finish, envelope),
    usage: usageOf(stats),
    context_management: null,
    timings: stats.timings,
    unenforced: stats.unenforced,
  }) + frame({ type: 'message_stop' });
}

export function streamedMessage(turn: Turn, envelope: Envelope): EventStream {
  const blocks = new Blocks();
  return {
    frames: frames(turn, envelope, blocks),
    // No event may come before `message_start`.
    heartbeat: () => (blocks.hasBegun ? frame({ type: 'ping' }) : KEEP_ALIVE),
    failure: (error) => frame(messagesError(error).body),
  };
}
