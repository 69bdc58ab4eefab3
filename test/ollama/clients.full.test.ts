/** Ollama's own clients and LangChain's plug-in, against a library of real models. */
import { execFile } from 'node:child_process';
import { mkdirSync, readFileSync, symlinkSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { resolveEmbeddingModel } from '../../src/checkpoint/resolve.js';
import { packageRoot } from '../../src/paths.js';
import { installedClients } from '../clients/setups.js';
import { homeVariables } from '../library/stores.js';
import { peerFolder } from '../support/peer.js';
import { realModel } from '../support/real-model.js';
import { type Server, scratchFolder, serve, user, weatherTool } from '../support/server/serve.js';

const peer = peerFolder("Ollama's clients");
const installed = installedClients("Ollama's clients");
const embedder = peer && installed && (await realModel('Xenova/all-MiniLM-L6-v2', resolveEmbeddingModel));
const EMBEDDER = 'all-MiniLM-L6-v2';
const MODELS = { granite: 'granite-4.0-350m-Q8_0', thinker: 'SmolLM3-3B-Q4_K_M' };
const { vectors } = JSON.parse(readFileSync(join(packageRoot, 'test/fixtures/embeddings/minilm.json'), 'utf8'));

describe.runIf(embedder)('a library of real models', () => {
  let home: ReturnType<typeof scratchFolder>;
  let server: Server;
  beforeAll(async () => {
    home = scratchFolder();
    const folder = join(home.path, 'models');
    mkdirSync(folder);
    for (const [name, file] of Object.entries(MODELS)) {
      symlinkSync(join(peer, 'gguf', `${file}.gguf`), join(folder, `${name}.gguf`));
    }
    const flags = '--threads 1 --max-context 2048 --kv-memory 256MiB --max-loaded 2'.split(' ');
    server = await serve(['--models-dir', folder, '--embedding-model', embedder, ...flags], homeVariables(home.path));
  });
  afterAll(() => server.stop().finally(home.remove));

  /** Each client's first two turns are the call and the answer to its result. */
  async function expectWorking(drive: () => Promise<object>, more: object = {}) {
    const earlier = server.log('llm_turn_stats').length;
    const seen = await drive();
    expect(seen).toMatchObject({
      call: ['get_weather', { city: 'Paris' }],
      answer: expect.stringContaining('17'),
      formatted: { country: 'France', capital: 'Paris' },
      embeddings: vectors.slice(0, 2).map((vector) => vector.map((value) => expect.closeTo(value, 5))),
      ...more,
    });
    expect(seen.pieces.filter(Boolean).length).toBeGreaterThan(1);
    const whole = await server.chat({
      model: 'granite',
      messages: [user('Describe tea.')],
      temperature: 0,
      max_tokens: 64,
    });
    expect(seen.pieces.join('')).toBe(whole.choices[0].message.content);
    const [cold, warm] = server.log('llm_turn_stats').slice(earlier);
    expect(warm.cached_tokens).toBeGreaterThanOrEqual(cold.prompt_tokens + cold.completion_tokens - 1);
  }

  const OFFICIAL = {
    names: ['granite:latest', 'thinker:latest', `${EMBEDDER}:latest`],
    capabilities: ['completion', 'tools', 'insert'],
    context: 2048,
    missing: 404,
    loaded: 'granite:latest',
    thinking: expect.stringMatching(/^\w/),
  };

  async function python(client: string) {
    const args = [join(packageRoot, 'test/ollama/clients.py'), client, server.url, EMBEDDER];
    const env = { HOME: home.path, OLLAMA_HOST: server.url };
    return JSON.parse((await promisify(execFile)(join(installed, 'venv/bin/python'), args, { env })).stdout);
  }

  async function javaScript() {
    const { Ollama } = createRequire(join(installed, 'package.json'))('ollama');
    const client = new Ollama({ host: server.url });
    const settings = { model: 'granite', options: { temperature: 0, num_predict: 64 } };
    const chat = (text: string, more: object) => client.chat({ ...settings, messages: [user(text)], ...more });

    const messages = [user('What is the weather in Paris?')];
    const { message } = await client.chat({ ...settings, messages, tools: [weatherTool] });
    const [{ function: call }] = message.tool_calls;
    messages.push(message, { role: 'tool', tool_name: call.name, content: '{"temperature_c": 17}' });
    const answer = await client.chat({ ...settings, messages, tools: [weatherTool] });
    const pieces = [];
    for await (const part of await chat('Describe tea.', { stream: true })) pieces.push(part.message.content);
    const shown = await client.show({ model: 'granite' });
    const properties = { country: { type: 'string' }, capital: { type: 'string' } };
    const format = { type: 'object', properties, required: Object.keys(properties) };
    const thinking = { model: 'thinker', think: true, options: { num_predict: 8 } };
    return {
      names: (await client.list()).models.map(({ model }) => model),
      capabilities: shown.capabilities,
      context: shown.model_info[`${shown.details.family}.context_length`],
      missing: await client.show({ model: 'none' }).catch((error) => error.status_code),
      call: [call.name, call.arguments],
      answer: answer.message.content,
      pieces,
      formatted: JSON.parse((await chat('The capital of France?', { format })).message.content),
      embeddings: (await client.embed({ model: EMBEDDER, input: ['The kettle is on.', 'a'] })).embeddings,
      loaded: (await client.ps()).models[0].model,
      thinking: (await chat('Is 7 prime?', thinking)).message.thinking,
    };
  }

  it('serves the JavaScript client', { timeout: 600_000 }, () => expectWorking(javaScript, OFFICIAL));
  it('serves the Python client', { timeout: 600_000 }, () => expectWorking(() => python('ollama'), OFFICIAL));
  it('serves LangChain', { timeout: 600_000 }, () => expectWorking(() => python('langchain')));
});
