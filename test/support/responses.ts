/** Calls the Responses API through the official SDK, with every stream checked on its way in. */
import OpenAI from 'openai';
import { expect } from 'vitest';
import { checkObject, checkStream } from './response-stream.js';
import type { Server } from './server/serve.js';

const checkedFetch: typeof fetch = async (url, init) => {
  const reply = await fetch(url, init);
  if (!reply.headers.get('content-type')?.startsWith('text/event-stream')) return reply;
  const chunks: Uint8Array[] = [];
  const checker = new TransformStream({
    transform(chunk, out) {
      chunks.push(chunk);
      out.enqueue(chunk);
    },
    flush: () => void checkStream(Buffer.concat(chunks).toString()),
  });
  return new Response(reply.body.pipeThrough(checker), reply);
};

const VARYING = new Set(['id', 'call_id', 'created_at', 'completed_at', 'timings', 'encrypted_content']);
const ADDED_BY_THE_SDK = new Set(['output_text', 'output_parsed', 'parsed', 'parsed_arguments']);

/** Without what differs between two runs of one request. */
export const comparable = (response: object) =>
  JSON.parse(
    JSON.stringify(response, (key, value) => (ADDED_BY_THE_SDK.has(key) ? undefined : VARYING.has(key) ? '…' : value)),
  );

export function responsesOf(server: Server) {
  const client = new OpenAI({ baseURL: `${server.url}/v1`, apiKey: 'unused', maxRetries: 0, fetch: checkedFetch });
  const whole = async (body: object, options?: object) => {
    const response = await client.responses.create(body, options);
    checkObject(response);
    return response;
  };
  const streamed = (body: object, options?: object) => client.responses.stream(body, options).finalResponse();
  return {
    client,
    whole,
    streamed,
    /** Without the SDK, which throws on an error event. */
    events: async (body: object, init?: RequestInit) =>
      checkStream(await (await server.post('/v1/responses', { ...body, stream: true }, init)).text()),
    /** Runs a request whole and then through `responses.stream()`, and holds the two to the same object. */
    async both(body: object, ...scripts: unknown[]) {
      server.worker.say(...scripts, ...scripts);
      const response = await whole(body);
      expect(comparable(await streamed(body))).toEqual(comparable(response));
      return response;
    },
    refusal: (body: object) => server.refusal({ stream: true, ...body }, undefined, '/v1/responses'),
  };
}

export type Responses = ReturnType<typeof responsesOf>;

export const book = {
  type: 'function',
  name: 'book',
  description: 'Books a hotel room.',
  parameters: { type: 'object', properties: { nights: { type: 'integer' } } },
};

export const hermesCall = (name: string, values: object = {}) =>
  `<tool_call>${JSON.stringify({ name, arguments: values })}</tool_call>`;

export const typesOf = (response) => response.output.map((item) => item.type);
