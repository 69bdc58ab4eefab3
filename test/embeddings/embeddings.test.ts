import { mkdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { readEmbeddingModel } from '../../src/checkpoint/embedding-model.js';
import { resolveEmbeddingModel } from '../../src/checkpoint/resolve.js';
import { OLLAMA_SCHEMAS } from '../../src/http/openapi/ollama.js';
import { embeddings as replySchema } from '../../src/http/openapi/replies.js';
import { packageRoot } from '../../src/paths.js';
import { Embedder } from '../../src/worker/embeddings/embedder.js';
import { realModel } from '../support/real-model.js';
import { launch, type Server, scratchFolder, serve, user } from '../support/server/serve.js';
import { tinyModel } from '../support/tiny-model.js';

const NAME = 'Xenova/all-MiniLM-L6-v2';
const modelFolder = await realModel(NAME, resolveEmbeddingModel);
const expected = JSON.parse(readFileSync(join(packageRoot, 'test/fixtures/embeddings/minilm.json'), 'utf8'));

const worstGap = (actual: number[][], wanted: number[][]) => {
  expect(actual.map((vector) => vector.length)).toEqual(wanted.map((vector) => vector.length));
  return Math.max(...wanted.flatMap((vector, row) => vector.map((value, at) => Math.abs(value - actual[row][at]))));
};

/** The real weights and tokenizer, with other settings. */
function folderWith(files: Record<string, unknown>) {
  const folder = scratchFolder();
  onTestFinished(folder.remove);
  mkdirSync(join(folder.path, '1_Pooling'));
  for (const name of ['onnx', 'tokenizer.json']) symlinkSync(join(modelFolder, name), join(folder.path, name));
  for (const [name, content] of Object.entries(files)) folder.file(name, JSON.stringify(content));
  return folder.path;
}

describe.runIf(modelFolder)('/v1/embeddings', () => {
  let server: Server;
  beforeAll(async () => {
    server = await serve([tinyModel(), '--embedding-model', NAME]);
  });
  afterAll(() => server.stop());
  const embed = (body: object) => server.client.embeddings.create({ model: NAME, ...body });

  it("serves Ollama's routes, which cut a long text unless they are told not to", async () => {
    const model = `${NAME}:latest`;
    const ask = async (path: string, body: object) => (await server.post(path, { model, ...body })).json();
    const reply = await ask('/api/embed', { input: expected.texts.slice(0, 2) });
    expect(OLLAMA_SCHEMAS.OllamaEmbeddings.parse(reply)).toEqual(reply);
    expect(worstGap(reply.embeddings, expected.vectors.slice(0, 2))).toBeLessThan(2e-6);
    const { embedding } = await ask('/api/embeddings', { prompt: expected.texts[0] });
    expect(worstGap([embedding], [expected.vectors[0]])).toBeLessThan(2e-6);
    const cut = await ask('/api/embed', { input: 'tea '.repeat(600), dimensions: 8 });
    expect([cut.prompt_eval_count, cut.embeddings[0].length]).toEqual([512, 8]);
    expect(Math.hypot(...cut.embeddings[0])).toBeCloseTo(1, 6);
    expect((await ask('/api/embed', { input: 'tea '.repeat(600), truncate: false })).error).toContain('602 tokens');
    expect((await ask('/api/embed', { input: '' })).embeddings).toEqual([]);
    expect(await ask('/api/show', {})).toMatchObject({
      capabilities: ['embedding'],
      model_info: { 'bert.context_length': 512, 'bert.embedding_length': 384 },
    });
    expect((await (await fetch(`${server.url}/api/tags`)).json()).models[1].name).toBe(model);
  });

  it('agrees with sentence-transformers, as floats and as base64, in a batch and alone', async () => {
    const floats = await embed({ input: expected.texts, encoding_format: 'float' });
    expect(floats).toMatchObject({ object: 'list', model: NAME, usage: { prompt_tokens: expected.tokens } });
    expect(replySchema.parse(floats)).toEqual(floats);
    expect(floats.data.map(({ index }) => index)).toEqual([...expected.texts.keys()]);
    // The fixture has six decimals, and both sides compute in 32 bits.
    expect(
      worstGap(
        floats.data.map(({ embedding }) => embedding),
        expected.vectors,
      ),
    ).toBeLessThan(2e-6);
    // The SDK asks for base64 unless it is told otherwise.
    const decoded = await embed({ input: expected.texts });
    expect(decoded.data.map(({ embedding }) => [...embedding])).toEqual(
      floats.data.map(({ embedding }) => embedding.map(Math.fround)),
    );
    expect(
      worstGap([(await embed({ input: expected.texts[0] })).data[0].embedding], [expected.vectors[0]]),
    ).toBeLessThan(2e-6);
  });

  it('shortens a vector to unit length, and is listed behind the language model', async () => {
    const start = expected.vectors[0].slice(0, 8);
    const { data } = await embed({ input: expected.texts[0], dimensions: 8 });
    expect(worstGap([data[0].embedding], [start.map((value) => value / Math.hypot(...start))])).toBeLessThan(2e-5);
    expect((await server.client.models.list()).data[1]).toMatchObject({ id: NAME, max_model_len: 512 });
  });

  it.each([
    [12, 12],
    [-1, 512],
  ])('cuts a text for truncate_prompt_tokens %i', async (limit, tokens) => {
    const cut = await embed({ input: `tea ${'word '.repeat(600)}`, truncate_prompt_tokens: limit });
    // Two tokens frame a text.
    const short = await embed({ input: `tea ${'word '.repeat(tokens - 3)}` });
    expect(cut).toEqual(short);
    expect(cut.usage.prompt_tokens).toBe(tokens);
  });

  it('lets chat run from start to end while a batch is computed, and stops for a client that leaves', async () => {
    const abort = new AbortController();
    let hasEnded = false;
    // Minutes of work, so that it cannot end first.
    const batch = server
      .post('/v1/embeddings', { input: Array(2048).fill('word '.repeat(500)) }, { signal: abort.signal })
      .catch(() => {})
      .finally(() => {
        hasEnded = true;
      });
    for (let turn = 0; turn < 3; turn++) {
      await embed({ input: 'A small request takes its turn too.' });
      const reply = await server.chat({ messages: [user('Hi')], max_tokens: 20, ignore_eos: true });
      expect(reply.usage.completion_tokens).toBe(20);
    }
    expect(hasEnded).toBe(false);
    abort.abort();
    await batch;
  });

  it.each([
    [{ input: '' }, 400, 'invalid_value'],
    [{ input: [] }, 400, 'invalid_value'],
    [{ input: [[101, 102]] }, 400, 'unsupported_parameter'],
    [{ input: ['ok', 'word '.repeat(511)] }, 400, 'context_length_exceeded'],
    [{ input: 'a', truncation_side: 'left' }, 400, 'unsupported_parameter'],
    [{ input: 'a', dimensions: 385 }, 400, 'invalid_value'],
    [{ input: 'a', model: 'text-embedding-3-small' }, 404, 'model_not_found'],
  ])('refuses a bad request (%#)', async (body, status, code) => {
    expect(await server.refusal(body, undefined, '/v1/embeddings')).toMatchObject({ status, code });
  });

  it("pools as the model's own files say", async () => {
    const flags = [
      'cls_token',
      'max_tokens',
      'mean_tokens',
      'mean_sqrt_len_tokens',
      'weightedmean_tokens',
      'lasttoken',
    ];
    const embedder = await Embedder.open(
      folderWith({
        'modules.json': [{ type: 'sentence_transformers.models.Pooling', path: '1_Pooling' }],
        '1_Pooling/config.json': Object.fromEntries(flags.map((flag) => [`pooling_mode_${flag}`, true])),
      }),
      1,
    );
    const { vectors } = await embedder.embed({ texts: expected.texts }, new AbortController().signal);
    const sampled = vectors.map((bytes) =>
      [...new Float32Array(bytes.buffer)].filter((_, at) => at % expected.stride === 0),
    );
    // These are not normalised, and reach about 5.
    expect(worstGap(sampled, expected.everyPooling)).toBeLessThan(5e-5);

    const settings = {
      '1_Pooling/config.json': { pooling_mode: 'cls' },
      'sentence_bert_config.json': { max_seq_length: 256 },
    };
    expect(readEmbeddingModel(folderWith(settings))).toMatchObject({
      pooling: ['cls'],
      maxTokens: 256,
      normalizes: true,
    });
    expect(() => readEmbeddingModel(folderWith({ 'modules.json': [{ type: 'models.Dense' }] }))).toThrow(
      /Dense.*not supported/,
    );
  });

  it('is all that needs onnxruntime-node, and its flag then says what to install', async () => {
    const folder = scratchFolder();
    onTestFinished(folder.remove);
    folder.file(
      'hooks.mjs',
      "export const resolve = (name, context, next) => next(name.replace('onnxruntime-node', 'not-installed'), context);",
    );
    const register = folder.file(
      'register.cjs',
      "require('node:module').register('./hooks.mjs', require('node:url').pathToFileURL(__filename));",
    );
    const env = { NODE_OPTIONS: `--require ${register}` };
    const [without, { status, stderr }] = await Promise.all([
      serve([tinyModel()], env),
      launch(['serve', tinyModel(), '--port', '0', '--embedding-model', modelFolder], env).exited,
    ]);
    onTestFinished(without.stop);
    expect({ status, stderr }).toEqual({
      status: 1,
      stderr: [expect.stringMatching(/onnxruntime-node is not installed.*npm install/)],
    });
    expect((await without.chat({ messages: [user('Hi')], max_tokens: 1 })).usage.completion_tokens).toBe(1);
    expect(await without.refusal({ input: 'a' }, undefined, '/v1/embeddings')).toMatchObject({
      message: expect.stringContaining('--embedding-model'),
    });
  });
});
