import { type ServiceError, status } from '@grpc/grpc-js';
import {
  type Closing,
  type GenerateEvent,
  type GenerateRequest,
  type Piece,
  type Progress,
  Refusal_Kind,
  type WorkerClient,
} from '../../proto/generated/worker.js';
import { type StopTimer, startTimer } from '../time-limit.js';
import { EndedWithoutClosing, Refused, WorkerFailure } from './failures.js';
import { fileIn, withReferences } from './image-references.js';

export interface GenerationListener {
  onAdmitted(promptTokens: number): void;
  onProgress?(progress: Progress): void;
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

/** A stored history can outgrow the largest message that the worker takes, and has then long outgrown any context. */
function failureOf(error: ServiceError): Error {
  if (error.code !== status.RESOURCE_EXHAUSTED)
    return new WorkerFailure(`The worker broke off the request: ${error.message}`);
  const message = "The prompt is too large to count, and far over this model's maximum context length.";
  return new Refused({ kind: Refusal_Kind.CONTEXT_EXCEEDED, message, promptTokens: 2 ** 32 - 1 });
}

export function startGeneration(
  client: WorkerClient,
  request: GenerateRequest,
  listener: GenerationListener,
): Generation {
  const { requestId, prompt } = request;
  const call = client.generate({ ...request, prompt: prompt && withReferences(prompt) });
  const dropOnError = (error: Error | null): void => {
    if (error) call.cancel();
  };
  let isOpen = true;
  let stopTimer: StopTimer | undefined;
  const closed = new Promise<Closing>((resolve, reject) => {
    call.on('data', ({ event }: GenerateEvent) => {
      try {
        if (event?.$case === 'piece') listener.onPiece(event.value);
        else if (event?.$case === 'admission') listener.onAdmitted(event.value.promptTokens);
        else if (event?.$case === 'progress') listener.onProgress?.(event.value);
        else if (event?.$case === 'imageWanted')
          client.provideImage({ requestId, image: fileIn(prompt, event.value.digest) }, dropOnError);
        else if (event?.$case === 'closing') resolve(event.value);
        else if (event?.$case === 'refusal') reject(new Refused(event.value));
      } catch (error) {
        reject(error);
        call.cancel();
      }
    });
    call.on('error', (error: ServiceError) => reject(failureOf(error)));
    call.on('end', () => reject(new EndedWithoutClosing('The worker ended the request without a result.')));
  }).finally(() => {
    isOpen = false;
    stopTimer?.();
  });
  const cancel = (): void => {
    if (!isOpen || stopTimer) return;
    stopTimer = startTimer(CANCEL_GRACE_MS, () => call.cancel());
    client.cancel({ requestId }, dropOnError);
  };
  return { closed, cancel, drop: () => call.cancel() };
}
