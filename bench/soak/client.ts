/** Sends one request of any API, and reduces its reply to the text that must be the same on every run. */
import { on, once } from 'node:events';
import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import type { ReadableStream } from 'node:stream/web';
import { WebSocket } from 'ws';

// biome-ignore lint/suspicious/noExplicitAny: replies of many APIs, whose shapes their own tests check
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

export interface Manner {
  method?: string;
  headers?: Record<string, string>;
  /** The request must be refused with this status. */
  refusal?: number;
  /** The body is the one message on a new WebSocket. */
  overSocket?: boolean;
}

const TEXT_FIELDS = new Set([
  'text',
  'response',
  'prompt',
  'content',
  'reasoning_content',
  'thinking',
  'arguments',
  'partial_json',
  'delta',
]);
const UNAVAILABLE = /worker/i;

function textIn(value: Json, field = ''): string {
  if (typeof value === 'string') return TEXT_FIELDS.has(field) ? value : '';
  if (field === 'input' || field === 'embedding' || field === 'input_tokens' || field === 'tokens')
    return JSON.stringify(value);
  if (typeof value !== 'object' || value === null || field === 'usage') return '';
  return Object.entries(value).reduce((text, [name, member]) => text + textIn(member, name), '');
}

function endsStream(event: Json): boolean {
  return (
    event.done === true ||
    ['message_stop', 'response.completed', 'response.incomplete'].includes(event.type) ||
    event === '[DONE]'
  );
}

async function* socketLines(url: string, body: Json, signal: AbortSignal): AsyncIterable<string> {
  const socket = new WebSocket(url.replace('http', 'ws')).on('error', () => {});
  const closed = new AbortController();
  socket.once('close', () => closed.abort());
  try {
    await once(socket, 'open', { signal });
    socket.send(JSON.stringify(body));
    for await (const [message] of on(socket, 'message', { signal: AbortSignal.any([signal, closed.signal]) })) {
      yield String(message);
      if (endsStream(JSON.parse(message))) return;
    }
  } finally {
    socket.terminate();
  }
}

async function readStream(lines: AsyncIterable<string>): Promise<Reply> {
  const reply: Reply = { text: '', last: '' };
  for await (const line of lines) {
    // Ollama's API streams lines of JSON.
    const data = /^(?:data: |(?=\{))(.*)/s.exec(line)?.[1];
    if (data === undefined) continue;
    const event = data === '[DONE]' ? data : JSON.parse(data);
    const error = event.error ?? event.response?.error ?? (event.type === 'error' ? event : undefined);
    if (error) throw UNAVAILABLE.test(error.message ?? error) ? new Unavailable(reply.text) : new Error(line);
    reply.text += textIn(event.choices ?? ('done' in Object(event) ? event : { delta: event.delta }));
    reply.last = event;
  }
  if (!endsStream(reply.last)) throw new Error(`a stream ended with ${JSON.stringify(reply.last)}`);
  return reply;
}

export async function send(url: string, body: Json, signal: AbortSignal, manner: Manner = {}): Promise<Reply> {
  if (manner.overSocket) return readStream(socketLines(url, body, signal));
  const { method = 'POST', refusal } = manner;
  const headers = { 'content-type': 'application/json', ...manner.headers };
  const response = await fetch(url, { method, headers, body: body && JSON.stringify(body), signal });
  if (response.ok && body?.stream) {
    return readStream(createInterface({ input: Readable.fromWeb(response.body as ReadableStream) }));
  }
  const isJson = response.headers.get('content-type')?.includes('json');
  const last: Json = await (isJson ? response.json() : response.text());
  // Anthropic's API has a status of its own for this.
  if ([503, 529].includes(response.status)) throw new Unavailable('');
  if (response.status !== (refusal ?? 200)) throw new Error(`${response.status}: ${JSON.stringify(last)}`);
  // What is read with GET, such as the metrics, depends on the other clients.
  if (refusal || method === 'GET') return { text: '', last };
  return { text: textIn(last.choices ?? last.output ?? last.content ?? last), last };
}
