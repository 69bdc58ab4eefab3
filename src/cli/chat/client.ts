import { once } from 'node:events';
import { request as httpRequest, type IncomingMessage } from 'node:http';
import { request as httpsRequest } from 'node:https';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { messageOf } from '../../turn/errors.js';
import type { Timings } from '../../turn/stats.js';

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
}

function errorMessageIn(body: string): string {
  try {
    return JSON.parse(body).error.message;
  } catch {
    return body.slice(0, 200);
  }
}

/** On `node:http`, because `fetch` cannot reach a Unix socket. */
export class Client {
  constructor(private readonly target: { url: string; uds?: string; apiKey?: string }) {}

  async json<T>(method: string, path: string): Promise<T> {
    return JSON.parse(await text(await this.send(method, path)));
  }

  async *stream(body: object, signal: AbortSignal): AsyncIterable<Chunk> {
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
    const { url, uds, apiKey } = this.target;
    const headers = { 'content-type': 'application/json', ...(apiKey && { authorization: `Bearer ${apiKey}` }) };
    let response: IncomingMessage;
    try {
      const address = url.replace(/(\/v1)?\/*$/, '') + path;
      const request = url.startsWith('https:') ? httpsRequest : httpRequest;
      const sent = request(address, { method, headers, socketPath: uds, signal });
      // Once the response has begun, it reports the failure too.
      sent.on('error', () => {}).end(body && JSON.stringify(body));
      [response] = await once(sent, 'response');
    } catch (error) {
      throw new Error(`cannot reach a server at ${uds ?? url} (${messageOf(error)}); start one with "rekindle serve"`);
    }
    if (response.statusCode === 200) return response;
    throw new Error(`the server answered ${response.statusCode}: ${errorMessageIn(await text(response))}`);
  }
}
