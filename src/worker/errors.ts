import type { Refusal, Refusal_Kind } from '../../proto/generated/worker.js';

/** A request that is turned away for something that its user can mend. */
export class Refused extends Error {
  readonly refusal: Refusal;

  constructor(kind: Refusal_Kind, message: string, promptTokens = 0) {
    super(message);
    this.refusal = { kind, message, promptTokens };
  }
}

/** A request that breaks the contract. It ends with the gRPC status INVALID_ARGUMENT. */
export class Malformed extends Error {}

/** Its message is a clause that says why, such as "it is empty". */
export class InvalidImage extends Error {}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
