import { once, setMaxListeners } from 'node:events';
import { lstatSync, rmSync } from 'node:fs';
import { createServer, type RequestListener, type Server } from 'node:http';
import type { AddressInfo, Socket } from 'node:net';
import { acceptsConnections } from '../supervisor/process.js';
import type { App } from './app.js';
import { SILENT_CLIENT_MS } from './body.js';
import { handshakeResponse, UpgradableRequest } from './upgrade.js';

export type Address = { host: string; port: number } | { path: string };

const LONGEST_TIMER_MS = 2 ** 31 - 1;
const LONGEST_SOCKET_PATH = process.platform === 'linux' ? 107 : 103;

/** A server that was killed leaves its socket behind. */
async function prepareSocketPath(path: string): Promise<void> {
  if (Buffer.byteLength(path) > LONGEST_SOCKET_PATH) {
    throw new Error(`cannot listen on ${path}: a socket's path has at most ${LONGEST_SOCKET_PATH} bytes`);
  }
  if (lstatSync(path, { throwIfNoEntry: false })?.isSocket() && !(await acceptsConnections(path))) rmSync(path);
}

function listenError(address: Address, error: NodeJS.ErrnoException): Error {
  const [place, flag] =
    'path' in address ? [address.path, '--uds'] : [`port ${address.port} of ${address.host}`, '--port'];
  if (error.code === 'EADDRINUSE') return new Error(`${place} is already in use; pick another with ${flag}`);
  return new Error(`cannot listen on ${place}: ${error.message}`);
}

/** After a pause of the process, timers fire before what a client has sent meanwhile is read. */
function closeIfStillSilent(socket: Socket): void {
  const { bytesRead } = socket;
  setImmediate(() => socket.bytesRead === bytesRead && socket.destroy());
}

export class Listener {
  private openRequests = 0;
  private onIdle: (() => void) | undefined;
  private handle: RequestListener | undefined;
  private readonly early: Array<Parameters<RequestListener>> = [];

  private readonly stopping = new AbortController();

  private constructor(private readonly server: Server<typeof UpgradableRequest>) {
    setMaxListeners(0, this.stopping.signal);
    server.on('upgrade', (incoming, _socket, head) => {
      incoming.stopping = this.stopping.signal;
      server.emit('request', incoming, handshakeResponse(incoming, head));
    });
    server.on('request', (incoming, outgoing) => {
      this.openRequests++;
      outgoing.once('close', () => {
        if (--this.openRequests === 0) this.onIdle?.();
      });
      if (this.handle) this.handle(incoming, outgoing);
      else this.early.push([incoming, outgoing]);
    });
  }

  /** Takes the port before the app has loaded. Requests wait for `serve`. */
  static async open(address: Address): Promise<Listener> {
    // Each socket has a timeout of its own, so an idle server need not wake up to look for stalled ones.
    const server = createServer({ IncomingMessage: UpgradableRequest, connectionsCheckingInterval: LONGEST_TIMER_MS });
    server.setTimeout(SILENT_CLIENT_MS, closeIfStillSilent);
    server.keepAliveTimeout = SILENT_CLIENT_MS;
    const listener = new Listener(server);
    if ('path' in address) await prepareSocketPath(address.path);
    await once(server.listen(address), 'listening').catch((error) => {
      throw listenError(address, error);
    });
    return listener;
  }

  async serve(app: App): Promise<void> {
    const { getRequestListener } = await import('@hono/node-server');
    this.handle = getRequestListener(app.fetch);
    for (const request of this.early.splice(0)) this.handle(...request);
  }

  get url(): string {
    const address = this.server.address() as AddressInfo | string;
    if (typeof address === 'string') return `unix:${address}`;
    return `http://${address.family === 'IPv6' ? `[${address.address}]` : address.address}:${address.port}`;
  }

  /** Takes no more connections, closes WebSockets once idle, and waits up to `graceMs` for the open requests. */
  async drain(graceMs: number): Promise<void> {
    if (this.server.listening) this.server.close();
    this.stopping.abort();
    if (this.openRequests === 0 || !this.handle) return;
    await new Promise<void>((resolve) => {
      this.onIdle = resolve;
      setTimeout(resolve, graceMs).unref();
    });
  }

  close(): void {
    this.server.closeAllConnections();
  }
}
