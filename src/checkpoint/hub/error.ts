import { CheckpointError } from '../../../models/error.js';

/** A failure of the hub or of the way to it, as opposed to one of the disk or of the model. */
export class HubError extends CheckpointError {}

/** A failure that may pass, so that the request is worth another try. */
export class PassingError extends HubError {
  constructor(
    message: string,
    /** How long the hub asked to be left alone. */
    readonly retryAfterMs: number = 0,
  ) {
    super(message);
  }
}

/** The repository exists, but its files are only for those who have accepted its terms. */
export class GatedError extends HubError {}

/** `fetch` says only "fetch failed", and keeps the reason in a chain of causes. */
export function networkCause(error: unknown): string {
  const { message, code, cause } = error as NodeJS.ErrnoException;
  return ((cause instanceof Error && networkCause(cause)) || message || code) ?? '';
}
