export type ErrorStatus = 400 | 401 | 403 | 404 | 413 | 429 | 499 | 500 | 503;

/** As nginx counts a client that left before the end of its reply. */
export const CLIENT_LEFT = 499;

/** A failure that the client is told about. Each wire API puts it in its own shape. */
export class RequestError extends Error {
  constructor(
    readonly status: ErrorStatus,
    readonly code: string,
    message: string,
    readonly param: string | null = null,
  ) {
    super(message);
  }
}

/** Each wire API has its own words for this, which its clients match on. */
export class ContextExceeded extends RequestError {
  constructor(
    message: string,
    param: string,
    readonly promptTokens: number,
  ) {
    super(400, 'context_length_exceeded', message, param);
  }
}

export function invalidValue(param: string | null, message: string): RequestError {
  return new RequestError(400, 'invalid_value', message, param);
}

export function unsupportedParameter(param: string, message: string): RequestError {
  return new RequestError(400, 'unsupported_parameter', message, param);
}

export function limitExceeded(param: string | null, message: string): RequestError {
  return new RequestError(400, 'limit_exceeded', message, param);
}

export function queueFull(message: string): RequestError {
  return new RequestError(429, 'queue_full', message);
}

/** The client has left, so nobody reads this one. */
export function cancelled(): RequestError {
  return new RequestError(CLIENT_LEFT, 'cancelled', 'The request was cancelled.');
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
