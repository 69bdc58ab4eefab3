/** One streamed completion, timed as its client sees it. */
import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import type { ReadableStream } from 'node:stream/web';
import type { Server } from './servers.js';

export interface Timed {
  text: string;
  tokens: number;
  sentAt: number;
  /** When each chunk arrived. */
  arrivals: number[];
}

export async function complete(
  server: Server,
  request: object,
  signal?: AbortSignal,
  arrivals: number[] = [],
): Promise<Timed> {
  const body = JSON.stringify({ temperature: 0, stream: true, stream_options: { include_usage: true }, ...request });
  const timed: Timed = { text: '', tokens: 0, sentAt: performance.now(), arrivals };
  const headers = { 'content-type': 'application/json', connection: 'close' };
  // A server may close an idle connection just as its next round begins, so none is kept.
  const response = await fetch(`${server.url}/v1/completions`, { method: 'POST', headers, body, signal });
  if (!response.ok || !response.body) throw new Error(`${response.status}: ${await response.text()}`);
  for await (const line of createInterface({ input: Readable.fromWeb(response.body as ReadableStream) })) {
    if (!line.startsWith('data: {')) continue;
    const chunk = JSON.parse(line.slice('data: '.length));
    if (chunk.error) throw new Error(chunk.error.message);
    if (chunk.choices[0]?.text || chunk.choices[0]?.finish_reason) arrivals.push(performance.now());
    timed.text += chunk.choices[0]?.text ?? '';
    timed.tokens = chunk.usage?.completion_tokens ?? timed.tokens;
  }
  return timed;
}

export const firstTokenSeconds = ({ arrivals, sentAt }: Timed): number => ((arrivals[0] as number) - sentAt) / 1000;

/** Tokens a second after the first. */
export const decodeRate = ({ tokens, arrivals }: Timed): number =>
  (1000 * (tokens - 1)) / ((arrivals.at(-1) as number) - (arrivals[0] as number));
