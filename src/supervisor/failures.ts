/** Apart from the calls that throw them, since gRPC must not load before the worker is spawned. */
import type { Refusal } from '../../proto/generated/worker.js';

/** The worker is down, or broke off a call. */
export class WorkerFailure extends Error {}

/** The call ended with no error, and with no Closing. */
export class EndedWithoutClosing extends WorkerFailure {}

export class Refused extends Error {
  constructor(readonly refusal: Refusal) {
    super(refusal.message);
  }
}
