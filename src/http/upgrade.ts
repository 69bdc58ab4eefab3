/** Lets a WebSocket's handshake pass through the app, and so through its guards, like any other request. */
import { IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';

export class UpgradableRequest extends IncomingMessage {
  /** Only a handshake has it. It fires when the server starts to shut down. */
  stopping: AbortSignal | undefined;
  declare private asksToUpgrade: boolean;

  /**
   * Node leaves the body of any request for which this is true unread. Java's client, for one, offers an upgrade to
   * HTTP/2 with every POST, and Node 20 has no `shouldUpgradeCallback`.
   */
  get upgrade(): boolean {
    if (!this.asksToUpgrade) return false;
    return this.method === 'CONNECT' || (this.method === 'GET' && this.headers.upgrade?.toLowerCase() === 'websocket');
  }

  set upgrade(asks: boolean) {
    this.asksToUpgrade = asks;
  }
}

/** It carries a refusal, or else stays unwritten and closes with the socket. */
export function handshakeResponse(incoming: UpgradableRequest, head: Buffer): ServerResponse {
  const socket: Socket = incoming.socket;
  socket.on('error', () => socket.destroy());
  socket.unshift(head);
  const outgoing = new ServerResponse(incoming);
  outgoing.shouldKeepAlive = false;
  outgoing.assignSocket(socket);
  outgoing.once('finish', () => socket.destroySoon());
  return outgoing;
}
