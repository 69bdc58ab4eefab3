import type { RequestError } from '../../../turn/errors.js';
import type { PrefillProgress } from '../../../turn/events.js';
import type { EventStream } from '../../event-stream.js';
import { newId, nowInSeconds } from '../../ids.js';
import { errorType, promptProgressOf } from '../../openai/response.js';
import { type Entry, ID_PREFIXES, type Item, type ItemOf, type OutputType } from '../items/schema.js';
import { EventLog } from './event-log.js';
import type { ResponseObject } from './object.js';

/** The streams of the session route and of a WebSocket differ in how they end. */
export type StreamStyle = 'responses' | 'session' | 'socket';

export type Outcome = { status: 'completed' | 'incomplete' | 'cancelled' } | { status: 'failed'; error: RequestError };

/** Builds a response item by item. A stream is the record of those changes, so both forms end in the same object. */
export class ResponseWriter {
  /** The output, with what is kept beside it. */
  readonly entries: Entry[] = [];
  /** A call has gone to an MCP server, and cannot be undone. */
  hasRunCalls = false;
  private readonly log: EventLog | undefined;

  /** Without a style no events are made. */
  constructor(
    readonly response: ResponseObject,
    private readonly style: StreamStyle | undefined,
  ) {
    this.log = style && new EventLog(response.background, style === 'socket' ? 'lines' : 'events');
    this.snapshot('created');
    if (response.background) this.snapshot('queued');
    response.status = 'in_progress';
    this.snapshot('in_progress');
  }

  get isStreamed(): boolean {
    return this.log !== undefined;
  }

  /** About the bytes that it holds: the length of its parts as text. */
  size(): number {
    return JSON.stringify([{ ...this.response, output: [] }, this.entries]).length + (this.log?.size ?? 0);
  }

  /** The events numbered above `after`. Undefined if there are none, because no stream was asked for. */
  stream(after?: number): EventStream | undefined {
    // Codex's idle timer ignores comments, and the SDK throws on an event that it does not know.
    return this.log && { frames: this.log.follow(after), heartbeat: () => this.snapshot('in_progress') };
  }

  progress(progress: PrefillProgress): void {
    this.snapshot('in_progress', { prompt_progress: promptProgressOf(progress) });
  }

  /** Opens an item. It is changed in place until `done`, so that a snapshot agrees with the deltas so far. */
  add<Type extends OutputType>(type: Type, fields: Omit<ItemOf<Type>, 'type' | 'id'>): Entry & { item: ItemOf<Type> } {
    const entry = { item: { type, id: newId(ID_PREFIXES[type]), ...fields } as unknown as ItemOf<Type> };
    this.entries.push(entry);
    this.response.output.push(entry.item);
    this.log?.add('response.output_item.added', { output_index: this.openIndex, item: entry.item });
    return entry;
  }

  /** An event inside the open item. */
  event(name: string, fields?: object): void {
    this.log?.add(`response.${name}`, { item_id: this.openItem.id, output_index: this.openIndex, ...fields });
  }

  done(): void {
    this.log?.add('response.output_item.done', { output_index: this.openIndex, item: this.openItem });
  }

  /** Gives the object its final state, which is stored before `end` announces it. */
  settle(outcome: Outcome): void {
    const { response } = this;
    response.status = outcome.status;
    response.completed_at = outcome.status === 'completed' ? nowInSeconds() : null;
    response.incomplete_details = outcome.status === 'incomplete' ? { reason: 'max_output_tokens' } : null;
    response.error =
      outcome.status === 'failed' ? { code: codeOf(outcome.error), message: outcome.error.message } : null;
  }

  end(outcome: Outcome): void {
    if (outcome.status === 'failed') this.announceFailure(outcome.error);
    else this.snapshot(outcome.status === 'completed' ? 'completed' : 'incomplete');
    this.log?.end(this.style === 'responses' ? 'data: [DONE]\n\n' : '');
  }

  private get openIndex(): number {
    return this.entries.length - 1;
  }

  private get openItem(): Item {
    return this.response.output[this.openIndex] as Item;
  }

  private snapshot(name: string, more?: object): void {
    this.log?.add(`response.${name}`, { response: this.response, ...more });
  }

  private announceFailure(error: RequestError): void {
    const status = this.style === 'socket' ? error.status : undefined;
    this.log?.add('error', { status, ...errorMembers(error) });
    const detail = { message: error.message, type: errorType(error) };
    this.snapshot('failed', this.style === 'session' ? { error: detail } : undefined);
  }
}

const codeOf = ({ status, code }: RequestError): string => (status >= 500 ? 'server_error' : code);

/** Of an `error` event. OpenAI's SDK reads the members at the top, and Open Responses the nested ones. */
export function errorMembers(error: RequestError): object {
  const members = { code: codeOf(error), message: error.message, param: error.param };
  return { ...members, error: { type: errorType(error), ...members } };
}
