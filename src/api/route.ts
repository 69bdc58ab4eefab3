import type { Store } from '../store/store.js';
import type { McpHub } from '../tools/hub.js';
import type { TurnService } from '../turn/service.js';
import type { JsonBody } from './body.js';
import type { EventStream } from './event-stream.js';
import type { Entry } from './responses/items/schema.js';
import type { ResponseObject } from './responses/output/object.js';
import type { RecentOutput } from './responses/state/recent.js';
import type { RunningResponses } from './responses/state/running.js';

/** What all requests of one server share. */
export interface Backend {
  service: TurnService;
  store: Store<ResponseObject, Entry>;
  running: RunningResponses;
  recent: RecentOutput;
  mcp: McpHub;
  embeddingModelId: string | undefined;
}

/** One request, as far as a wire API needs to know it. */
export interface Call extends Backend {
  params: Record<string, string>;
  header(name: string): string | undefined;
  query(name: string): string | undefined;
  /** `whenEmpty` is the JSON that an empty body stands for. */
  body(whenEmpty?: string): Promise<JsonBody>;
  /** Fires when the client leaves. */
  signal: AbortSignal;
}

export type Reply = { json: object; status?: 400 } | { jsonText: string } | { stream: EventStream };

export interface Route {
  method: 'GET' | 'POST' | 'DELETE';
  path: string;
  /** A missing field gets the code `missing_required_parameter`, and not `invalid_value`. */
  tellsMissing?: boolean;
  handle(call: Call): Reply | Promise<Reply>;
}
