/** A long conversation, and a client that times the first token of its next turn. */
import type { Timings } from '../src/turn/stats.js';

export interface Reply {
  firstTokenMs: number;
  text: string;
  logprobs: unknown[];
  timings: Timings;
}

/** About 49 tokens of SmolLM2's each. */
export const exchange = (day: number): object[] => [
  { role: 'user', content: `On day ${day} the ferry carried ${100 + ((day * 37) % 900)} crates. Please note that.` },
  { role: 'assistant', content: `Noted: the load of day ${day} is in the ledger, under the ferry.` },
];

export const historyOf = (tokens: number): object[] =>
  Array.from({ length: Math.ceil(tokens / 49) }, (_, day) => exchange(day)).flat();

export async function chat(url: string, messages: object[], settings: object): Promise<Reply> {
  const body = JSON.stringify({ messages, ...settings, stream: true, stream_options: { include_usage: true } });
  // A server may close an idle connection just as the next request begins, so none is kept.
  const headers = { 'content-type': 'application/json', connection: 'close' };
  const start = performance.now();
  const response = await fetch(`${url}/v1/chat/completions`, { method: 'POST', headers, body });
  if (!response.ok || !response.body) throw new Error(await response.text());
  let [received, firstTokenMs] = ['', 0];
  for await (const part of response.body.pipeThrough(new TextDecoderStream())) {
    received += part;
    if (firstTokenMs === 0 && /"content":"[^"]/.test(received)) firstTokenMs = performance.now() - start;
  }
  const chunks = [...received.matchAll(/^data: (\{.*)$/gm)].map(([, data = '']) => JSON.parse(data));
  return {
    firstTokenMs,
    text: chunks.map((chunk) => chunk.choices[0]?.delta.content ?? '').join(''),
    logprobs: chunks.flatMap((chunk) => chunk.choices[0]?.logprobs?.content ?? []),
    timings: chunks.findLast((chunk) => chunk.timings).timings,
  };
}
