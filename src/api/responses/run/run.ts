import { cancelled, RequestError } from '../../../turn/errors.js';
import { toRequestError } from '../../errors.js';
import type { Backend } from '../../route.js';
import { storable } from '../items/entries.js';
import type { ResponseObject } from '../output/object.js';
import { type Outcome, ResponseWriter, type StreamStyle } from '../output/writer.js';
import type { ResponseRequest } from '../request/request.js';
import { appendTo } from '../state/conversations.js';
import type { RunningResponse } from '../state/running.js';
import { ResponsePasses } from './passes.js';

/** The life of one response. Once it is accepted it reaches exactly one end, whether or not anyone listens. */
export class ResponseRun implements RunningResponse {
  readonly writer: ResponseWriter;
  /** Rejects with the request's refusal, of which nothing is kept. */
  readonly accepted: Promise<void>;
  /** Never rejects. By then the response is stored. */
  readonly ended: Promise<Outcome>;
  private readonly abort = new AbortController();
  private isAccepted = false;

  constructor(
    private readonly backend: Backend,
    private readonly request: ResponseRequest,
    style: StreamStyle | undefined,
  ) {
    // In the same tick as the history was read, so that the parent cannot be deleted from under it.
    try {
      if (request.response.store) backend.store.responses.begin(request.response, request.input);
    } catch (cause) {
      throw this.storeFailure(cause);
    }
    this.writer = new ResponseWriter(request.response, style);
    let ended: Promise<Outcome> | undefined;
    this.accepted = new Promise((accept, refuse) => {
      ended = this.run(accept, refuse);
    });
    this.ended = ended as Promise<Outcome>;
    // A background response outlasts the lease of its call.
    void this.ended.then(backend.library.hold(request.service));
    backend.running.add(this);
  }

  get response(): ResponseObject {
    return this.request.response;
  }

  /** Stops generation and tool calls. With an error the response ends as failed, and else as cancelled. */
  stop(error: RequestError = cancelled()): Promise<Outcome> {
    this.abort.abort(error);
    return this.ended;
  }

  private async run(onAccepted: () => void, onRefused: (error: RequestError) => void): Promise<Outcome> {
    const { writer, request, backend } = this;
    const { signal } = this.abort;
    const accept = (): void => {
      this.isAccepted = true;
      onAccepted();
    };
    let outcome: Outcome;
    let failure: RequestError | undefined;
    try {
      outcome = await new ResponsePasses(request.service, request, writer, accept, signal).run();
    } catch (cause) {
      failure = signal.aborted ? (signal.reason as RequestError) : toRequestError(cause, backend.log);
      outcome = failure.code === 'cancelled' ? { status: 'cancelled' } : { status: 'failed', error: failure };
      // A fault of the server's own can leave a generation running.
      this.abort.abort(failure);
    }
    outcome = this.keep(outcome);
    writer.end(outcome);
    if (failure && !this.isAccepted) onRefused(failure);
    return outcome;
  }

  /** A response that cannot be stored has failed: its id would lead nowhere. */
  private keep(outcome: Outcome): Outcome {
    this.writer.settle(outcome);
    try {
      const { input, affinity } = this.request;
      if (this.response.store) this.write();
      else if (this.isAccepted) this.backend.recent.remember(input, this.writer.entries.map(storable), affinity);
      return outcome;
    } catch (cause) {
      const error = this.storeFailure(cause);
      this.writer.settle({ status: 'failed', error });
      // Without its output, which may be what did not fit.
      this.backend.running.holdUnstored(this, () => this.backend.store.responses.end(this.response, []));
      return { status: 'failed', error };
    }
  }

  private storeFailure(cause: unknown): RequestError {
    this.backend.log.error({ err: cause, id: this.response.id }, 'store_failed');
    return new RequestError(500, 'store_failed', `The response could not be stored: ${(cause as Error).message}`);
  }

  private write(): void {
    const { response } = this;
    const { store } = this.backend;
    if (!this.isAccepted) return void store.responses.delete(response.id);
    const output = this.writer.entries.map(storable);
    store.transaction(() => {
      store.responses.end(response, output);
      const joins = response.status === 'completed' || response.status === 'incomplete';
      const conversation = joins && response.conversation && store.conversations.get(response.conversation.id);
      if (conversation) appendTo(store, conversation.id, [...this.request.input, ...output]);
    });
  }
}
