import { setTimeout as sleep } from 'node:timers/promises';
import type { HttpBindings } from '@hono/node-server';
import { type WebSocket, WebSocketServer } from 'ws';
import { JsonBody } from '../api/body.js';
import { toRequestError } from '../api/errors.js';
import type { EventStream } from '../api/event-stream.js';
import { withLeases } from '../api/leases.js';
import type { Call, SocketHandler } from '../api/route.js';
import { invalidValue, queueFull, RequestError } from '../turn/errors.js';
import { decodeBody } from './body.js';
import { CATCH_UP_MS } from './sse.js';
import type { UpgradableRequest } from './upgrade.js';

/** As the Open Responses specification says. */
const LIFETIME_MS = 60 * 60_000;
const MOST_WAITING_MESSAGES = 16;
const CLOSE_CODES = { normal: 1000, goingAway: 1001, policyViolation: 1008 };

export interface SocketOptions {
  heartbeatMs: number;
  lifetimeMs: number;
  stopping: AbortSignal;
}

/** Answers the messages of one open socket, in order. */
export class SocketSession {
  private readonly waiting: Buffer[] = [];
  private readonly left = new AbortController();
  private isExpired = false;
  private wake: (() => void) | undefined;

  constructor(
    private readonly socket: WebSocket,
    private readonly handler: SocketHandler,
    /** Of the handshake. */
    private readonly call: Omit<Call, 'lease'>,
    private readonly options: SocketOptions,
  ) {
    socket.on('message', (message: Buffer) => this.receive(message));
    // The library closes the socket after an error, such as a message over the limit.
    for (const event of ['error', 'close']) socket.on(event, () => this.leave());
  }

  async run(): Promise<void> {
    const { stopping, lifetimeMs } = this.options;
    const wake = (): void => this.wake?.();
    const timer = setTimeout(() => {
      this.isExpired = true;
      wake();
    }, lifetimeMs);
    stopping.addEventListener('abort', wake);
    while (!this.left.signal.aborted && !stopping.aborted && !this.isExpired) {
      const message = this.waiting.shift();
      if (message) await this.answer(message);
      else
        await new Promise<void>((resolve) => {
          this.wake = resolve;
        });
    }
    clearTimeout(timer);
    stopping.removeEventListener('abort', wake);
    if (!this.isExpired) return this.socket.close(CLOSE_CODES.goingAway);
    const message = `A WebSocket lasts for ${lifetimeMs / 60_000} minutes. Open a new one.`;
    this.end(CLOSE_CODES.normal, new RequestError(400, 'websocket_connection_limit_reached', message));
  }

  private receive(message: Buffer): void {
    if (this.left.signal.aborted) return;
    const { bodyBytes } = this.call.limits;
    this.waiting.push(message);
    const bytes = this.waiting.reduce((sum, each) => sum + each.length, 0);
    const limits = `${MOST_WAITING_MESSAGES} messages or ${bodyBytes} bytes (--max-body-bytes)`;
    if (this.waiting.length <= MOST_WAITING_MESSAGES && bytes <= bodyBytes) this.wake?.();
    else this.end(CLOSE_CODES.policyViolation, queueFull(`More than ${limits} wait on this WebSocket.`));
  }

  private async answer(message: Buffer): Promise<void> {
    const { library, limits, log } = this.call;
    // A signal for each message, since listeners stay on it.
    const abort = new AbortController();
    const { signal } = abort;
    const cancel = (): void => abort.abort();
    this.left.signal.addEventListener('abort', cancel);
    const body = async (): Promise<JsonBody> => new JsonBody(decodeBody(message), limits, true);
    try {
      await withLeases(library, signal, async (lease) =>
        this.relay(await this.handler.answer({ ...this.call, body, signal, lease })),
      );
    } catch (cause) {
      await this.send(this.handler.refusal(toRequestError(cause, log)));
    } finally {
      this.left.signal.removeEventListener('abort', cancel);
    }
  }

  private async relay({ frames, heartbeat: beat }: EventStream): Promise<void> {
    const heartbeat = setInterval(
      () => this.send((typeof beat === 'string' ? beat : beat()) || ''),
      this.options.heartbeatMs,
    );
    try {
      for await (const lines of frames) {
        await this.send(lines);
        heartbeat.refresh();
      }
    } finally {
      clearInterval(heartbeat);
    }
  }

  private async send(lines: string): Promise<void> {
    const { socket } = this;
    const { limits, log } = this.call;
    const isBehind = (): boolean => socket.readyState === socket.OPEN && socket.bufferedAmount > limits.unreadBytes;
    for (const deadline = performance.now() + CATCH_UP_MS; isBehind() && performance.now() < deadline; )
      await sleep(20);
    if (isBehind()) {
      log.warn({ limit_bytes: limits.unreadBytes, flag: '--max-unread-bytes' }, 'client_not_reading');
      socket.terminate();
    }
    if (socket.readyState === socket.OPEN) for (const line of lines.split('\n')) if (line !== '') socket.send(line);
  }

  private end(code: number, error: RequestError): void {
    this.socket.send(this.handler.refusal(error));
    this.socket.close(code);
    this.leave();
  }

  private leave(): void {
    this.left.abort();
    this.wake?.();
  }
}

let openSockets = 0;

/** Completes the handshake, and resolves when the socket has closed. It throws only before the handshake. */
export async function serveSocket(
  { incoming, outgoing }: HttpBindings,
  handler: SocketHandler,
  call: Omit<Call, 'lease'>,
  heartbeatMs: number,
): Promise<void> {
  const { stopping } = incoming as UpgradableRequest;
  const { maxWaiting, bodyBytes } = call.limits;
  if (!stopping) throw invalidValue(null, 'This route is for a WebSocket, and the request is no handshake.');
  if (openSockets >= maxWaiting) throw queueFull(`The limit of ${maxWaiting} WebSockets is reached (--max-waiting).`);
  if (incoming.socket.destroyed) return;
  const server = new WebSocketServer({ noServer: true, clientTracking: false, maxPayload: bodyBytes });
  await new Promise<void>((resolve, reject) => {
    server.on('wsClientError', ({ message }) => reject(invalidValue(null, `The handshake is refused: ${message}.`)));
    incoming.socket.once('close', resolve);
    server.handleUpgrade(incoming, incoming.socket, Buffer.alloc(0), (socket) => {
      outgoing.statusCode = 101;
      openSockets++;
      socket.once('close', () => openSockets--);
      void new SocketSession(socket, handler, call, { heartbeatMs, lifetimeMs: LIFETIME_MS, stopping }).run();
    });
  });
}
