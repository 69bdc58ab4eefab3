/** `serve --library` with real workers on tiny models, in stores that four other programs could have made. */
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { LLAMA_SERVER_SCHEMAS } from '../../src/http/openapi/llama-server.js';
import { activity as activitySchema, models as modelsSchema } from '../../src/http/openapi/replies.js';
import { commandOf, descendantsOf } from '../operations/support.js';
import { eventually, launch, type Server, scratchFolder, serve, user } from '../support/server/serve.js';
import { encodeGguf } from '../support/tiny/encode.js';
import { writeFiles } from '../support/tiny-model.js';
import { addManifest, addSnapshot, folderFiles, gguf, homeVariables, stateOf } from './stores.js';

const home = scratchFolder();
const KEY = { authorization: 'Bearer unused' };
const TRAINED_CONTEXT = JSON.parse(folderFiles(1)['config.json']).max_position_embeddings;
let server: Server;
let before: string[];

beforeAll(async () => {
  addSnapshot(join(home.path, '.cache/huggingface/hub'), 'hf/Folder', folderFiles(1));
  const ollama = join(home.path, '.ollama/models');
  const params = JSON.stringify({ temperature: 0.25, top_p: 0.5, num_predict: 3 });
  const projector = encodeGguf({
    metadata: { 'general.architecture': 'clip', 'clip.projector_type': 'mlp' },
    tensors: [],
  });
  addManifest(ollama, 'registry.ollama.ai/library/pirate/latest', {
    model: gguf(2),
    system: 'Arr.',
    params,
    projector,
  });
  addManifest(ollama, 'registry.ollama.ai/library/pirate/small', { model: gguf(2), system: 'Arr.', params, projector });
  writeFiles(home.path, {
    '.cache/llama.cpp/old_repo_m.gguf': gguf(3),
    '.lmstudio/models/studio/repo/m-F32.gguf': gguf(4),
    '.ollama/models/manifests/registry.ollama.ai/library/cut/latest': '{"layers": [',
    'models.json': { starved: { path: 'old_repo_m', 'kv-memory': 1, 'max-context': 100 }, pirate: { 'top-p': 0.75 } },
  });
  before = stateOf(home.path);
  const flags = ['--models', join(home.path, 'models.json'), '--threads', '1', '--stop-timeout', '120'];
  server = await serve([...flags, '--max-context', '1m', '--api-key', 'unused'], homeVariables(home.path));
});
afterAll(async () => {
  await server.stop();
  home.remove();
});

const get = async (path: string, headers: object = KEY) => (await fetch(server.url + path, { headers })).json();
const post = async (path: string, body: object) => (await server.post(path, body, { headers: KEY })).json();
const refusal = (body: object) => server.refusal({ messages: [user('Hi')], ...body }, { headers: KEY });
const loads = () => server.log('model_loaded').map(({ model }) => model);
const kvFiles = () =>
  readdirSync(join(server.stateFolder, 'kv'), { recursive: true, withFileTypes: true }).filter((entry) =>
    entry.isFile(),
  );

it('lists every store, and is healthy, with no model loaded', async () => {
  const list = modelsSchema.parse(await get('/v1/models'));
  expect(list.data.map(({ id }) => id)).toEqual([
    'starved',
    'hf/Folder',
    'old_repo_m',
    'studio/repo:F32',
    'pirate:latest',
    'pirate:small',
  ]);
  expect((await get('/api/tags')).models.slice(-2)).toMatchObject([
    { name: 'pirate:latest' },
    { name: 'pirate:small' },
  ]);
  expect(list.data.map((model) => model.max_model_len)).toEqual([100, ...Array(5).fill(TRAINED_CONTEXT)]);
  expect(await get('/health')).toEqual({ status: 'ok', models: [] });
  expect(activitySchema.parse(await get('/v1/activity'))).toMatchObject({ model: '', engine: null, models: [] });
  expect(server.stdout.join('\n')).toMatch(
    /Skipped +cut:latest is not served: .*library\/cut\/latest is not valid JSON/,
  );
  expect(descendantsOf(server.child.pid)).toEqual([]);
});

it('loads no model for /props, which any web page can ask for', async () => {
  expect(LLAMA_SERVER_SCHEMAS.Props.parse(await get('/props?model=pirate'))).toMatchObject({
    ...{ model_alias: 'pirate:latest', is_sleeping: true, modalities: { vision: false } },
    default_generation_settings: { n_ctx: TRAINED_CONTEXT },
  });
  expect(descendantsOf(server.child.pid)).toEqual([]);
});

it('refuses no name, an unknown one, a path and a damaged entry, without starting a worker', async () => {
  expect(await refusal({})).toMatchObject({ status: 400, param: 'model' });
  expect(await refusal({ model: 'pirat' })).toMatchObject({
    ...{ status: 404, code: 'model_not_found' },
    message: expect.stringContaining('The nearest names are "pirate:latest", '),
  });
  expect(await refusal({ model: join(home.path, '.cache/llama.cpp/old_repo_m.gguf') })).toMatchObject({ status: 404 });
  expect(await refusal({ model: 'cut' })).toMatchObject({
    status: 500,
    message: expect.stringContaining('not valid JSON'),
  });
  expect(await post('/api/show', { model: 'cut' })).toEqual({ error: expect.stringContaining('not valid JSON') });
  expect(await get('/v1/models/cut')).toMatchObject({ error: { code: 'model_load_failed' } });
  expect(descendantsOf(server.child.pid)).toEqual([]);
});

it("fails a load with the worker's reason, and serves the next waiter with its manifest's defaults", async () => {
  const [failed, ...replies] = await Promise.all([
    refusal({ model: 'starved' }),
    eventually(async () => expect((await get('/v1/activity')).waiting_for_model).toBe(1)).then(() =>
      post('/v1/responses', { model: 'Pirate', input: 'Hi' }),
    ),
  ]);
  expect(failed).toMatchObject({
    status: 500,
    code: 'model_load_failed',
    message: expect.stringContaining('--kv-memory'),
  });
  expect(replies).toMatchObject([
    { model: 'pirate:latest', temperature: 0.25, top_p: 0.75, usage: { output_tokens: 3 } },
  ]);
  const count = async (system?: string) =>
    (await post('/v1/messages/count_tokens', { model: 'claude-haiku', system, messages: [user('Hi')] })).input_tokens;
  expect([await count(), await count('Arr.')]).toEqual(Array(2).fill(replies[0].usage.input_tokens));
  expect(await count('Arr. Arr.')).toBeGreaterThan(await count());
  expect(loads()).toEqual(['pirate:latest']);
});

it('notes the projector that it has left out, and the context that it has cut', () => {
  expect(server.log('model_loaded')[0].notes).toEqual(
    expect.arrayContaining([
      expect.stringMatching(/takes no images: .*mlp/),
      expect.stringContaining(`is cut to the ${TRAINED_CONTEXT} tokens that pirate:latest was trained for`),
    ]),
  );
});

it('names the model in health, metrics, activity and ps', async () => {
  const model = 'pirate:latest';
  expect(await get('/health')).toEqual({ status: 'ok', models: [{ name: model, status: 'ok' }] });
  expect(await get('/health', {})).toEqual({ status: 'ok' });
  const metrics = await (await fetch(`${server.url}/metrics`, { headers: KEY })).text();
  for (const series of ['worker_up{M} 1', 'model_loaded{M} 1', 'completion_tokens_total{M,api="responses"} 3']) {
    expect(metrics).toContain(`\nrekindle_${series.replace('M', `model="${model}"`)}\n`);
  }
  const activity = await get('/v1/activity');
  expect(activitySchema.parse(activity)).toEqual(activity);
  expect(activity).toMatchObject({
    model,
    max_context: TRAINED_CONTEXT,
    models: [{ model, requests: 0 }],
    turns: [{ model }],
  });
  const { stdout } = await launch(['ps', '--url', server.url, '--api-key', 'unused']).exited;
  expect(stdout).toEqual([
    expect.stringMatching(/^NAME +WEIGHTS/),
    expect.stringMatching(/^pirate:latest +[\d.]+ MB .* in 30 min$/),
  ]);
});

it.each([0, -1])("lifts the manifest's limit for a num_predict of %i", async (num_predict) => {
  const options = { num_predict, temperature: 0 };
  const reply = await post('/api/generate', { model: 'pirate:small', prompt: 'Hi', stream: false, options });
  expect(reply.eval_count).toBeGreaterThan(3);
});

it('gives its workers one budget for the disk, and the time to save that --stop-timeout allows', () => {
  const command = commandOf(server.log('model_loaded')[0].worker_pid);
  expect(command).toMatch(/ --kv_disk \d+ .* --save_at_exit_ms 110000 /);
});

it("restores a conversation after a swap, and puts no model's ids into another's prompt", async () => {
  const settings = { temperature: 0, max_output_tokens: 8 };
  const first = await post('/v1/responses', { ...settings, model: 'pirate', input: 'A long story. '.repeat(20) });
  const next = { ...settings, previous_response_id: first.id, input: 'Go on.' };
  const warm = await post('/v1/responses', { ...next, model: 'pirate' });

  const other = await post('/v1/responses', { ...next, model: 'folder' });
  const asText = [
    user('A long story. '.repeat(20)),
    { role: 'assistant', content: first.output[0].content[0].text },
    user('Go on.'),
  ];
  const plain = await post('/v1/responses', { ...settings, input: asText });
  expect(other).toMatchObject({ model: 'hf/Folder', usage: { input_tokens: plain.usage.input_tokens } });
  expect(plain).toMatchObject({ model: 'hf/Folder', timings: { reuse_reason: 'equal' } });

  const back = await post('/v1/responses', { ...next, model: 'pirate' });
  expect(back).toMatchObject({
    timings: { reuse_reason: 'restored' },
    usage: { input_tokens: warm.usage.input_tokens },
  });
  expect(back.output[0].content).toEqual(warm.output[0].content);
  expect(other.output[0].content).not.toEqual(warm.output[0].content);
  expect(server.log('model_unloaded').map(({ reason }) => reason)).toEqual(['swap', 'swap']);
});

it('leaves no process, and has changed no byte or date in a store', async () => {
  const processes = descendantsOf(server.child.pid);
  expect(kvFiles().length).toBeGreaterThan(0);
  await server.stop();
  await eventually(() => expect(processes.filter(commandOf)).toEqual([]));
  expect(stateOf(home.path)).toEqual(before);
});
