import { isUtf8 } from 'node:buffer';
import type { Token } from '../../../proto/generated/worker.js';
import type { ReplyEvent } from '../../turn/events.js';
import { finiteLogprob } from '../openai/response.js';

/** Writes one choice, whole or a chunk at a time. */
export class ChoiceWriter {
  /** In characters, as Python counts them. */
  private offset = 0;

  constructor(private readonly withLogprobs: boolean) {}

  write(events: ReplyEvent[]): object {
    let text = '';
    const scored: Token[][] = [];
    for (const event of events) {
      if (event.kind === 'content') text += event.text;
      if (event.kind === 'echo') text += event.tokens.map((token) => token.text).join('');
      if (event.kind === 'echo' || event.kind === 'logprobs') scored.push(event.tokens);
    }
    const last = events.at(-1);
    const logprobs = this.withLogprobs ? this.scoresOf(scored.flat()) : null;
    return { text, logprobs, finish_reason: last?.kind === 'finish' ? last.reason : null };
  }

  /** A prompt's first token has no score. */
  private scoresOf(tokens: Token[]): object {
    const alternativesOf = ({ chosen, alternatives }: Token): object | null => {
      if (!chosen) return null;
      const scores = [...alternatives, chosen].map(({ bytes, logprob }) => [tokenName(bytes), finiteLogprob(logprob)]);
      return Object.fromEntries(scores);
    };
    return {
      tokens: tokens.map(({ chosen, text }) => (chosen ? tokenName(chosen.bytes) : text)),
      token_logprobs: tokens.map(({ chosen }) => (chosen ? finiteLogprob(chosen.logprob) : null)),
      top_logprobs: tokens.map(alternativesOf),
      text_offset: tokens.map(({ text }) => {
        const start = this.offset;
        this.offset += [...text].length;
        return start;
      }),
    };
  }
}

/** Names are keys, so parts of characters must differ from each other. OpenAI writes them in this way. */
function tokenName(bytes: Buffer): string {
  return isUtf8(bytes) ? bytes.toString() : `bytes:${bytes.toString('hex').replace(/../g, '\\x$&')}`;
}
