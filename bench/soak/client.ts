/** Sends one request of any API, and reduces its reply to the text that must be the same on every run. */
import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import type { ReadableStream } from 'node:stream/web';

// biome-ignore lint/suspicious/noExplicitAny: replies of five APIs, whose shapes their own tests check
export type Json = any;

/** The server said, in good form, that its worker is gone. `text` had arrived by then. */
export class Unavailable extends Error {
  constructor(readonly text: string) {
    super('the worker is unavailable');
  }
}

export interface Reply {
  text: string;
  /** The whole reply, or a stream's last event. */
  last: Json;
}

const TEXT_FIELDS = new Set(['text', 'content', 'reasoning_content', 'thinking', 'arguments', 'partial_json', 'delta']);
const UNAVAILABLE = /worker/i;

function textIn(value: Json, field = ''): string {
  if (typeof value === 'string') return TEXT_FIELDS.has(field) ? value : '';
  if (field === 'input' || field === 'embedding' || field === 'input_tokens') return JSON.stringify(value);
  if (typeof value !== 'object' || value === null || field === 'usage') return '';
  return Object.entries(value).reduce((text, [name, member]) => text + textIn(member, name), '');
}

function endsStream(event: Json): boolean {
  return ['message_stop', 'response.completed', 'response.incomplete'].includes(event.type) || event === '[DONE]';
}

async function readStream(body: ReadableStream): Promise<Reply> {
  const reply: Reply = { text: '', last: '' };
  for await (const line of createInterface({ input: Readable.fromWeb(body) })) {
    if (!line.startsWith('data: ')) continue;
    const event = line === 'data: [DONE]' ? '[DONE]' : JSON.parse(line.slice('data: '.length));
    const error = event.error ?? event.response?.error ?? (event.type === 'error' ? event : undefined);
    if (error) throw UNAVAILABLE.test(error.message) ? new Unavailable(reply.text) : new Error(line);
    reply.text += textIn(event.choices ?? { delta: event.delta });
    reply.last = event;
  }
  if (!endsStream(reply.last)) throw new Error(`a stream ended with ${JSON.stringify(reply.last)}`);
  return reply;
}

export async function send(url: string, body: Json, signal: AbortSignal, method = 'POST'): Promise<Reply> {
  const headers = { 'content-type': 'application/json' };
  const response = await fetch(url, { method, headers, body: body && JSON.stringify(body), signal });
  if (response.ok && body?.stream) return readStream(response.body as ReadableStream);
  const last: Json = await response.json();
  // Anthropic's API has a status of its own for this.
  if ([503, 529].includes(response.status)) throw new Unavailable('');
  if (!response.ok) throw new Error(`${response.status}: ${JSON.stringify(last)}`);
  return { text: textIn(last.choices ?? last.output ?? last.content ?? last), last };
}
