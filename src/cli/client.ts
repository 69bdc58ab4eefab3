import { once } from 'node:events';
import { request as httpRequest, type IncomingMessage } from 'node:http';
import { request as httpsRequest } from 'node:https';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { messageOf } from '../turn/errors.js';
import type { Timings } from '../turn/stats.js';
import { keyOf } from './api-key.js';

export interface CallDelta {
  index: number;
  id?: string;
  function: { name?: string; arguments?: string };
}

export interface Chunk {
  choices: {
    delta: { content?: string; reasoning_content?: string; tool_calls?: CallDelta[] };
    finish_reason?: string;
  }[];
  timings?: Timings;
  usage?: { prompt_tokens: number; completion_tokens: number } | null;
}

interface Props {
  model_alias: string;
  default_generation_settings: { n_ctx: number };
  n_ctx_train?: number;
  modalities: { vision: boolean };
  is_sleeping?: boolean;
}

export interface ServedModel {
  /** As the server spells it. */
  name: string;
  context: number;
  trainedContext?: number;
  vision: boolean;
}

export const DEFAULT_URL = 'http://127.0.0.1:8000';

/** A server, as the flags name it. */
export interface Target {
  url?: string;
  uds?: string;
  apiKey?: string;
}

export class StatusError extends Error {
  constructor(
    readonly status: number | undefined,
    cause: string,
  ) {
    super(`the server answered ${status}: ${cause}`);
  }
}

function errorMessageIn(body: string): string {
  try {
    return JSON.parse(body).error.message ?? body.slice(0, 200);
  } catch {
    return body.slice(0, 200);
  }
}

/** On `node:http`, because `fetch` cannot reach a Unix socket. */
export class Client {
  /** Without `/v1`. */
  readonly url: string;
  readonly apiKey: string | undefined;
  private readonly uds: string | undefined;

  constructor(target: Target) {
    this.url = (target.url ?? DEFAULT_URL).replace(/(\/v1)?\/*$/, '');
    this.apiKey = keyOf(target);
    this.uds = target.uds;
  }

  async json<T>(method: string, path: string, signal?: AbortSignal): Promise<T> {
    return JSON.parse(await text(await this.send(method, path, undefined, signal)));
  }

  /** The model that the server lists first. Ours gives it to a request that names none. */
  async firstModel(signal?: AbortSignal): Promise<string | undefined> {
    return (await this.json<{ data?: { id: string }[] }>('GET', '/v1/models', signal)).data?.[0]?.id;
  }

  /** Loads the model if it has to. */
  async load(model: string | undefined, signal: AbortSignal): Promise<ServedModel> {
    const query = model === undefined ? '' : `?${new URLSearchParams({ model })}`;
    const ask = (): Promise<Props> => this.json('GET', `/props${query}`, signal);
    let props = await ask();
    if (props.is_sleeping) {
      // Only a load shows the context that fits, and this is the least work that needs the model.
      await text(await this.send('POST', '/tokenize', { model, content: '' }, signal));
      props = await ask();
    }
    return {
      name: props.model_alias,
      context: props.default_generation_settings.n_ctx,
      trainedContext: props.n_ctx_train,
      vision: props.modalities.vision,
    };
  }

  async *stream(body: object, signal?: AbortSignal): AsyncIterable<Chunk> {
    const response = await this.send('POST', '/v1/chat/completions', { ...body, stream: true }, signal);
    let isDone = false;
    for await (const line of createInterface({ input: response })) {
      if (line === 'data: [DONE]') isDone = true;
      if (isDone || !line.startsWith('data: ')) continue;
      const chunk = JSON.parse(line.slice('data: '.length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
    if (!isDone) throw new Error('the server broke off the reply');
  }

  private async send(method: string, path: string, body?: object, signal?: AbortSignal): Promise<IncomingMessage> {
    const { url, uds, apiKey } = this;
    const headers = { 'content-type': 'application/json', ...(apiKey && { authorization: `Bearer ${apiKey}` }) };
    let response: IncomingMessage;
    try {
      const request = url.startsWith('https:') ? httpsRequest : httpRequest;
      // No connection is kept, since llama-server closes one after a stream, just as the next request takes it.
      const sent = request(url + path, { method, headers, socketPath: uds, signal, agent: false });
      // Once the response has begun, it reports the failure too.
      sent.on('error', () => {}).end(body && JSON.stringify(body));
      [response] = await once(sent, 'response');
    } catch (error) {
      throw new Error(`cannot reach a server at ${uds ?? url} (${messageOf(error)}); start one with "rekindle serve"`);
    }
    if (response.statusCode === 200) return response;
    throw new StatusError(response.statusCode, errorMessageIn(await text(response)));
  }
}
