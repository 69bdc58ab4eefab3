import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { createServer, type ServerResponse } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test, vi } from 'vitest';
import { type DownloadProgress, type ResolveOptions, resolveModel } from '../../src/checkpoint/resolve.js';
import { compiledPath } from '../../src/paths.js';
import { tinyModel } from '../support/tiny-model.js';
import { startMockHub } from './mock-hub.js';
import { scratchFolders } from './scratch.js';

const scratch = scratchFolders();
const model = readFileSync(tinyModel({ format: 'gguf' }));
const half = 300_000;

async function setUp(extraEnv = {}) {
  const hub = await startMockHub({ 'tiny.gguf': model });
  const env = { HF_ENDPOINT: hub.url, REKINDLE_CACHE: scratch(), HOME: scratch(), ...extraEnv };
  const blobs = join(env.REKINDLE_CACHE, 'hub/v1/acme/tiny/blobs');
  const blobSizes = () => readdirSync(blobs).map((name) => statSync(join(blobs, name)).size);
  return {
    hub,
    blobSizes,
    /** Checks the bytes too. */
    async pull(options: ResolveOptions = {}) {
      const { path } = await resolveModel('acme/tiny', { env, ...options });
      expect(readFileSync(path).equals(model)).toBe(true);
      return path;
    },
    spawnPull(name = 'acme/tiny', ...flags: string[]) {
      const child = spawn(process.execPath, [compiledPath('cli/main.js'), 'pull', name, ...flags], { env });
      onTestFinished(() => void child.kill('SIGKILL'));
      return { child, result: Promise.all([text(child.stdout), text(child.stderr), once(child, 'exit')]) };
    },
    /** The next download gets `start`, and then waits. Resolves once that is on disk. */
    async holdNext(start = model.subarray(0, half)) {
      const response = await new Promise<ServerResponse>((resolve) => {
        hub.intercept = (_path, _bytes, held) => {
          hub.intercept = undefined;
          held.write(start);
          resolve(held);
          return true;
        };
      });
      await vi.waitFor(() => expect(blobSizes()).toEqual([half]), { timeout: 60_000 });
      return response;
    },
    ranges: () => hub.requests.filter(({ url }) => url.includes('/resolve/')).map(({ range }) => range),
  };
}

test('a broken connection is resumed, with progress', async () => {
  const { pull, holdNext, ranges } = await setUp();
  const progress: DownloadProgress[] = [];
  await Promise.all([holdNext().then((held) => held.destroy()), pull({ onProgress: (step) => progress.push(step) })]);
  expect(ranges()).toEqual([undefined, `bytes=${half}-`]);
  const received = progress.map(({ receivedBytes }) => receivedBytes);
  expect(received).toContain(half);
  expect(received).toEqual(received.toSorted((a, b) => a - b));
  expect(progress.at(-1)).toEqual({
    file: 'tiny.gguf',
    phase: 'done',
    receivedBytes: model.length,
    totalBytes: model.length,
  });
});

test('a server that ignores the range starts the file again', async () => {
  const { hub, pull, holdNext } = await setUp();
  const breaking = holdNext().then((held) => {
    hub.intercept = (_path, bytes, response) => Boolean(response.end(bytes));
    held.destroy();
  });
  await Promise.all([breaking, pull()]);
});

test('a silent server is given up on', async () => {
  const { hub, pull } = await setUp({ HF_HUB_DOWNLOAD_TIMEOUT: '0.05', REKINDLE_RETRY_SECONDS: '0.1' });
  hub.intercept = () => true;
  await expect(pull()).rejects.toThrow(/tiny\.gguf did not download: .*no data for 0\.05 s/);
});

test.each([
  ['its checksum is not the one that the hub lists', Buffer.alloc(model.length)],
  ['the hub sent more than', Buffer.alloc(model.length + 1)],
])('wrong bytes are not kept: %s', async (message, wrong) => {
  const { hub, pull, blobSizes } = await setUp();
  hub.intercept = (_path, _bytes, response) => Boolean(response.end(wrong));
  await expect(pull()).rejects.toThrow(message);
  expect(blobSizes().filter(Boolean)).toEqual([]);
  hub.intercept = undefined;
  await pull();
});

test('a cancelled download that left wrong bytes is fetched again', async () => {
  const { pull, holdNext, ranges } = await setUp();
  const cancel = new AbortController();
  const cancelling = holdNext(Buffer.alloc(half)).then(() => cancel.abort(new Error('enough')));
  await Promise.all([cancelling, expect(pull({ signal: cancel.signal })).rejects.toThrow(/^enough$/)]);
  await pull();
  expect(ranges()).toEqual([undefined, `bytes=${half}-`, undefined]);
});

test('the token goes to the hub, and not to where it redirects', async () => {
  const { hub, pull } = await setUp({ HF_TOKEN: 'made-up\n' });
  const storage = await startMockHub(hub.files);
  const location = `${storage.url}/acme/tiny/resolve/${storage.commit}/tiny.gguf`;
  hub.intercept = (_path, _bytes, response) => Boolean(response.writeHead(302, { location }).end());
  await pull();
  expect(hub.requests.map(({ authorization }) => authorization)).toEqual(Array(3).fill('Bearer made-up'));
  expect(storage.requests.map(({ authorization }) => authorization)).toEqual([undefined]);
});

test('a refresh follows the hub, and fetches only what is new or damaged', async () => {
  const { hub, pull } = await setUp();
  const first = await pull();
  hub.commit = 'b'.repeat(40);
  expect(await pull()).toBe(first);
  const second = await pull({ refresh: true });
  expect([second.includes(hub.commit), await pull(), hub.downloads().length]).toEqual([true, second, 1]);
  writeFileSync(second, Buffer.alloc(model.length));
  await pull({ refresh: true });
  truncateSync(second, 10);
  await pull();
  expect(hub.downloads()).toHaveLength(3);
});

test('pulls that start together download once', async () => {
  const { hub, pull } = await setUp();
  await Promise.all([pull(), pull(), pull()]);
  expect(hub.downloads()).toEqual(['tiny.gguf']);
});

test.each([
  ['finishes', [undefined]],
  ['is killed', [undefined, `bytes=${half}-`]],
])('a second process waits for the first, which %s', async (fate, expectedRanges) => {
  const { pull, spawnPull, holdNext, ranges, blobSizes } = await setUp();
  const { child, result } = spawnPull();
  const held = await holdNext();
  const endFirst = () =>
    fate === 'finishes' ? held.writableEnded || held.end(model.subarray(half)) : child.kill('SIGKILL');
  const path = await pull({ onProgress: ({ phase }) => phase === 'waiting' && endFirst() });
  expect(await result).toEqual(fate === 'finishes' ? [`${path}\n`, '', [0, null]] : ['', '', [null, 'SIGKILL']]);
  expect([ranges(), blobSizes()]).toEqual([expectedRanges, [model.length]]);
});

test('rekindle pull fails with one line', async () => {
  const [output, errors, [status]] = await (await setUp()).spawnPull('acme/tiny:Q9').result;
  expect([output, status]).toEqual(['', 1]);
  expect(errors).toMatch(/^.*no GGUF file matches "Q9".*\n$/);
});

const embedder = { 'onnx/model.onnx': Buffer.alloc(9), 'tokenizer.json': {} };

test.each([
  ['ONNX alone', { ...embedder, 'config.json': { architectures: ['BertModel'] } }, []],
  ['safetensors too', { ...embedder, 'model.safetensors': model, 'config.json': { model_type: 'bert' } }, []],
  ['a language model too', { ...embedder, 'tiny.gguf': model }, ['--embedding']],
])('rekindle pull gets an embedding model from a repository with %s', async (_, files, flags) => {
  const { hub, spawnPull } = await setUp();
  hub.files = files;
  const [output, errors] = await spawnPull('acme/tiny', ...flags).result;
  expect([errors, statSync(join(output.trim(), 'onnx/model.onnx')).size]).toEqual(['', 9]);
  expect(hub.downloads().filter((path) => /safetensors|gguf/.test(path))).toEqual([]);
});

test('a language model in ONNX is not taken for an embedding model', async () => {
  const { hub, pull } = await setUp();
  hub.files = { ...embedder, 'config.json': { architectures: ['GPT2LMHeadModel'] } };
  await expect(pull()).rejects.toThrow('neither a GGUF model nor safetensors');
});

test.each([true, false])('a gated GGUF says how to log in (announced: %s)', async (isAnnounced) => {
  const HF_HOME = scratch();
  const { hub, pull } = await setUp({ HF_HOME });
  hub.gate = { token: 'made-up', isAnnounced };
  await expect(pull()).rejects.toThrow(
    `cannot get acme/tiny: the model is gated: accept its terms at ${hub.url}/acme/tiny, and set HF_TOKEN or run "hf auth login"`,
  );
  writeFileSync(join(HF_HOME, 'token'), 'wrong');
  await expect(pull()).rejects.toThrow(/gated.*check HF_TOKEN/);
  writeFileSync(join(HF_HOME, 'token'), 'made-up\n');
  await pull();
});

test.each([
  [{}, 'Bearer stored'],
  [{ HF_TOKEN: 'given' }, 'Bearer given'],
  [{ HF_TOKEN_PATH: '~/other' }, 'Bearer other'],
  [{ HF_HUB_DISABLE_IMPLICIT_TOKEN: '1' }, undefined],
])('with %j the token is %s', async (env, authorization) => {
  const { hub, pull } = await setUp({
    HOME: scratch({ '.cache/huggingface/token': 'stored', other: 'other' }),
    ...env,
  });
  await pull();
  expect(hub.requests[0].authorization).toBe(authorization);
});

test.each(['HTTP_PROXY', 'all_proxy'])('%s is obeyed, unless NO_PROXY names the hub', async (variable) => {
  // The mock reads only the path of a request, so a second one can answer as a caching proxy would.
  const proxy = await startMockHub({ 'tiny.gguf': model });
  const through = await setUp({ [variable]: proxy.url.replace('http://', '') });
  await through.pull();
  expect([through.hub.requests, proxy.downloads()]).toEqual([[], ['tiny.gguf']]);
  const past = await setUp({ [variable]: proxy.url, NO_PROXY: '127.0.0.1' });
  await past.pull();
  expect([past.hub.downloads(), proxy.downloads()]).toEqual([['tiny.gguf'], ['tiny.gguf']]);
});

test('HTTPS_PROXY is asked for a tunnel, and its refusal is reported', async () => {
  const tunnels: string[] = [];
  const proxy = createServer().on('connect', ({ url }, socket) => {
    tunnels.push(url);
    socket.end('HTTP/1.1 403 Forbidden\r\n\r\n');
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void proxy.close());
  const { host } = new URL((await startMockHub({})).url);
  const { pull } = await setUp({
    HF_ENDPOINT: `https://${host}`,
    HTTPS_PROXY: `http://127.0.0.1:${proxy.address().port}`,
  });
  await expect(pull()).rejects.toThrow(/Proxy response \(403\)/);
  expect(tunnels).toEqual([host]);
});

test('a proxy that is no URL is named, without its password', async () => {
  const { pull } = await setUp({ HTTPS_PROXY: 'ftp://me:secret@127.0.0.1' });
  await expect(pull()).rejects.toThrow(/: HTTPS_PROXY must be an http, https or socks5 URL$/);
});
