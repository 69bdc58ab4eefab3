import type { RequestError } from '../turn/errors.js';
import type { TurnService } from '../turn/service.js';
import type { JsonBody } from './body.js';

/** One request, as far as a wire API needs to know it. */
export interface Call {
  service: TurnService;
  params: Record<string, string>;
  header(name: string): string | undefined;
  body(): Promise<JsonBody>;
  /** Fires when the client leaves. */
  signal: AbortSignal;
}

/** Server-sent events, as whole frames. */
export interface EventStream {
  frames: AsyncIterable<string>;
  heartbeat: string;
  /** The last frames of a stream that fails. */
  failure(error: RequestError): string;
}

export type Reply = { json: object } | { stream: EventStream };

export interface Route {
  method: 'GET' | 'POST' | 'DELETE';
  path: string;
  handle(call: Call): Reply | Promise<Reply>;
}
