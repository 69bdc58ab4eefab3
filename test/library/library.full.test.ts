import { readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it, onTestFinished } from 'vitest';
import { resolveEmbeddingModel } from '../../src/checkpoint/resolve.js';
import { serveForTest } from '../operations/support.js';
import { peerFolder } from '../support/peer.js';
import { realModel } from '../support/real-model.js';
import { gate, relayWorker, ScriptedWorker } from '../support/server/scripted-worker.js';
import { eventually, type Server, scratchFolder, user } from '../support/server/serve.js';
import { tinyModel, writeFiles } from '../support/tiny-model.js';
import { addManifest, addSnapshot, folderFiles, gguf, homeVariables, stateOf } from './stores.js';

const peer = peerFolder('the swap of real models');
const embedder = await realModel('Xenova/all-MiniLM-L6-v2', resolveEmbeddingModel);

function homeWith(files: object = {}) {
  const { path, remove } = scratchFolder();
  onTestFinished(remove);
  return writeFiles(path, files);
}

const twoModels = () => homeWith({ 'a.gguf': gguf(1), 'b.gguf': gguf(2) });
const library = (home: string, flags: string[], env = {}) =>
  serveForTest(['--library', '--threads', '1', ...flags], { ...homeVariables(home), ...env });
const loaded = async ({ url }: Server) =>
  (await (await fetch(`${url}/v1/activity`)).json()).models.map(({ model }) => model);
const hello = (server: Server, model?: string, fields = {}) =>
  server.chat({ model, messages: [user('Hi')], temperature: 0, max_tokens: 12, ...fields });

it.runIf(peer)("A, B, A with real models: the last turn is restored, with a cold run's bits", async () => {
  const [A, B] = ['SmolLM2-135M-Instruct-Q8_0', 'granite-4.0-350m-Q4_0'];
  const flags = ['--models-dir', join(peer, 'gguf'), '--max-context', '2k'];
  const settings = { temperature: 0, max_tokens: 12, logprobs: true, top_logprobs: 5, session_id: 'agent' };
  const days = Array.from({ length: 12 }, (_, day) => `On day ${day} the ferry carried ${100 + 37 * day} crates.`);
  const opening = [user(`${days.join(' ')} Which day was the busiest?`)];
  const play = async (server: Server, between?: string) => {
    const first = await server.chat({ model: A, messages: opening, ...settings });
    const messages = [...opening, first.choices[0].message, user('And the quietest?')];
    if (between) expect(await server.chat({ model: between, messages, ...settings })).toMatchObject({ model: between });
    return { first, last: await server.chat({ model: A, messages, ...settings }) };
  };
  const { first, last } = await play(await library(homeWith(), flags), B);
  const cold = (await play(await library(homeWith(), [...flags, '--no-warm-resume']))).last;
  expect([last.timings.reuse_reason, cold.timings.cached_tokens]).toEqual(['restored', 0]);
  expect(last.timings.restored_tokens).toBeGreaterThanOrEqual(first.usage.total_tokens - 1);
  expect(last.choices[0].logprobs.content.length).toBeGreaterThan(1);
  expect(last.choices).toEqual(cold.choices);
});

it('serves the model of each store as it serves the file by itself, and changes nothing there', async () => {
  const home = homeWith({ '.lmstudio/models/studio/repo/m-F32.gguf': gguf(3) });
  addSnapshot(join(home, '.cache/huggingface/hub'), 'hf/repo', folderFiles(1));
  addSnapshot(join(home, 'llama'), 'llama/repo', { 'm-Q4_0.gguf': gguf(2) });
  addManifest(join(home, '.ollama/models'), 'registry.ollama.ai/library/tiny/1b', { model: gguf(4) });
  const before = stateOf(home);
  const server = await library(home, ['--max-loaded', '4', '--kv-memory', '16MiB'], {
    LLAMA_CACHE: join(home, 'llama'),
  });
  for (const [at, name] of ['hf/repo', 'llama/repo', 'studio/repo', 'tiny:1b'].entries()) {
    const alone = await serveForTest([
      tinyModel({ seed: at + 1, ...(at > 0 && { format: 'gguf' }) }),
      '--threads',
      '1',
    ]);
    const [ours, its] = [
      await hello(server, name, { logprobs: true }),
      await hello(alone, undefined, { logprobs: true }),
    ];
    expect(ours.choices).toEqual(its.choices);
    await alone.stop();
  }
  expect(await loaded(server)).toEqual(['tiny:1b', 'studio/repo:F32', 'llama/repo:Q4_0', 'hf/repo']);
  await server.stop();
  expect(stateOf(home)).toEqual(before);
});

it('loads a pinned model first and keeps it, gives MODEL the requests with no name, and finds a new file', async () => {
  const home = writeFiles(twoModels(), { 'models.json': { b: { pin: true, 'kv-memory': '16MiB' } } });
  const places = ['--models-dir', home, '--models', join(home, 'models.json')];
  const server = await library(home, [...places, join(home, 'a.gguf'), '--keep-alive', '1']);
  expect(server.log('model_loaded').map(({ model }) => model)).toEqual(['b', 'a']);
  writeFiles(home, { 'c.gguf': gguf(3) });
  expect([(await hello(server, 'c')).model, (await hello(server)).model]).toEqual(['c', 'a']);
  await eventually(async () => expect(await loaded(server)).toEqual(['b']));
});

it("follows Ollama's keep_alive, and lists and shows without loading", async () => {
  const home = twoModels();
  const server = await library(home, ['--models-dir', home]);
  const get = async (path: string) => (await (await fetch(server.url + path)).json()).models;
  const post = async (path: string, body: object) => (await server.post(path, { stream: false, ...body })).json();
  const [{ name }] = await get('/api/tags');
  expect((await post('/api/show', { model: name })).details.family).toBe('llama');
  expect(await get('/api/ps')).toEqual([]);
  expect(await post('/api/generate', { model: name, keep_alive: '2h' })).toMatchObject({ done_reason: 'load' });
  const [running] = await get('/api/ps');
  expect([running.name, Math.round((Date.parse(running.expires_at) - Date.now()) / 60_000)]).toEqual([name, 120]);
  expect(await post('/api/generate', { model: name, keep_alive: 0 })).toMatchObject({ done_reason: 'unload' });
  expect(await get('/api/ps')).toEqual([]);
});

it("takes a killed worker's model anew, and tells why if its file has gone bad", async () => {
  const home = twoModels();
  const server = await library(home, ['--models-dir', home]);
  await hello(server, 'a');
  writeFiles(home, { 'a.gguf': 'nonsense' });
  process.kill(server.log('model_loaded')[0].worker_pid, 'SIGKILL');
  await eventually(() => expect(server.log('worker_down')).not.toEqual([]));
  await expect(hello(server, 'a')).rejects.toThrow(/500 .*a.gguf is not a GGUF file/);
  expect((await hello(server, 'b')).model).toBe('b');
});

it('follows a store that has replaced a model since the last scan', async () => {
  const home = homeWith();
  const [root, place] = [join(home, '.ollama/models'), 'registry.ollama.ai/library/tiny/latest'];
  addManifest(root, place, { model: gguf(1) });
  const server = await library(home, []);
  rmSync(join(root, 'blobs'), { recursive: true });
  addManifest(root, place, { model: gguf(2) });
  expect((await hello(server, 'tiny')).model).toBe('tiny:latest');
});

it('keeps a model under a background response, whose request has long ended', async () => {
  const home = twoModels();
  const worker = new ScriptedWorker({});
  await worker.listen(join(home, 'scripted.sock'));
  onTestFinished(() => worker.close());
  const flags = ['--models-dir', home, '--worker-bin', relayWorker, '--keep-alive', '0'];
  const server = await library(home, flags, { SCRIPTED_FOLDER: home });
  const end = gate();
  worker.say({ text: 'Slowly', hold: end.opened });
  const { id } = await server.client.responses.create({ model: 'a', input: 'Hi', background: true });
  const other = hello(server, 'b');
  await sleep(2500);
  expect([await loaded(server), server.log('model_unloaded')]).toEqual([['a'], []]);
  end.open();
  expect((await other).model).toBe('b');
  expect(await server.client.responses.retrieve(id)).toMatchObject({ status: 'completed', output_text: 'Slowly' });
});

it("deletes a session's and a conversation's files while no model is loaded", async () => {
  const home = twoModels();
  const server = await library(home, ['--models-dir', home, '--keep-alive', '0']);
  const files = () =>
    readdirSync(join(server.stateFolder, 'kv'), { recursive: true, withFileTypes: true }).filter((each) =>
      each.isFile(),
    );
  const { id } = await server.client.conversations.create();
  await server.client.responses.create({
    model: 'b',
    conversation: id,
    input: 'Sea. '.repeat(40),
    max_output_tokens: 4,
  });
  await eventually(() => expect(server.log('model_unloaded')).toHaveLength(1));
  const ofConversation = files();
  await hello(server, 'a', { session_id: 'mine', messages: [user('Sky. '.repeat(40))] });
  await eventually(() => expect(server.log('model_unloaded')).toHaveLength(2));
  expect(Math.min(ofConversation.length, files().length - ofConversation.length)).toBeGreaterThan(1);
  await fetch(`${server.url}/v1/sessions/mine`, { method: 'DELETE' });
  expect(files()).toEqual(ofConversation);
  await server.client.conversations.delete(id);
  expect([files(), server.log('model_loaded').length]).toEqual([[], 2]);
});

it.runIf(embedder)('serves the embedding model alone, and keeps its worker through a swap', async () => {
  const home = twoModels();
  const server = await library(home, ['--models-dir', home, '--embedding-model', embedder]);
  const embed = async () => (await server.client.embeddings.create({ input: 'Tea is coming.' })).data[0].embedding;
  const alone = await embed();
  expect([alone.length, await loaded(server)]).toEqual([384, []]);
  await hello(server, 'a');
  const swap = hello(server, 'b');
  await eventually(() => expect(server.log('model_unloaded')).toHaveLength(1));
  expect(await embed()).toEqual(alone);
  await swap;
  const { models } = await (await fetch(`${server.url}/health`)).json();
  expect(models).toEqual(['b', 'all-MiniLM-L6-v2'].map((name) => ({ name, status: 'ok' })));
  expect(server.log('worker_down')).toEqual([]);
});
