/** Parts that load on first use, in a server that has run out of file descriptors for a while. */
import { execFileSync } from 'node:child_process';
import { Agent, request } from 'undici';
import { expect, it, onTestFinished } from 'vitest';
import { scratchFolders } from '../checkpoint/scratch.js';
import { dataUrl, imagePart, noisy, png } from '../images/pictures.js';
import { user } from '../support/server/serve.js';
import { tinyVisionGgufs } from '../support/tiny-vision.js';
import { serveForTest, workerPid } from './support.js';

const scratch = scratchFolders();

it('loads each part once there are descriptors again', async ({ skip }) => {
  if (process.platform !== 'linux') skip('it needs prlimit');
  const server = await serveForTest([scratch(tinyVisionGgufs('muse')), '--threads', '1']);
  const pids = [server.child.pid, await workerPid(server)];
  const limitFiles = (count: number) =>
    pids.map((pid) => execFileSync('prlimit', [`--pid=${pid}`, `--nofile=${count}:`]));
  // One connection, which is open before the descriptors run out.
  const dispatcher = new Agent({ connections: 1, keepAliveTimeout: 60_000 });
  onTestFinished(() => dispatcher.close());
  const statusOf = async (path: string, body?: object) => {
    const reply = await request(server.url + path, {
      dispatcher,
      method: body ? 'POST' : 'GET',
      body: JSON.stringify(body),
    });
    await reply.body.text();
    return reply.statusCode;
  };
  const chat = (content: unknown, more = {}) =>
    statusOf('/v1/chat/completions', { messages: [user(content)], max_tokens: 1, ...more });
  const picture = imagePart(dataUrl(await png(noisy(56, 56))));
  const useAll = async () => ({
    metrics: await statusOf('/metrics'),
    openApi: await statusOf('/openapi.json'),
    image: await chat([picture]),
    grammar: await chat('Hi', { response_format: { type: 'json_object' } }),
    file: await chat([{ type: 'file', file: { filename: 'a.txt', file_data: 'data:text/plain;base64,SGk=' } }]),
  });
  expect(await chat('Hi')).toBe(200);

  limitFiles(3);
  const starved = await useAll().finally(() => limitFiles(1024));
  expect(Object.entries(starved).filter(([, status]) => status < 500)).toEqual([]);
  expect(await useAll()).toEqual({ metrics: 200, openApi: 200, image: 200, grammar: 200, file: 200 });
  expect(server.log('worker_down')).toEqual([]);
});
