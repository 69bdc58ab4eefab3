import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { logRefusal, toRequestError } from '../../src/api/errors.js';
import { createLog } from '../../src/http/log.js';
import { RequestError } from '../../src/turn/errors.js';
import { type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { eventually, user } from '../support/server/serve.js';

function capture(format: string, isTTY: boolean) {
  const lines: string[] = [];
  const write = (text: string) => lines.push(...text.trimEnd().split('\n'));
  return { lines, log: createLog('info', format, { write, isTTY }) };
}

describe('a refusal', () => {
  const SECRET = 'a private word';
  const headers = { authorization: 'Bearer key' };
  const chat = { messages: [user(SECRET)], model: 'org/model', max_tokens: 9 };
  const stream = { stream: true };
  let server: ScriptedServer;
  beforeAll(async () => {
    server = await serveScripted(['--api-key', 'key']);
  });
  afterAll(() => server.stop());

  const [CHAT, MESSAGES, RESPONSES] = ['/v1/chat/completions', '/v1/messages', '/v1/responses'];
  const origin = { ...headers, origin: 'https://editor.example' };
  it.each([
    ['a wrong key', CHAT, chat, {}, { status: 401, code: 'invalid_api_key' }],
    [
      'an origin',
      CHAT,
      chat,
      origin,
      { status: 403, code: 'origin_not_allowed', cause: expect.stringContaining('editor.example') },
    ],
    [
      'an unknown route',
      '/v1/chat?key=a',
      chat,
      headers,
      { route: 'other', path: '/v1/chat', status: 404, code: 'not_found' },
    ],
    ['an id', '/v1/responses/resp_1/cancel', {}, headers, { route: '/v1/responses/{id}/cancel', status: 404 }],
    ['a bad value', CHAT, { messages: [user([{ type: SECRET }])] }, headers, { status: 400, code: 'invalid_value' }],
    ['a bad event', '/v1/sessions/s/events', '{', headers, { route: '/v1/sessions/{id}/events', status: 400 }],
    ['a failed chat stream', CHAT, { ...chat, ...stream }, headers, { status: 500 }],
    ['a failed Messages stream', MESSAGES, { ...chat, ...stream }, headers, { status: 500 }],
    ['a failed Responses stream', RESPONSES, { input: SECRET, ...stream }, headers, { status: 500 }],
    ['a failed response', RESPONSES, { input: SECRET }, headers, { status: 500 }],
  ])('is logged once for %s, with no prompt text', async (_, path, body, headers, entry) => {
    server.worker.clear();
    server.worker.say({ text: 'a', finish: 'FAILED' });
    server.stderr.length = 0;
    await (await server.post(path, body, { headers })).text();
    // The log is in order, so this turn's entry comes behind all of that request's.
    server.worker.clear();
    await (await server.post(CHAT, chat, { headers: { authorization: 'Bearer key' } })).text();
    await eventually(() => expect(server.log('llm_turn_stats').at(-1).finish_reason).toBe('stop'));
    expect(server.log('request_refused')).toMatchObject([
      { method: 'POST', route: path, code: expect.any(String), ...entry },
    ]);
    expect(server.stderr.join()).not.toMatch(/private word|resp_1\b|key=/);
  });
});

it('bounds a flood of one refusal, counts the rest, and still shows another', () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const { log, lines } = capture('json', true);
  const refuse = (route: string, code: string) => logRefusal(new RequestError(404, code, ''), log.child({ route }));
  const entries = () => lines.splice(0).map((line) => JSON.parse(line));
  for (let sent = 0; sent < 1000; sent++) refuse('other', 'not_found');
  refuse('/v1/models', 'model_not_found');
  expect(entries().map(({ code }) => code)).toEqual([...Array(5).fill('not_found'), 'model_not_found']);
  vi.advanceTimersByTime(10_000);
  refuse('other', 'not_found');
  expect(entries().map(({ route, status, repeats }) => [route, status, repeats])).toEqual([
    ['other', 404, 995],
    ['other', 404, undefined],
  ]);
});

describe('the text form', () => {
  const withoutClock = (lines: string[]) => lines.map((line) => line.replace(/^\d\d:\d\d:\d\d /, ''));

  it.each([
    ['auto', true, false],
    ['auto', false, true],
    ['text', false, false],
    ['json', true, true],
  ])('--log-format %s, on a terminal: %s, is JSON: %s', (format, isTTY, isJson) => {
    const { log, lines } = capture(format, isTTY);
    log.info({ worker_pid: 7 }, 'server_ready');
    expect(withoutClock(lines)).toEqual([
      isJson ? expect.stringMatching(/^\{.*"server_ready"\}$/) : 'INFO  server ready worker_pid=7',
    ]);
  });

  it("tells a prefill's progress and what is left", () => {
    const { log, lines } = capture('text', false);
    log.info({ id: 'chatcmpl-1', total: 9000, cached: 1000, processed: 3000, ms: 5000 }, 'prefill_progress');
    expect(withoutClock(lines)).toEqual([
      'INFO  chatcmpl-1: reading the prompt, 3,000 of 9,000 tokens (33%), 400 tok/s, about 15 s left',
    ]);
  });

  it('lets no outside text start a line or steer the terminal', () => {
    const { log, lines } = capture('text', false);
    const forged = '\x1b[2J\n00:00:00 INFO  forged';
    log.warn({ line: forged }, 'worker_output');
    toRequestError(new Error(forged), log.child({ path: forged }));
    expect(lines.filter((line) => /^00:00:00 INFO|\p{Cc}/u.test(line))).toEqual([]);
    expect(lines).toContainEqual(expect.stringMatching(/^ +at .*log\.test/));
  });

  it("tells a server's turns and refusals", async () => {
    const server = await serveScripted(['--log-format', 'text']);
    onTestFinished(server.stop);
    const { id } = await server.client.completions.create({ prompt: 'abcdef', session_id: 's' });
    await server.post('/v1/chat', {});
    await eventually(() => expect(server.stderr.at(-1)).toContain('WARN'));
    expect(withoutClock(server.stderr.slice(-2))).toEqual([
      `INFO  ${id} session s: prompt 6, cached 2 (mismatch at token 2 in message 0) | read 4 in 10 ms, 400 tok/s | wrote 3 in 100 ms, 20.0 tok/s | stop`,
      'WARN  refused POST /v1/chat: 404 not_found',
    ]);
  });
});
