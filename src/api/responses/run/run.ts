import { cancelled, type RequestError } from '../../../turn/errors.js';
import { toRequestError } from '../../errors.js';
import type { Backend } from '../../route.js';
import { storable } from '../items/entries.js';
import type { ResponseObject } from '../output/object.js';
import { type Outcome, ResponseWriter, type StreamStyle } from '../output/writer.js';
import { previousNotFound, type ResponseRequest } from '../request/request.js';
import { appendTo, conversationOf } from '../state/conversations.js';
import { finishDeletion } from '../state/deletion.js';
import type { RunningResponse } from '../state/running.js';
import { writeStore } from '../state/writes.js';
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
  private isInStore = false;

  constructor(
    private readonly backend: Backend,
    private readonly request: ResponseRequest,
    style: StreamStyle | undefined,
  ) {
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
      if (this.response.store) await this.begin();
      outcome = await new ResponsePasses(backend, request, writer, accept, signal).run();
    } catch (cause) {
      failure = signal.aborted ? (signal.reason as RequestError) : toRequestError(cause, backend.log);
      outcome = failure.code === 'cancelled' ? { status: 'cancelled' } : { status: 'failed', error: failure };
      // A fault of the server's own can leave a generation running.
      this.abort.abort(failure);
    }
    if (this.isAccepted) outcome = await this.keep(outcome);
    else if (this.isInStore) await this.withdraw();
    writer.end(outcome);
    if (failure && !this.isAccepted) onRefused(failure);
    return outcome;
  }

  private async begin(): Promise<void> {
    const { response, input, kvName } = this.request;
    const { store } = this.backend;
    await writeStore(this.backend, response.id, () => {
      // Its history may have been deleted during the wait for the lock.
      const { previous_response_id: parent, conversation } = response;
      if (parent !== null && !store.responses.has(parent)) throw previousNotFound(parent);
      if (conversation) conversationOf(store, conversation.id, 'conversation');
      store.responses.begin(response, input, kvName ?? response.id);
    });
    this.isInStore = true;
  }

  /** A refused request has left no KV, but it may have been the last to need an ancestor that was deleted. */
  private async withdraw(): Promise<void> {
    const { backend, response } = this;
    const { store } = backend;
    const withdrawal = (): string[] => {
      const [, ...ancestors] = store.responses.delete(response.id);
      if (ancestors.length > 0) store.deletions.record(ancestors);
      return ancestors;
    };
    // The log has the cause of a failure, and the client gets its refusal.
    const sessions = await writeStore(backend, response.id, withdrawal).catch(() => []);
    void (sessions.length > 0 ? finishDeletion(backend, sessions) : store.scrub().catch(() => {}));
  }

  /** A response that cannot be stored has failed: its id would lead nowhere. */
  private async keep(outcome: Outcome): Promise<Outcome> {
    const { writer, backend, response } = this;
    const { store } = backend;
    const output = writer.entries.map(storable);
    if (!response.store) {
      writer.settle(outcome);
      backend.recent.remember(this.request.input, output, this.request.affinity);
      return outcome;
    }
    try {
      await writeStore(backend, response.id, () => {
        // Not before, or a poller would see an end that is not stored yet.
        writer.settle(outcome);
        store.responses.end(response, output);
        const joins = response.status === 'completed' || response.status === 'incomplete';
        const conversation = joins && response.conversation && store.conversations.get(response.conversation.id);
        if (conversation) appendTo(store, conversation.id, [...this.request.input, ...output]);
      });
      return outcome;
    } catch (error) {
      const failure: Outcome = { status: 'failed', error: error as RequestError };
      writer.settle(failure);
      // Without its output, which may be what did not fit.
      backend.running.holdUnstored(this, () => store.write(() => store.responses.end(response, [])));
      return failure;
    }
  }
}
