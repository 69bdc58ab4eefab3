import type { ChildProcess } from 'node:child_process';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { SSEClientTransport } from '@modelcontextprotocol/sdk/client/sse.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { StreamableHTTPClientTransport, StreamableHTTPError } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import type { ReadBuffer } from '@modelcontextprotocol/sdk/shared/stdio.js';
import type { FetchLike, Transport } from '@modelcontextprotocol/sdk/shared/transport.js';
import type { JSONRPCMessage } from '@modelcontextprotocol/sdk/types.js';
import { tether } from '../supervisor/tether.js';
import type { ServerSettings } from './config.js';
import { LineMarker, withExactNumbers, withMarkedIntegers } from './exact-numbers.js';

export interface TransportOptions {
  /** Of one message from the server. */
  messageBytes: number;
  /** A line from the standard error of a stdio server. */
  onOutput(line: string): void;
  /** The transport itself would wait for ever. */
  onOverflow(error: Error): void;
}

/** From SIGTERM to SIGKILL, as in the SDK's own `close`. */
const ORPHAN_GRACE_MS = 2000;

/** For a POST the SDK follows only the redirects on the right, so it gets these in place of their older forms. */
const METHOD_KEEPING_REDIRECTS: Record<number, number> = { 301: 308, 302: 307 };

class ChildTransport extends StdioClientTransport {
  /** The SDK shows only the pid, which may be another process's by the time it reports the close. */
  private get child(): ChildProcess | undefined {
    return Reflect.get(this, '_process') as ChildProcess | undefined;
  }

  /** The SDK has no hook between the bytes that it reads and its `JSON.parse`. */
  markIntegers(marker: LineMarker): void {
    const buffer = Reflect.get(this, '_readBuffer') as ReadBuffer;
    const append = buffer.append.bind(buffer);
    buffer.append = (chunk) => append(marker.push(chunk));
  }

  override async start(): Promise<void> {
    await super.start();
    // Not every stdio server exits when its input ends.
    if (this.child) tether(this.child, ORPHAN_GRACE_MS);
  }

  override async send(message: JSONRPCMessage): Promise<void> {
    const input = this.child?.stdin;
    if (!input) throw new Error('the connection was closed');
    await new Promise((resolve) => input.write(`${withExactNumbers(JSON.stringify(message))}\n`, resolve));
  }
}

function bounded(
  isEventStream: boolean,
  { messageBytes, onOverflow }: TransportOptions,
): TransformStream<Uint8Array, Uint8Array> {
  let bytes = 0;
  return new TransformStream({
    transform(chunk, out) {
      const view = Buffer.from(chunk.buffer, chunk.byteOffset, chunk.length);
      const endsEvent = isEventStream && (view.includes('\n\n') || view.includes('\n\r\n'));
      bytes = endsEvent ? 0 : bytes + chunk.length;
      if (bytes <= messageBytes) return out.enqueue(chunk);
      const error = new Error(`it sent a message over the limit of ${messageBytes} bytes (--max-body-bytes)`);
      onOverflow(error);
      throw error;
    },
  });
}

/** A plain body is one message, however many lines it has. */
function markingIntegers(
  isEventStream: boolean,
  { messageBytes }: TransportOptions,
): TransformStream<Uint8Array, Uint8Array> {
  const marker = new LineMarker(messageBytes);
  if (isEventStream) return new TransformStream({ transform: (chunk, out) => out.enqueue(marker.push(chunk)) });
  const chunks: Uint8Array[] = [];
  return new TransformStream({
    transform: (chunk) => void chunks.push(chunk),
    flush: (out) => out.enqueue(Buffer.from(withMarkedIntegers(Buffer.concat(chunks).toString()))),
  });
}

/** Whatever the server answers, the client talks to the one origin that the configuration allows. */
function confinedFetch(origin: string, options: TransportOptions): FetchLike {
  return async (url, init) => {
    if (new URL(url).origin !== origin) throw new Error('it pointed to another origin');
    const body = typeof init?.body === 'string' ? withExactNumbers(init.body) : init?.body;
    // The SDK follows a redirect within the origin by calling this function again.
    const response = await fetch(url, { ...init, body, redirect: 'manual' });
    const { statusText, headers } = response;
    const status = METHOD_KEEPING_REDIRECTS[response.status] ?? response.status;
    const isEventStream = headers.get('content-type')?.startsWith('text/event-stream') ?? false;
    return response.body
      ? new Response(
          response.body
            .pipeThrough(bounded(isEventStream, options))
            .pipeThrough(markingIntegers(isEventStream, options)),
          { status, statusText, headers },
        )
      : response;
  };
}

export function transportOf(settings: ServerSettings, options: TransportOptions): Transport {
  if (settings.protocol === 'stdio') {
    const { command, args, envs: env } = settings;
    const transport = new ChildTransport({
      command,
      args,
      env,
      stderr: 'pipe',
      maxBufferSize: options.messageBytes,
    });
    transport.markIntegers(new LineMarker(options.messageBytes));
    createInterface({ input: transport.stderr as Readable }).on('line', options.onOutput);
    return transport;
  }
  const url = new URL(settings.url);
  const headers = new Headers(settings.headers);
  if (settings.token) headers.set('authorization', `Bearer ${settings.token.replace(/^Bearer +/i, '')}`);
  const http = { fetch: confinedFetch(url.origin, options), requestInit: { headers } };
  return settings.protocol === 'sse' ? new SSEClientTransport(url, http) : new StreamableHTTPClientTransport(url, http);
}

/** What a server that speaks only the older SSE protocol answers to a POST. */
export const asksForSse = (error: unknown): boolean =>
  error instanceof StreamableHTTPError && [400, 404, 405].includes(error.code ?? 0);

/** Lets an HTTP server free the session now. */
export async function endSession(transport: Transport | undefined): Promise<void> {
  if (transport instanceof StreamableHTTPClientTransport) await transport.terminateSession();
}
