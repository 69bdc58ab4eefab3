import type { Logger } from 'pino';
import type { LeaseOptions, Library } from '../library/library.js';
import type { Store } from '../store/store.js';
import type { Supervisor } from '../supervisor/supervisor.js';
import type { McpHub } from '../tools/hub.js';
import type { Activity } from '../turn/activity.js';
import type { RequestError } from '../turn/errors.js';
import type { Limits } from '../turn/limits.js';
import type { TurnService } from '../turn/service.js';
import type { JsonBody } from './body.js';
import type { EventStream } from './event-stream.js';
import type { Entry } from './responses/items/schema.js';
import type { ResponseObject } from './responses/output/object.js';
import type { RecentOutput } from './responses/state/recent.js';
import type { RunningResponses } from './responses/state/running.js';

/** An ONNX model. Its worker stays up whichever language models come and go. */
export interface Encoder {
  name: string;
  /** Its folder. */
  path: string;
  supervisor: Supervisor;
}

/** What all requests of one server share. */
export interface Backend {
  library: Library;
  limits: Limits;
  log: Logger;
  activity: Activity;
  store: Store<ResponseObject, Entry>;
  running: RunningResponses;
  recent: RecentOutput;
  mcp: McpHub;
  embedder: Encoder | undefined;
  reranker: Encoder | undefined;
  allowsPull: boolean;
}

/** One request, as far as a wire API needs to know it. */
export interface Call extends Backend {
  params: Record<string, string>;
  header(name: string): string | undefined;
  query(name: string): string | undefined;
  /** `whenEmpty` is the JSON that an empty body stands for. */
  body(whenEmpty?: string): Promise<JsonBody>;
  /**
   * The named model, which stays loaded until the reply or its stream has ended. The time that this takes is the wait
   * for its load. Work that outlasts the reply calls `library.hold`.
   */
  lease(model: string | null | undefined, options?: LeaseOptions): Promise<TurnService>;
  /** Fires when the client leaves. */
  signal: AbortSignal;
}

/** One WebSocket. Each message is the body of a call of its own, and they are answered one after the other. */
export interface SocketHandler {
  /** Each line of the frames becomes a message. */
  answer(call: Call): Promise<EventStream>;
  /** The message that tells of a refusal. */
  refusal(error: RequestError): string;
}

export type Reply =
  { json: object; status?: 400 } | { jsonText: string } | { stream: EventStream } | { socket: SocketHandler };

export interface Route {
  method: 'GET' | 'POST' | 'DELETE';
  path: string;
  /** A missing field gets the code `missing_required_parameter`, and not `invalid_value`. */
  tellsMissing?: boolean;
  handle(call: Call): Reply | Promise<Reply>;
}
