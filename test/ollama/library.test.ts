/** Ollama's routes on a library of tiny models, with real workers and a hub on loopback. */
import { join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { OLLAMA_SCHEMAS } from '../../src/http/openapi/ollama.js';
import { packageRoot } from '../../src/paths.js';
import { startMockHub } from '../checkpoint/mock-hub.js';
import { addManifest, gguf, homeVariables } from '../library/stores.js';
import { ask, writeInfillModel } from '../llama-server/support.js';
import { scratchFolder, serve, user } from '../support/server/serve.js';
import { linesOf } from './support.js';

it('lists, shows, pulls, loads and unloads, and a conversation outlasts its worker', async () => {
  const home = scratchFolder();
  const hub = await startMockHub({ 'tiny-Q8_0.gguf': gguf(1) });
  const layers = { model: gguf(2), system: 'Arr.', params: JSON.stringify({ stop: ['a b', '\n'] }) };
  addManifest(join(home.path, '.ollama/models'), 'registry.ollama.ai/library/pirate/7b', layers);
  writeInfillModel(join(home.path, 'loose'));
  const flags = ['--models-dir', join(home.path, 'loose'), '--threads', '1', '--max-context', '300', '--allow-pull'];
  const reranker = ['--rerank-model', join(packageRoot, 'test/fixtures/rerank/tiny')];
  const server = await serve([...flags, ...reranker], { ...homeVariables(home.path), HF_ENDPOINT: hub.url });
  onTestFinished(() => server.stop().finally(home.remove));
  const models = async (route: string) => (await (await fetch(`${server.url}/api/${route}`)).json()).models;

  expect(await models('tags')).toMatchObject([
    { name: 'pirate:7b', model: 'pirate:7b', size: gguf(2).length, digest: expect.stringMatching(/^[0-9a-f]{64}$/) },
    { name: 'infill:latest', details: { format: 'gguf', family: 'llama', quantization_level: 'F32' } },
  ]);
  const pirate = await ask(server, '/api/show', { name: 'Pirate:7b' });
  expect(pirate).toMatchObject({ system: 'Arr.', parameters: 'stop "a b"\nstop "\\n"\nnum_ctx 300' });
  expect(pirate.model_info).toMatchObject({ 'general.architecture': 'llama', 'llama.context_length': 300 });
  expect([pirate.model_info['tokenizer.ggml.tokens'], pirate.template.includes('.Suffix')]).toEqual([undefined, false]);
  expect(await ask(server, '/api/show', { model: 'infill:latest' })).toMatchObject({
    capabilities: expect.arrayContaining(['completion', 'insert']),
    template: expect.stringContaining('.Suffix'),
  });
  expect(await models('ps')).toEqual([]);

  for (const model of [join(home.path, 'loose/infill.gguf'), '../loose/infill.gguf', './a/b', 'llama3:8b']) {
    expect((await server.post('/api/pull', { model })).status).toBe(400);
  }
  expect(hub.requests).toEqual([]);
  expect((await linesOf(await server.post('/api/pull', { model: 'acme/none' }))).at(-1).error).toContain('acme/none');
  const lines = await linesOf(await server.post('/api/pull', { model: 'registry.invalid/acme/tiny:Q8_0' }));
  expect(lines.map((line) => OLLAMA_SCHEMAS.OllamaPullStatus.parse(line))).toEqual(lines);
  expect([lines[0], lines.at(-1)]).toEqual([{ status: 'pulling manifest' }, { status: 'success' }]);
  expect(lines.at(-2)).toMatchObject({ total: gguf(1).length, completed: gguf(1).length });
  expect(await ask(server, '/api/pull', { model: 'hf.co/acme/tiny:Q8_0', stream: false })).toEqual({
    status: 'success',
  });

  // A tiny model writes bytes that are not UTF-8, so only the reply's own ids can make the next turn warm.
  const model = 'hf.co/acme/tiny:Q8_0';
  const chat = { model, stream: false, options: { num_predict: 40, seed: 1 }, messages: [user('Hi')] };
  const first = await ask(server, '/api/chat', { ...chat, keep_alive: '2h' });
  expect(first.message.content).toContain('\ufffd');
  const thinking = await server.post('/api/chat', { ...chat, think: true });
  expect(await thinking.json()).toEqual({ error: '"acme/tiny:Q8_0" does not support thinking.' });
  const [loaded] = await models('ps');
  expect(loaded).toMatchObject({ name: 'acme/tiny:Q8_0', context_length: 300, size_vram: 0 });
  expect((Date.parse(loaded.expires_at) - Date.now()) / 3.6e6).toBeCloseTo(2, 1);
  await ask(server, '/api/generate', { model, keep_alive: 0 });
  expect(await models('ps')).toEqual([]);
  expect((await ask(server, '/v1/rerank', { query: 'a', documents: ['b'] })).results).toHaveLength(1);
  const messages = [...chat.messages, first.message, user('Go on')];
  const { timings } = await ask(server, '/api/chat', { ...chat, messages, keep_alive: -1 });
  expect(timings.restored_tokens).toBeGreaterThanOrEqual(first.prompt_eval_count + first.eval_count - 1);
  expect((await models('ps'))[0].expires_at).toBe('2200-01-01T00:00:00.000Z');
});
