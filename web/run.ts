/** One request to the model. It writes the stream into the answer's record, whichever chat is in view. */
import type { Answer } from './records.js';
import { ServerError, streamResponse } from './server.js';
import type { Progress, ResponseObject, StreamEvent } from './wire.js';

export class Run {
  /** Of a prefill that is under way. */
  progress: Progress | undefined;
  private isAccepted = false;
  private isModelAwaited = false;
  private readonly controller = new AbortController();

  constructor(
    readonly answer: Answer,
    private readonly fields: Record<string, unknown>,
  ) {}

  /** Whether the model has written anything. */
  get hasBegun(): boolean {
    return this.answer.parts.some(({ item }) => item.type !== 'mcp_list_tools');
  }

  get isStopped(): boolean {
    return this.controller.signal.aborted;
  }

  /** The server sends nothing while it loads a model, so its activity has to tell. */
  get isLoading(): boolean {
    return this.isModelAwaited && !this.isAccepted;
  }

  noteWaiting(isModelAwaited: boolean): void {
    this.isModelAwaited ||= isModelAwaited;
  }

  stop(): void {
    this.controller.abort();
  }

  /** Rejects if the request is refused, fails or is stopped. */
  async stream(onChange: () => void): Promise<void> {
    for await (const events of streamResponse(this.fields, this.controller.signal)) {
      this.isAccepted = true;
      for (const event of events) this.take(event);
      onChange();
    }
  }

  private take({ type, item, delta, response, prompt_progress: progress }: StreamEvent): void {
    const { parts } = this.answer;
    const open = parts.at(-1);
    if (progress) this.progress = progress;
    else if (item && type === 'response.output_item.added') {
      this.progress = undefined;
      parts.push({ item, text: '', isDone: false });
    } else if (item && open && type === 'response.output_item.done') Object.assign(open, { item, isDone: true });
    else if (delta && open) open.text += delta;
    else if (response && /^response\.(completed|incomplete|failed)$/.test(type)) this.conclude(response);
  }

  private conclude({ status, error, timings, usage }: ResponseObject): void {
    if (error) throw new ServerError(error);
    const { answer } = this;
    answer.timings = timings ?? undefined;
    if (status === 'incomplete') {
      const text =
        (usage?.output_tokens ?? 0) >= Number(this.fields.max_output_tokens)
          ? 'The reply was cut off at the length that Settings allow.'
          : 'The reply was cut off, because the context is full or the server allows no longer one.';
      answer.notice = { text, isProblem: true };
    } else if (!this.hasBegun) answer.notice = { text: 'The model wrote nothing.', isProblem: false };
  }
}
