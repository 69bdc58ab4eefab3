import type { ChildProcess } from 'node:child_process';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { SSEClientTransport } from '@modelcontextprotocol/sdk/client/sse.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { StreamableHTTPClientTransport, StreamableHTTPError } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import type { FetchLike, Transport } from '@modelcontextprotocol/sdk/shared/transport.js';
import { tether } from '../supervisor/tether.js';
import type { ServerSettings } from './config.js';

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

/** Not every stdio server exits when its input ends. */
class TetheredTransport extends StdioClientTransport {
  override async start(): Promise<void> {
    await super.start();
    // The SDK shows only the pid, which may be another process's by the time it reports the close.
    const child = Reflect.get(this, '_process') as ChildProcess | undefined;
    if (child) tether(child, ORPHAN_GRACE_MS);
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

/** Whatever the server answers, the client talks to the one origin that the configuration allows. */
function confinedFetch(origin: string, options: TransportOptions): FetchLike {
  return async (url, init) => {
    if (new URL(url).origin !== origin) throw new Error('it pointed to another origin');
    const response = await fetch(url, { ...init, redirect: 'error' });
    const isEventStream = response.headers.get('content-type')?.startsWith('text/event-stream') ?? false;
    return response.body
      ? new Response(response.body.pipeThrough(bounded(isEventStream, options)), response)
      : response;
  };
}

export function transportOf(settings: ServerSettings, options: TransportOptions): Transport {
  if (settings.protocol === 'stdio') {
    const { command, args, envs: env } = settings;
    const transport = new TetheredTransport({
      command,
      args,
      env,
      stderr: 'pipe',
      maxBufferSize: options.messageBytes,
    });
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
