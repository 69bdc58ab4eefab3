/** A paused process, as by Ctrl-Z or a suspended laptop. */
import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { Hono } from 'hono';
import { expect, it, onTestFinished } from 'vitest';
import { Listener } from '../../src/http/listener.js';
import { startStopwatch, startTimer } from '../../src/time-limit.js';
import { scratchFolder, user } from '../support/server/serve.js';
import { plainTemplate } from '../support/server/templates.js';
import { tinyModel } from '../support/tiny-model.js';
import { health, serveForTest, workerPid } from './support.js';

const block = (ms: number) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

it('fails no render, grammar or probe that a pause interrupts, and restarts no worker', async () => {
  const folder = scratchFolder();
  onTestFinished(folder.remove);
  const slow = '{% if slow %}{% for i in range(20000) %}{{ i | string | length * "" }}{% endfor %}{% endif %}';
  const limits = ['--template-timeout', '5', '--grammar-timeout', '5', '--hang-timeout', '5'];
  const template = ['--chat-template', folder.file('slow.jinja', slow + plainTemplate)];
  const server = await serveForTest([tinyModel(), '--threads', '1', ...template, ...limits]);
  const pids = [server.child.pid, await workerPid(server)];
  const signal = (name: string) => pids.map((pid) => process.kill(pid, name));
  let seed = 0;
  const ask = async (fields: object) =>
    (await server.post('/v1/chat/completions', { messages: [user('Hi')], max_tokens: 1, ...fields })).status;
  const works = [
    () => ask({ chat_template_kwargs: { slow: true } }),
    () => ask({ response_format: { type: 'json_schema', json_schema: { name: 'n', schema: { const: seed++ } } } }),
    () => health(server),
  ];
  await Promise.all(works.map((work) => work()));

  let isPauseOver = false;
  const statuses = new Set<number>();
  const clients = [...works, ...works].map(async (work) => {
    while (!isPauseOver) statuses.add(await work());
  });
  await sleep(300);
  signal('SIGSTOP');
  await sleep(5500);
  isPauseOver = true;
  signal('SIGCONT');
  await Promise.all(clients);
  expect([...statuses]).toEqual([200]);
  expect(server.log('worker_down')).toEqual([]);
});

it('lets a timer run on behind a pause, and then expire', async () => {
  const order: string[] = [];
  const expired = new Promise((resolve) => startTimer(100, () => resolve(order.push('expired'))));
  const next = sleep(150).then(() => order.push('a later timer'));
  block(200);
  await Promise.all([expired, next]);
  expect(order).toEqual(['a later timer', 'expired']);
});

it('leaves a pause out of the time of a computation', () => {
  const elapsedMs = startStopwatch();
  block(500);
  expect(elapsedMs()).toBeLessThan(400);
});

it('reads what a client sent during a pause, and still drops one that stays silent', async () => {
  const listener = await Listener.open({ host: '127.0.0.1', port: 0 });
  onTestFinished(() => listener.drain(0).then(() => listener.close()));
  listener.server.timeout = 300;
  await listener.serve(new Hono().get('/', (context) => context.text('here')));
  const open = async () => {
    const socket = connect(Number(new URL(listener.url).port), '127.0.0.1');
    await Promise.all([once(socket, 'connect'), once(listener.server, 'connection')]);
    return socket;
  };
  const [speaker, silent] = [await open(), await open()];
  await new Promise(setImmediate);
  speaker.write('GET / HTTP/1.1\r\nHost: localhost\r\n\r\n');
  block(400);
  const [[reply]] = await Promise.all([once(speaker, 'data'), once(silent.resume(), 'close')]);
  expect(String(reply)).toContain('200 OK');
});
