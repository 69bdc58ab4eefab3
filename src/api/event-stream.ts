import type { RequestError } from '../turn/errors.js';

/** Server-sent events, as whole frames. */
export interface EventStream {
  /** For frames of another format. */
  contentType?: string;
  frames: AsyncIterable<string>;
  /** The frame that breaks a silence, or a function that returns one or makes `frames` give one. */
  heartbeat: string | (() => string) | (() => void);
  /** The last frames of a stream that fails. Absent if `frames` tells of its own failures. */
  failure?(error: RequestError): string;
}
