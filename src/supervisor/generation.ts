import type {
  Closing,
  GenerateEvent,
  GenerateRequest,
  Piece,
  Refusal,
  WorkerClient,
} from '../../proto/generated/worker.js';

/** The worker is down, or broke off a call. */
export class WorkerFailure extends Error {}

/** The call ended with no error, and with no Closing. */
export class EndedWithoutClosing extends WorkerFailure {}

export class Refused extends Error {
  constructor(readonly refusal: Refusal) {
    super(refusal.message);
  }
}

export interface GenerationListener {
  onAdmitted(promptTokens: number): void;
  onPiece(piece: Piece): void;
}

export interface Generation {
  /** Rejects with Refused, WorkerFailure, or what the listener threw. */
  readonly closed: Promise<Closing>;
  /** Asks the worker once. `closed` follows its clean-up. */
  readonly cancel: () => void;
  /** Ends the call without waiting for the worker. */
  readonly drop: () => void;
}

/** Far longer than a step. Past it the call is dropped, so that a stuck worker does not hold a session for ever. */
const CANCEL_GRACE_MS = 60_000;

export function startGeneration(
  client: WorkerClient,
  request: GenerateRequest,
  listener: GenerationListener,
): Generation {
  const call = client.generate(request);
  let isOpen = true;
  let cancelTimer: NodeJS.Timeout | undefined;
  const closed = new Promise<Closing>((resolve, reject) => {
    call.on('data', ({ event }: GenerateEvent) => {
      try {
        if (event?.$case === 'piece') listener.onPiece(event.value);
        else if (event?.$case === 'admission') listener.onAdmitted(event.value.promptTokens);
        else if (event?.$case === 'closing') resolve(event.value);
        else if (event?.$case === 'refusal') reject(new Refused(event.value));
      } catch (error) {
        reject(error);
        call.cancel();
      }
    });
    call.on('error', (error: Error) => reject(new WorkerFailure(`The worker broke off the request: ${error.message}`)));
    call.on('end', () => reject(new EndedWithoutClosing('The worker ended the request without a result.')));
  }).finally(() => {
    isOpen = false;
    clearTimeout(cancelTimer);
  });
  const cancel = (): void => {
    if (!isOpen || cancelTimer) return;
    cancelTimer = setTimeout(() => call.cancel(), CANCEL_GRACE_MS);
    client.cancel({ requestId: request.requestId }, (error) => {
      if (error) call.cancel();
    });
  };
  return { closed, cancel, drop: () => call.cancel() };
}
