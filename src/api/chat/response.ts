import type { ReplyEvent } from '../../turn/events.js';
import { scoresOf } from '../openai/response.js';

interface CallDelta {
  index: number;
  id?: string;
  type?: 'function';
  function: { name?: string; arguments: string };
}

interface Chunk {
  delta: { role?: 'assistant'; content?: string; reasoning_content?: string; tool_calls?: [CallDelta] };
  logprobs: { content: object[]; refusal: null } | null;
  finish_reason: string | null;
}

const chunkOf = (delta: Chunk['delta']): Chunk => ({ delta, logprobs: null, finish_reason: null });

export const OPENING_CHUNK: Chunk = chunkOf({ role: 'assistant' });

/** Neighbouring events of one kind share a chunk. */
export function chunksOf(events: ReplyEvent[]): Chunk[] {
  const chunks: Chunk[] = [];
  const open = (delta: Chunk['delta']): Chunk => chunks[chunks.push(chunkOf(delta)) - 1] as Chunk;
  for (const event of events) {
    const last = chunks.at(-1);
    const lastCall = last?.delta.tool_calls?.[0];
    switch (event.kind) {
      case 'content':
        if (last?.delta.content === undefined) open({ content: event.text });
        else last.delta.content += event.text;
        break;
      case 'reasoning':
        if (last?.delta.reasoning_content === undefined) open({ reasoning_content: event.text });
        else last.delta.reasoning_content += event.text;
        break;
      case 'call': {
        const { index, id, name } = event;
        open({ tool_calls: [{ index, id, type: 'function', function: { name, arguments: '' } }] });
        break;
      }
      case 'arguments':
        if (lastCall && !lastCall.id) lastCall.function.arguments += event.text;
        else open({ tool_calls: [{ index: event.index, function: { arguments: event.text } }] });
        break;
      case 'logprobs': {
        const chunk = last ?? open({});
        chunk.logprobs = { content: [...(chunk.logprobs?.content ?? []), ...scoresOf(event.tokens)], refusal: null };
        break;
      }
      case 'finish':
        open({}).finish_reason = event.reason;
    }
  }
  return chunks;
}

export function wholeChoice(events: ReplyEvent[], withLogprobs: boolean): object {
  const { reply, reason } = events.at(-1) as ReplyEvent & { kind: 'finish' };
  const calls = reply.calls.map((call, index) => ({
    index,
    id: call.id,
    type: 'function',
    function: { name: call.name, arguments: call.arguments },
  }));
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
