import { hostname } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { accessOf } from '../../src/cli/serve/access.js';
import { createApp } from '../../src/http/app.js';
import { Listener } from '../../src/http/listener.js';
import { createLog } from '../../src/http/log.js';
import { Meter } from '../../src/http/metrics/meter.js';
import { OPERATIONS } from '../../src/http/openapi/operations.js';
import { type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { launch, scratchFolder, user } from '../support/server/serve.js';
import { forged } from './forged.js';

const key = { authorization: 'Bearer sesame' };
const chat = { messages: [user('Hi')] };

describe('on loopback, with a key', () => {
  let server: ScriptedServer;
  beforeAll(async () => {
    const origins = ['--allowed-origin', 'https://app.example:443/,http://localhost:*', '--allowed-origin', 'ide://*'];
    const flags = ['--allowed-host', 'llm.example,*.wild.example', ...origins];
    server = await serveScripted(flags, {}, { REKINDLE_API_KEY: 'sesame\r\n' });
  });
  afterAll(() => server.stop());
  const status = async (headers: object, path = '/v1/models') => (await forged(server.url, path, headers)).status;

  it('every route but /health needs the key', async () => {
    for (const { route } of OPERATIONS) {
      const [method, path] = route.replace(/\{\w+\}/g, 'x').split(' ');
      const reply = await forged(server.url, path, { authorization: 'Bearer sesam' }, undefined, method);
      expect([route, reply.status]).toEqual([route, path === '/health' ? 200 : 401]);
    }
    expect([await status(key), await status({ 'x-api-key': 'sesame' }), await status({})]).toEqual([200, 200, 401]);
    expect(await status({}, '/')).toBe(200);
  });

  it.each([
    ...['localhost:1', 'LOCALHOST.', 'a.localhost', '127.3.0.1', '[::1]:8', '0.0.0.0:8', '[::]:8'],
    ...['localhost.localdomain:8', 'ip6-localhost', `${hostname()}:8`, 'llm.example:443', 'a.wild.example'],
  ])('answers to %s', async (host) => expect(await status({ ...key, host })).toBe(200));

  it.each(['evil.example', 'localhost.evil.example', '127.0.0.1.evil.example', 'llmxexample', '192.0.2.1', 'other'])(
    'refuses the host %s on every kind of route',
    async (host) => {
      for (const path of ['/', '/health', '/v1/models']) expect(await status({ ...key, host }, path)).toBe(403);
    },
  );

  it("names the flag, in the API's own shape, and runs nothing", async () => {
    const byHost = await forged(server.url, '/v1/chat/completions', { ...key, host: 'evil.example:1' }, chat);
    expect(JSON.parse(byHost.text).error).toMatchObject({ code: 'host_not_allowed' });
    expect(byHost.text).toMatch(/evil\.example.*--allowed-host/);
    const byOrigin = await forged(server.url, '/v1/messages', { ...key, origin: 'https://evil.example' }, chat);
    expect(JSON.parse(byOrigin.text).error).toMatchObject({ type: 'permission_error' });
    expect(byOrigin.text).toContain('--allowed-origin');
    expect(server.worker.requests).toEqual([]);
  });

  it.each([
    'https://evil.example',
    'null',
    'http://127.0.0.1:1',
    'http://app.example',
    'https://app.example.evil.example',
  ])('refuses the origin %s, and its preflight', async (origin) => {
    for (const method of ['GET', 'OPTIONS']) {
      const reply = await forged(server.url, '/v1/models', { ...key, origin }, undefined, method);
      expect([reply.status, reply.headers['access-control-allow-origin']]).toEqual([403, undefined]);
    }
  });

  it('takes its own page, and a desktop program that has the key', async () => {
    expect(await status({ ...key, origin: server.url })).toBe(200);
    expect(await status({ ...key, origin: 'https://llm.example', host: 'llm.example' })).toBe(200);
    expect([await status({ ...key, origin: 'app://.' }), await status({ origin: 'app://.' })]).toEqual([200, 403]);
  });

  it.each(['https://app.example', 'http://localhost:3000', 'ide://abc'])('gives %s CORS', async (origin) => {
    const asked = { 'access-control-request-method': 'POST', 'access-control-request-headers': 'authorization,x-a' };
    const preflight = await forged(server.url, '/v1/chat/completions', { origin, ...asked }, undefined, 'OPTIONS');
    expect(preflight.status).toBe(204);
    expect(preflight.headers['access-control-allow-headers']).toBe('authorization,x-a');
    expect(preflight.headers['access-control-allow-methods']).toMatch(/POST.*DELETE/);
    const send = (headers: object, body: object) =>
      forged(server.url, '/v1/chat/completions', { origin, ...headers }, body);
    const replies = [
      preflight,
      await send(key, chat),
      await send(key, { ...chat, stream: true }),
      await send({}, chat),
    ];
    expect(replies.map(({ status }) => status)).toEqual([204, 200, 200, 401]);
    for (const { headers } of replies) {
      expect(headers).toMatchObject({ 'access-control-allow-origin': origin, vary: 'Origin' });
    }
  });
});

/** The guards that these flags give, on a loopback port or a socket. With no model, a request that passes gets 503. */
async function guardedAs(flags: object, address: object = { host: '127.0.0.1', port: 0 }) {
  const access = await accessOf({ apiKey: '', ...flags });
  const listener = await Listener.open(address);
  onTestFinished(() => listener.drain(0).then(() => listener.close()));
  const log = createLog('silent');
  await listener.serve(createApp({ backend: () => undefined, access, meter: new Meter(), heartbeatMs: 1000, log }));
  return async (headers: object, path = '/v1/models') => (await forged(listener.url, path, headers)).status;
}

describe('beyond loopback', () => {
  const ownNames = ['192.0.2.7:8000', '[2001:db8::7]', hostname(), 'rekindle:8000', 'box.local', 'llm.default.svc'];

  it.each(['0.0.0.0', '::', '192.0.2.7'])('%s needs a key or the opt-out', async (host) => {
    await expect(accessOf({ host, apiKey: ' ' })).rejects.toThrow(/REKINDLE_API_KEY or --api-key.*--allow-no-key/);
  });

  it('says so in one line, before it listens', async () => {
    const { status, stderr } = await launch(['serve', './none.gguf', '--host', '192.0.2.7']).exited;
    expect([status, stderr]).toEqual([1, [expect.stringMatching(/^rekindle: --host 192\.0\.2\.7 .*--allow-no-key/)]]);
  });

  it.each(['localhost', '127.0.0.2', '::1'])('%s needs neither', async (host) => {
    expect(await accessOf({ host, apiKey: '' })).toMatchObject({ reach: 'loopback' });
  });

  it('answers to addresses and private names, and to any name from a client with the key', async () => {
    const status = await guardedAs({ host: '0.0.0.0', apiKey: 'sesame' });
    for (const host of ownNames) {
      expect([host, await status({ host }), await status({ host }, '/health')]).toEqual([host, 401, 503]);
    }
    expect(await status({ host: 'llm.example', ...key })).toBe(503);
    expect(await status({ host: 'llm.example', authorization: 'Bearer guess' })).toBe(403);
    expect(await status({ host: 'box.local', origin: 'http://box.local', ...key })).toBe(503);
    expect(await status({ host: 'box.local', origin: 'http://other.local', ...key })).toBe(403);
  });

  it('without a key, refuses a public name whatever is offered', async () => {
    const status = await guardedAs({ host: '0.0.0.0', allowNoKey: true });
    for (const host of ownNames) expect([host, await status({ host })]).toEqual([host, 503]);
    expect(await status({ host: 'evil.example', origin: 'http://evil.example', ...key })).toBe(403);
  });
});

it('takes any Host on a Unix socket, and anything where the flags say *', async () => {
  const folder = scratchFolder();
  onTestFinished(folder.remove);
  const path = join(folder.path, 's');
  const onSocket = await guardedAs({ uds: path, host: '127.0.0.1' }, { path });
  expect([await onSocket({ host: 'a.example' }), await onSocket({ origin: 'https://a.example' })]).toEqual([503, 403]);
  const open = await guardedAs({ host: '127.0.0.1', allowedHost: ['*'], allowedOrigin: ['*'] });
  expect(await open({ host: 'a.example', origin: 'https://b.example' })).toBe(503);
});
