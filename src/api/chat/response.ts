import type { ToolCall } from '../../turn/conversation.js';
import type { ReplyEvent } from '../../turn/events.js';
import { CustomInput } from '../openai/custom-tools.js';
import { scoresOf } from '../openai/response.js';

interface CallDelta {
  index: number;
  id?: string;
  type?: 'function' | 'custom';
  function?: { name?: string; arguments: string };
  custom?: { name?: string; input: string };
}

interface Chunk {
  delta: { role?: 'assistant'; content?: string | null; reasoning_content?: string; tool_calls?: [CallDelta] };
  logprobs: { content: object[]; refusal: null } | null;
  finish_reason: string | null;
}

const chunkOf = (delta: Chunk['delta']): Chunk => ({ delta, logprobs: null, finish_reason: null });

export const OPENING_CHUNK: Chunk = chunkOf({ role: 'assistant', content: '' });
export const BLANK_CHUNK: Chunk = chunkOf({ role: 'assistant', content: null });

/** Writes one choice as a stream. Neighbouring events of one kind share a chunk. */
export class ChunkWriter {
  private readonly chunks: Chunk[] = [];
  /** The call of a custom tool that the model is writing. */
  private custom: { index: number; input: CustomInput } | undefined;

  constructor(private readonly customTools: Set<string>) {}

  write(events: ReplyEvent[]): Chunk[] {
    for (const event of events) this.add(event);
    return this.chunks.splice(0);
  }

  private open(delta: Chunk['delta']): Chunk {
    return this.chunks[this.chunks.push(chunkOf(delta)) - 1] as Chunk;
  }

  private add(event: ReplyEvent): void {
    if (event.kind === 'call' || event.kind === 'finish') this.endCustomCall();
    const last = this.chunks.at(-1);
    switch (event.kind) {
      case 'content':
        if (last?.delta.content === undefined) this.open({ content: event.text });
        else last.delta.content += event.text;
        break;
      case 'reasoning':
        if (last?.delta.reasoning_content === undefined) this.open({ reasoning_content: event.text });
        else last.delta.reasoning_content += event.text;
        break;
      case 'call':
        if (this.customTools.has(event.name)) this.custom = { index: event.index, input: new CustomInput() };
        this.open({ tool_calls: [callOf({ ...event, arguments: '' }, event.index, this.customTools)] });
        break;
      case 'arguments':
        this.addToCall(event.index, this.custom ? this.custom.input.push(event.text) : event.text);
        break;
      case 'logprobs': {
        const chunk = last ?? this.open({});
        chunk.logprobs = { content: [...(chunk.logprobs?.content ?? []), ...scoresOf(event.tokens)], refusal: null };
        break;
      }
      case 'finish':
        this.open({}).finish_reason = event.reason;
    }
  }

  private addToCall(index: number, text: string): void {
    if (text === '') return;
    const last = this.chunks.at(-1)?.delta.tool_calls?.[0];
    if (last?.function && !last.id) last.function.arguments += text;
    else if (last?.custom && !last.id) last.custom.input += text;
    else if (this.custom) this.open({ tool_calls: [{ index, custom: { input: text } }] });
    else this.open({ tool_calls: [{ index, function: { arguments: text } }] });
  }

  private endCustomCall(): void {
    if (this.custom) this.addToCall(this.custom.index, this.custom.input.end());
    this.custom = undefined;
  }
}

function callOf({ id, name, arguments: text }: ToolCall, index: number, customTools: Set<string>): CallDelta {
  if (!customTools.has(name)) return { index, id, type: 'function', function: { name, arguments: text } };
  const input = new CustomInput();
  return { index, id, type: 'custom', custom: { name, input: input.push(text) + input.end() } };
}

export function wholeChoice(events: ReplyEvent[], withLogprobs: boolean, customTools: Set<string>): object {
  const { reply, reason } = events.at(-1) as ReplyEvent & { kind: 'finish' };
  const calls = reply.calls.map((call, index) => callOf(call, index, customTools));
  const scores = events.flatMap((event) => (event.kind === 'logprobs' ? scoresOf(event.tokens) : []));
  return {
    message: {
      role: 'assistant',
      content: reply.content || null,
      refusal: null,
      reasoning_content: reply.reasoning || undefined,
      tool_calls: calls.length > 0 ? calls : undefined,
    },
    logprobs: withLogprobs ? { content: scores, refusal: null } : null,
    finish_reason: reason,
  };
}
