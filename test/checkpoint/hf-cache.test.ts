import { createHash } from 'node:crypto';
import { lstatSync, mkdirSync, readdirSync, readFileSync, realpathSync, rmSync, symlinkSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { expect, test } from 'vitest';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { resolveModel } from '../../src/checkpoint/resolve.js';
import { serve, user } from '../support/server/serve.js';
import { tinyFolder } from '../support/tiny/network.js';
import { tinyModel, writeFiles } from '../support/tiny-model.js';
import { tinyVisionGgufs } from '../support/tiny-vision.js';
import { type MockHub, startMockHub } from './mock-hub.js';
import { scratchFolders } from './scratch.js';

const scratch = scratchFolders();
const model = readFileSync(tinyModel({ format: 'gguf' }));

/** Lays `cached` out as `hf download` does. */
async function setUp(files: MockHub['files'], cached = files) {
  const hub = await startMockHub(files);
  const HF_HOME = realpathSync(scratch());
  const folder = writeFiles(join(HF_HOME, 'hub/models--Acme--Tiny'), { 'refs/main': hub.commit });
  for (const [path, content] of Object.entries(cached)) {
    const blob = `blobs/${createHash('sha256')
      .update(Buffer.isBuffer(content) ? content : path)
      .digest('hex')}`;
    writeFiles(folder, { [blob]: content });
    const link = join(folder, 'snapshots', hub.commit, path);
    mkdirSync(dirname(link), { recursive: true });
    symlinkSync(relative(dirname(link), join(folder, blob)), link);
  }
  const env = { HF_ENDPOINT: hub.url, HF_HOME, REKINDLE_CACHE: scratch(), REKINDLE_RETRY_SECONDS: '0' };
  return {
    hub,
    env,
    folder,
    resolve: (extraEnv = {}, options = {}) => resolveModel('acme/tiny', { env: { ...env, ...extraEnv }, ...options }),
    copies: () =>
      readdirSync(env.REKINDLE_CACHE, { recursive: true }).filter(
        (path) => lstatSync(join(env.REKINDLE_CACHE, path)).isFile() && !path.includes('/picks/'),
      ),
  };
}

test('a model in the Hugging Face cache is served offline, with nothing copied', async () => {
  const { hub, env, copies } = await setUp(tinyVisionGgufs('muse'));
  const server = await serve(['acme/tiny', '--text-only'], { ...env, HF_HUB_OFFLINE: '1' });
  const reply = await server.chat({ messages: [user('Hi')], max_tokens: 2 }).finally(server.stop);
  expect([reply.model, hub.requests, copies()]).toEqual(['acme/tiny', [], []]);
  expect(server.stdout.filter((line) => line.startsWith('Vision'))).toEqual([]);
});

test.each([
  ['offline', { HF_HUB_OFFLINE: 'true' }, () => {}],
  ['online', {}, () => {}],
  ['with the hub down', {}, (hub) => hub.close()],
  ['behind a gate', {}, (hub) => Object.assign(hub, { gate: { token: 'made-up', isAnnounced: true } })],
])('a folder and a GGUF are used in place %s', async (_, extraEnv, prepare) => {
  for (const files of [tinyFolder(), { 'Q8_0/m.gguf': model }]) {
    const { hub, resolve, copies } = await setUp(files);
    prepare(hub);
    expect(openCheckpoint((await resolve(extraEnv)).path).spec.layers).toHaveLength(2);
    expect([hub.downloads(), copies()]).toEqual([[], []]);
  }
});

test('only what the snapshot lacks is downloaded, and offline the lack is named', async () => {
  const { 'tokenizer.json': _, ...cached } = tinyFolder();
  const { hub, resolve } = await setUp(tinyFolder(), cached);
  const offline = resolve({ HF_HUB_OFFLINE: '1' }, { needsTokenizer: true });
  await expect(offline).rejects.toThrow(/HF_HUB_OFFLINE is set.*no tokenizer\.json/);
  await resolve();
  expect(hub.downloads()).toEqual(['tokenizer.json']);
});

test('a blob serves a later commit, and is downloaded once it has been deleted', async () => {
  const { hub, folder, resolve } = await setUp({ 'm.gguf': model });
  hub.commit = 'b'.repeat(40);
  expect([dirname(realpathSync((await resolve()).path)), hub.downloads()]).toEqual([join(folder, 'blobs'), []]);
  rmSync(folder, { recursive: true });
  await expect(resolve({ HF_HUB_OFFLINE: '1' })).rejects.toThrow("neither in Rekindle's cache nor in Hugging Face's");
  expect(readFileSync((await resolve()).path).equals(model)).toBe(true);
});

test('a refresh passes over a damaged copy, and leaves it alone', async () => {
  const damaged = Buffer.alloc(model.length);
  const { hub, folder, resolve } = await setUp({ 'm.gguf': model }, { 'm.gguf': damaged });
  expect(readFileSync((await resolve({}, { refresh: true })).path).equals(model)).toBe(true);
  expect(readFileSync(join(folder, 'snapshots', hub.commit, 'm.gguf')).equals(damaged)).toBe(true);
});
