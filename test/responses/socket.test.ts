import { once } from 'node:events';
import { request } from 'node:http';
import OpenAI from 'openai';
import { ResponsesWS } from 'openai/resources/responses/ws';
import { afterAll, beforeAll, beforeEach, expect, it, onTestFinished } from 'vitest';
import { WebSocket, WebSocketServer } from 'ws';
import { responseSocketRoute } from '../../src/api/responses/routes/socket.js';
import { SocketSession } from '../../src/http/websocket.js';
import { checkStream } from '../support/response-stream.js';
import { book, hermesCall } from '../support/responses.js';
import { gate, type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { eventually } from '../support/server/serve.js';

const KEY = 'the-key';
const authorization = `Bearer ${KEY}`;
let server: ScriptedServer;
beforeAll(async () => {
  const limits = [
    '--max-body-bytes',
    '64KiB',
    '--max-unread-bytes',
    '64KiB',
    '--max-waiting',
    '3',
    '--heartbeat',
    '0.01',
  ];
  server = await serveScripted([...limits, '--allowed-origin', 'https://app.example'], {}, { REKINDLE_API_KEY: KEY });
});
afterAll(() => server.stop());
beforeEach(() => server.worker.clear());

/** Through the official SDK. */
function connect() {
  const socket = new ResponsesWS(new OpenAI({ baseURL: `${server.url}/v1`, apiKey: KEY }));
  const inbox = [];
  socket.on('event', (event) => inbox.push(event)).on('error', () => {});
  const closed = new Promise((resolve) => socket.on('close', resolve));
  const close = () => {
    socket.close();
    return closed;
  };
  onTestFinished(close);
  const isLast = ({ type, sequence_number }) =>
    /^response\.(completed|incomplete|failed)$/.test(type) || (sequence_number === 0 && type !== 'response.created');
  /** The next response, held to the grammar of streams, or else the one event that came in its place. */
  const next = async () => {
    await eventually(() => expect(inbox.some(isLast)).toBe(true));
    const events = inbox.splice(0, inbox.findIndex(isLast) + 1);
    if (events.length === 1) return events[0];
    const frames = events.map((event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`);
    return checkStream(frames.join(''), { endsInDone: false }).response;
  };
  const send = (fields: object) => socket.send({ type: 'response.create', ...fields });
  const ask = (fields: object) => {
    send(fields);
    return next();
  };
  return { socket, send, next, ask, close, closed };
}

async function handshake(headers: object) {
  const socket = new WebSocket(`${server.url}/v1/responses`, { headers });
  const [event, reply] = await Promise.race([once(socket, 'unexpected-response'), once(socket, 'open')]);
  if (event) return `${reply.statusCode} ${JSON.parse(Buffer.concat(await reply.toArray()).toString()).error.code}`;
  socket.close();
  await once(socket, 'close');
  return 'open';
}

const notFound = {
  type: 'error',
  status: 400,
  error: { code: 'previous_response_not_found', param: 'previous_response_id' },
};

it('answers its messages one after the other, and stores like HTTP', async () => {
  const { send, next } = connect();
  const { open, opened } = gate();
  server.worker.say({ text: '<think>Hm.</think>First', hold: opened }, 'Second');
  for (const input of ['one', 'two']) send({ input });
  await eventually(() => expect(server.worker.journal).toEqual(['generate']));
  open();
  const [first, second] = [await next(), await next()];
  expect([first, second].map(({ output }) => output.at(-1).content[0].text)).toEqual(['First', 'Second']);
  expect(server.worker.journal).toEqual(['generate', 'closing', 'generate', 'closing']);
  expect(await (await fetch(`${server.url}/v1/responses/${first.id}`, { headers: { authorization } })).json()).toEqual(
    first,
  );
});

it('continues a store: false response on its own socket, until a continuation fails', async () => {
  const { ask } = connect();
  const unstored = { store: false, tools: [book] };
  const warmed = await ask({ ...unstored, input: [], generate: false });
  expect(warmed).toMatchObject({ status: 'completed', output: [] });
  server.worker.say(hermesCall('book'));
  const first = await ask({ ...unstored, input: 'one', previous_response_id: warmed.id });
  const output = { type: 'function_call_output', call_id: first.output[0].call_id, output: 'Booked' };
  const { id } = await ask({ ...unstored, input: [output], previous_response_id: first.id });
  expect(server.worker.addedBy()).toBe('<|im_end|>\n<|im_start|>tool book\nBooked<|im_end|>\n<|im_start|>assistant\n');

  const onward = { ...unstored, input: 'more', previous_response_id: id };
  expect(await connect().ask(onward)).toMatchObject(notFound);
  expect(await ask({ ...onward, input: [{ ...output, call_id: 'none' }] })).toMatchObject({
    status: 400,
    param: 'input[0].call_id',
  });
  expect(await ask(onward)).toMatchObject(notFound);
});

it('tells of bad messages and failures, and stays open', async () => {
  const { socket, ask, next } = connect();
  socket.sendRaw('{');
  expect(await next()).toMatchObject({ type: 'error', status: 400, error: { code: 'invalid_value' } });
  expect(await ask({ type: 'response.dance' })).toMatchObject({ status: 400, param: 'type' });
  expect(await ask({ input: 'Hi', background: true })).toMatchObject({ code: 'unsupported_parameter' });
  expect(await ask({ input: 'Hi', model: 'other' })).toMatchObject({ status: 404, code: 'model_not_found' });
  const steer = { previous_response_id: 'resp_1', input: 'Left' };
  expect(await ask({ type: 'response.steer', ...steer })).toMatchObject({
    type: 'response.steer.failed',
    steer,
    error: { code: 'steering_not_supported' },
  });
  server.worker.say({ text: 'Half', finish: 'FAILED' });
  expect(await ask({ input: 'Hi' })).toMatchObject({ status: 'failed' });
  expect(await ask({ input: 'Hi' })).toMatchObject({ status: 'completed' });
});

it('obeys the key, Host and Origin guards', async () => {
  expect(await handshake({})).toBe('401 invalid_api_key');
  expect(await handshake({ authorization, host: 'rebound.example' })).toBe('403 host_not_allowed');
  expect(await handshake({ authorization, origin: 'https://other.example' })).toBe('403 origin_not_allowed');
  expect(await handshake({ authorization, origin: 'https://app.example' })).toBe('open');
});

it('serves a POST that offers an upgrade to HTTP/2', async () => {
  const headers = { authorization, connection: 'Upgrade, HTTP2-Settings', upgrade: 'h2c', 'http2-settings': '' };
  const [reply] = await once(
    request(`${server.url}/v1/responses`, { method: 'POST', headers }).end('{"input":"Hi"}'),
    'response',
  );
  expect(JSON.parse(Buffer.concat(await reply.toArray()).toString())).toMatchObject({ status: 'completed' });
});

it('obeys the limits on sockets, on a message and on waiting messages', async () => {
  const [large, hasty, third] = [connect(), connect(), connect()];
  for (const each of [large, hasty, third]) await each.ask({ input: [], generate: false, store: false });
  expect(await handshake({ authorization })).toBe('429 queue_full');
  large.send({ input: 'x'.repeat(70_000) });
  expect(await large.closed).toBe(1009);
  server.worker.say({ text: '', hold: true });
  hasty.send({ input: 'Hi' });
  await eventually(() => expect(server.worker.journal).toEqual(['generate']));
  for (let count = 0; count < 17; count++) hasty.send({ input: 'Hi' });
  expect(await hasty.closed).toBe(1008);
  await eventually(() => expect(server.worker.journal).toEqual(['generate', 'cancel', 'closing']));
});

it('drops a client that does not read', async () => {
  const socket = new WebSocket(`${server.url}/v1/responses`, { headers: { authorization } });
  onTestFinished(() => socket.terminate());
  await once(socket, 'open');
  socket.pause();
  socket.on('error', () => {});
  server.worker.say({ text: '', hold: true });
  // Each heartbeat repeats the response, which echoes this.
  socket.send(JSON.stringify({ type: 'response.create', input: 'Hi', store: false, user: 'x'.repeat(60_000) }));
  await eventually(() => expect(server.worker.journal).toEqual(['generate', 'cancel', 'closing']));
  expect(server.log('client_not_reading')).toHaveLength(1);
});

it('ends after its lifetime', async () => {
  const sockets = new WebSocketServer({ host: '127.0.0.1', port: 0 });
  onTestFinished(() => sockets.close());
  await once(sockets, 'listening');
  const options = { heartbeatMs: 1000, lifetimeMs: 1, stopping: new AbortController().signal };
  sockets.on('connection', (socket) =>
    new SocketSession(socket, responseSocketRoute.handle().socket, {}, options).run(),
  );
  const [message] = await once(new WebSocket(`ws://127.0.0.1:${sockets.address().port}`), 'message');
  expect(JSON.parse(message)).toMatchObject({ status: 400, error: { code: 'websocket_connection_limit_reached' } });
});

it('closes at shutdown, once its response has ended', async () => {
  const [idle, busy] = [connect(), connect()];
  await idle.ask({ input: 'Hi' });
  const { open, opened } = gate();
  server.worker.say({ text: 'Last', hold: opened });
  busy.send({ input: 'Hi' });
  await eventually(() => expect(server.worker.requests).toHaveLength(2));
  server.child.kill('SIGTERM');
  expect(await idle.closed).toBe(1001);
  open();
  expect(await busy.next()).toMatchObject({ status: 'completed' });
  expect(await busy.closed).toBe(1001);
  expect(await server.exited).toMatchObject({ status: 0 });
});
