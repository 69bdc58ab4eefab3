import { afterEach, expect, it, vi } from 'vitest';
import { outputOf, textForModel } from '../../src/tools/results.js';
import { transportOf } from '../../src/tools/transport.js';

afterEach(() => vi.unstubAllGlobals());

const STRUCTURED = '{"id":-1234567890123456789,"text":"é\\" 1234567890123456789","part":0.1234567890123456}';
const MESSAGE = `{"jsonrpc":"2.0","id":1,"result":{"content":[],"structuredContent":${STRUCTURED}}}`;
const http = { protocol: 'streamable', url: 'http://127.0.0.1/mcp' };
const stdio = { protocol: 'stdio', command: process.execPath, args: ['-e', `console.log(${JSON.stringify(MESSAGE)})`] };

it.each([
  ['stdio', stdio, ''],
  ['application/json', http, MESSAGE],
  ['text/event-stream', http, `data: ${MESSAGE}\n\n`],
])('keeps the long integers of structuredContent over %s', async (type, settings, body) => {
  const bytes = [...Buffer.from(body)].map((byte) => Uint8Array.of(byte));
  vi.stubGlobal('fetch', async () => new Response(ReadableStream.from(bytes), { headers: { 'content-type': type } }));
  const transport = transportOf(settings, { messageBytes: 10_000, onOutput() {}, onOverflow() {} });
  const answer = new Promise((resolve) => {
    transport.onmessage = resolve;
  });
  await transport.start();
  await transport.send({ jsonrpc: '2.0', id: 1, method: 'tools/call' });
  const { result } = await answer;
  await transport.close();
  expect([outputOf(result), textForModel(result)]).toEqual([STRUCTURED, STRUCTURED]);
});
