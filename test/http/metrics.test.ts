import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { activity as activitySchema } from '../../src/http/openapi/replies.js';
import { serveScripted } from '../support/server/scripted-worker.js';
import { eventually, type Server, scratchFolder, serve, user } from '../support/server/serve.js';
import { tinyModel } from '../support/tiny-model.js';

const activityOf = async ({ url }: Server) => (await fetch(`${url}/v1/activity`)).json();

async function scrape({ url }: Server): Promise<Record<string, number>> {
  const lines = (await (await fetch(`${url}/metrics`)).text()).split('\n').filter((line) => /^\w/.test(line));
  return Object.fromEntries(
    lines.map((line) => line.match(/^(?:rekindle_)?(.*) (\S+)$/)).map(([, name, value]) => [name, Number(value)]),
  );
}

describe('with a real worker', () => {
  let server: Server;
  beforeAll(async () => {
    server = await serve([tinyModel(), '--threads', '1', '--draft-length', '2']);
  });
  afterAll(() => server.stop());
  const text = 'A secret. '.repeat(12);

  it('counts what the replies of every API say', async () => {
    const ask = async (path: string, body: object) => (await server.post(path, { temperature: 0, ...body })).json();
    const replies = {
      chat: await ask('/v1/chat/completions', { messages: [user(text)], max_tokens: 40, session_id: 'my-session' }),
      messages: await ask('/v1/messages', { messages: [user(text)], max_tokens: 5 }),
      responses: await ask('/v1/responses', { input: `${text}More.`, max_output_tokens: 5 }),
      completions: await ask('/v1/completions', { prompt: text, max_tokens: 5 }),
    };
    const [metrics, activity] = [await scrape(server), await activityOf(server)];
    const all = Object.values(replies).map(({ timings }) => timings);
    const sum = (name: string) => all.reduce((total, timings) => total + timings[name], 0);
    for (const [api, { timings, usage }] of Object.entries(replies)) {
      expect(metrics).toMatchObject({
        [`prompt_tokens_total{api="${api}"}`]: timings.cached_tokens + timings.prefill_tokens,
        [`cached_tokens_total{api="${api}"}`]: timings.cached_tokens,
        [`completion_tokens_total{api="${api}"}`]: usage.completion_tokens ?? usage.output_tokens,
        [`reuse_total{reason="${timings.reuse_reason}"}`]: all.filter(
          (each) => each.reuse_reason === timings.reuse_reason,
        ).length,
      });
    }
    expect(Math.min(sum('cached_tokens'), sum('drafted_tokens'))).toBeGreaterThan(0);
    const drafts = { drafted_tokens_total: sum('drafted_tokens'), accepted_tokens_total: sum('accepted_tokens') };
    expect(metrics).toMatchObject({
      ...drafts,
      first_token_seconds_count: 4,
      worker_up: 1,
      sessions: expect.any(Number),
    });
    expect(metrics.first_token_seconds_sum).toBeGreaterThan(sum('prefill_ms') / 1000);
    const { freePages, cachedPages } = await server.workerStats();
    expect(metrics).toMatchObject({ 'kv_pages{state="free"}': freePages, 'kv_pages{state="cached"}': cachedPages });

    activitySchema.parse(activity);
    expect(activity.turns.toReversed()).toMatchObject(
      Object.entries(replies).map(([api, { timings }]) => ({ api, timings })),
    );
    expect(activity.totals).toMatchObject({ turns: 4, cached_tokens: sum('cached_tokens') });
    expect(JSON.stringify([metrics, activity])).not.toMatch(new RegExp(`secret|my-session|${replies.responses.id}`));
  });

  it('makes no label of what a client sends', async () => {
    for (const path of ['/mine', '/v1/responses/mine', '/v1/models/mine']) await fetch(server.url + path);
    await fetch(`${server.url}/v1/models`, { method: 'PUT' });
    const metrics = await scrape(server);
    expect(metrics).toMatchObject({
      'http_requests_total{method="other",route="other",status="404"}': 2,
      'http_requests_total{method="GET",route="/v1/responses/{id}",status="404"}': 1,
      'http_requests_total{method="GET",route="/v1/models/{id}",status="404"}': 1,
    });
    expect(Object.keys(metrics).join()).not.toContain('mine');
  });
});

it('counts what goes to the disk and comes back from it', async () => {
  const state = scratchFolder();
  onTestFinished(state.remove);
  const afterATurn = async (check: (server: Server, timings) => Promise<unknown>) => {
    const server = await serve([tinyModel(), '--threads', '1', '--state-dir', state.path, '--kv-disk', '64MiB']);
    const { timings } = await server.chat({ messages: [user('Long. '.repeat(60))], max_tokens: 2 });
    await eventually(() => check(server, timings)).finally(server.stop);
  };
  await afterATurn(async (server) =>
    expect((await scrape(server))['disk_pages_total{event="saved"}']).toBeGreaterThan(0),
  );
  await afterATurn(async (server, timings) => {
    const [metrics, activity] = [await scrape(server), await activityOf(server)];
    expect(metrics).toMatchObject({
      'reuse_total{reason="restored"}': 1,
      'restored_tokens_total{api="chat"}': timings.restored_tokens,
      disk_budget_bytes: 64 << 20,
    });
    expect(Math.min(metrics['disk_pages_total{event="restored"}'], activity.engine.disk.bytes)).toBeGreaterThan(0);
    expect(activitySchema.parse(activity)).toEqual(activity);
  });
});

it('shows a turn while it runs, and counts one that is cancelled or loses its worker', async () => {
  const server = await serveScripted();
  onTestFinished(server.stop);
  const begin = async () => {
    server.worker.say({ text: 'Hello', hold: true });
    const stream = await server.chat({ messages: [user('Hi')], stream: true });
    await eventually(async () => expect((await activityOf(server)).running).toMatchObject([{ completion_tokens: 5 }]));
    return stream;
  };
  (await begin()).controller.abort();
  await eventually(async () => expect((await activityOf(server)).running).toEqual([]));
  await begin();
  server.worker.isBroken = true;
  process.kill(server.log('server_ready')[0].worker_pid, 'SIGKILL');
  await eventually(async () => {
    const turns = [{ finish_reason: 'worker_unavailable', timings: null }, { finish_reason: 'cancelled' }];
    expect(await activityOf(server)).toMatchObject({ engine: null, running: [], turns });
  });
  const metrics = await scrape(server);
  expect(metrics).toMatchObject({
    worker_up: 0,
    'turns_total{api="chat",finish_reason="cancelled"}': 1,
    'turns_total{api="chat",finish_reason="worker_unavailable"}': 1,
    'http_requests_total{method="POST",route="/v1/chat/completions",status="499"}': 1,
  });
  expect(metrics).not.toHaveProperty('sessions');
  server.worker.isBroken = false;
  await eventually(async () => expect((await scrape(server)).worker_up).toBe(1));
  expect((await scrape(server))['worker_restarts_total{cause="exited"}']).toBeGreaterThan(0);
});
