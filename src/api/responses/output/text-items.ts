/** Writes the items that are text: messages and reasoning. */
import type { Token } from '../../../../proto/generated/worker.js';
import { scoresOf } from '../../openai/response.js';
import type { Part } from '../items/schema.js';
import type { ResponseWriter } from './writer.js';

export type WirePhase = 'commentary' | 'final_answer';

export interface Closing {
  isCut: boolean;
  /** The pass calls a tool. */
  withCall: boolean;
}

export interface OpenItem {
  append(text: string, scored: Token[]): void;
  close(closing: Closing): void | Promise<void>;
}

export const statusOf = ({ isCut }: Closing): string => (isCut ? 'incomplete' : 'completed');

export function openMessage(writer: ResponseWriter, phase: WirePhase | undefined): OpenItem {
  const { item } = writer.add('message', { status: 'in_progress', role: 'assistant', phase, content: [] });
  const part: Part = { type: 'output_text', text: '', annotations: [], logprobs: [] };
  item.content = [part];
  writer.event('content_part.added', { content_index: 0, part });
  return {
    append(delta, scored) {
      const logprobs = scoresOf(scored);
      part.text += delta;
      for (const score of logprobs) part.logprobs.push(score);
      writer.event('output_text.delta', { content_index: 0, delta, logprobs });
    },
    close(closing) {
      writer.event('output_text.done', { content_index: 0, text: part.text, logprobs: part.logprobs });
      writer.event('content_part.done', { content_index: 0, part });
      item.status = statusOf(closing);
      item.phase ??= closing.withCall ? 'commentary' : 'final_answer';
      writer.done();
    },
  };
}

/** Thinking streams as a summary, because that is the one family of events that every client accepts. */
export function openReasoning(writer: ResponseWriter, seal: (text: string) => string | undefined): OpenItem {
  const { item } = writer.add('reasoning', { status: 'in_progress', summary: [], content: [] });
  const part = { type: 'summary_text', text: '' };
  item.summary = [part];
  writer.event('reasoning_summary_part.added', { summary_index: 0, part });
  return {
    append(delta) {
      part.text += delta;
      writer.event('reasoning_summary_text.delta', { summary_index: 0, delta });
    },
    close(closing) {
      writer.event('reasoning_summary_text.done', { summary_index: 0, text: part.text });
      writer.event('reasoning_summary_part.done', { summary_index: 0, part });
      item.status = statusOf(closing);
      item.content = [{ type: 'reasoning_text', text: part.text }];
      item.encrypted_content = seal(part.text);
      writer.done();
    },
  };
}
