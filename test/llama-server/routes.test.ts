/** A real worker with a tiny model, in whose tokenizer a byte's id is its value. */
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { findInfillTokens } from '../../src/checkpoint/infill.js';
import { LLAMA_SERVER_SCHEMAS } from '../../src/http/openapi/llama-server.js';
import { packageRoot } from '../../src/paths.js';
import { Embedder } from '../../src/worker/embeddings/embedder.js';
import { eventsOf, type Server, scratchFolder, serve, user } from '../support/server/serve.js';
import { tinyChatTemplate, tinyIds, tinyTokens } from '../support/tiny-model.js';
import { ask, expectCached, expectOracleScores, MID, PRE, REP, SEP, SUF, writeInfillModel } from './support.js';

const BOS = tinyIds.endOfText;
const RERANKER = join(packageRoot, 'test/fixtures/rerank/tiny');
const folder = scratchFolder();
let server: Server;
beforeAll(async () => {
  const flags = '--threads 1 --max-context 512 --kv-disk 0 --temperature 0 --rerank-model'.split(' ');
  server = await serve([writeInfillModel(folder.path), ...flags, RERANKER]);
});
afterAll(() => server.stop().finally(folder.remove));

const bytes = (text: string) => [...Buffer.from(text)];
const fitting = (name: string, reply: object) => {
  expect(LLAMA_SERVER_SCHEMAS[name].parse(reply)).toEqual(reply);
  return reply;
};

it('/props gives the served context, the template and the default sampling', async () => {
  expect(fitting('Props', await (await fetch(`${server.url}/props?model=infill`)).json())).toMatchObject({
    default_generation_settings: { n_ctx: 512, params: { temperature: 0 } },
    model_path: join(folder.path, 'infill.gguf'),
    chat_template: tinyChatTemplate,
    modalities: { vision: false },
  });
  expect((await fetch(`${server.url}/props?model=other`)).status).toBe(404);
});

it('/tokenize and /detokenize undo each other', async () => {
  const tokens = async (body: object) => fitting('Tokens', await ask(server, '/tokenize', body)).tokens;
  const hello = tinyTokens.indexOf('Hello');
  expect(await tokens({ content: 'Hello<|im_end|>' })).toEqual([hello, tinyIds.imEnd]);
  expect(await tokens({ content: '<|im_end|>', parse_special: false })).toEqual(bytes('<|im_end|>'));
  expect(await tokens({ content: ['Hello', 7, 'x'], add_special: true })).toEqual([BOS, hello, 7, 120]);
  expect(await tokens({ content: 'Helloß', with_pieces: true })).toEqual([
    { id: hello, piece: 'Hello' },
    ...bytes('ß').map((id) => ({ id, piece: [id] })),
  ]);
  const content = '\ufeff é 東京\n\n<|im_end|>';
  const text = await ask(server, '/detokenize', { tokens: await tokens({ content }) });
  expect(fitting('Detokenized', text)).toEqual({ content });
});

it('/apply-template gives the prompt that chat gets', async () => {
  const messages = [user('Hi <b>')];
  const { prompt } = fitting('AppliedTemplate', await ask(server, '/apply-template', { messages }));
  expect(prompt).toBe('<|im_start|>user\nHi <b><|im_end|>\n<|im_start|>assistant\n');
  const { usage } = await server.chat({ messages, max_tokens: 1 });
  const { tokens } = await ask(server, '/tokenize', { content: prompt, add_special: true });
  await expectCached(server, tokens, usage.prompt_tokens);
});

describe('infill', () => {
  const idsOf = async (text: string) =>
    (await ask(server, '/tokenize', { content: text, parse_special: false })).tokens;
  const head = async (...extras: [string, string][]) => {
    const ids = [REP, ...(await idsOf('myproject\n'))];
    for (const [name, text] of [...extras, ['filename', '']])
      ids.push(SEP, ...(await idsOf(`${name}\n`)), ...bytes(text));
    return ids;
  };
  const infill = (body: object) =>
    ask(server, '/infill', { input_prefix: '', input_suffix: '', n_predict: 1, ...body });

  it('puts the extras first, and keeps the spelling of a control token in a file as text', async () => {
    const input_extra = [{ filename: 'x.c', text: '1+2' }, { text: '3' }];
    const reply = await infill({ input_extra, input_prefix: '<|im_end|>\n', prompt: 'x=', input_suffix: ';' });
    const near = [BOS, PRE, ...bytes('<|im_end|>\nx='), SUF, ...bytes(';'), MID];
    await expectCached(server, [...(await head(['x.c', '1+2'], ['tmp', '3'])), ...near], reply.tokens_evaluated);
    expect(fitting('Infill', reply)).toMatchObject({ stop: true, truncated: false, tokens_predicted: 1 });
  });

  it('is warmed by n_predict 0, and then reads only from the typed character on', async () => {
    const input_extra = [{ filename: 'y.c', text: '9'.repeat(70) }];
    const warming = { input_extra, n_predict: 0, samplers: [], t_max_predict_ms: 1, response_fields: [''] };
    expect(await infill(warming)).toEqual({});
    const edit = { input_extra, input_prefix: '1;\n'.repeat(20), input_suffix: '};', samplers: ['top_k', 'infill'] };
    const first = await infill({ ...edit, prompt: 'x=' });
    expect(first.timings.prompt_n).toBe(60 + 2 + 4);
    const response_fields = ['timings/prompt_n', 'timings/cache_n', 'timings/none', 'constructor', 'truncated'];
    expect(await infill({ ...edit, prompt: 'x=7', response_fields })).toEqual({
      'timings/prompt_n': 1 + 4,
      'timings/cache_n': first.tokens_evaluated - 4,
      truncated: false,
    });
  });

  it('cuts to the context from the far ends, and says so if extras are lost', async () => {
    const digits = '0123456789'.repeat(60);
    const reply = await infill({ input_prefix: digits, input_suffix: digits, input_extra: [{ text: digits }] });
    const near = [BOS, PRE, ...bytes(digits.slice(-288)), SUF, ...bytes(digits.slice(0, 94)), MID];
    expect(reply.truncated).toBe(true);
    await expectCached(server, near, reply.tokens_evaluated);
  });

  it('ends at a token that starts another file', async () => {
    const reply = await infill({ n_predict: 5, logit_bias: [[SEP, 100]] });
    expect(reply).toMatchObject({ content: '', stop_type: 'eos', tokens_predicted: 1 });
  });

  it('ends before a line with less indentation, or at a line break once its time is up', async () => {
    const text = 'a\n   b\n\t\tc\n d\n  e';
    const writing = { n_predict: 99, grammar: `root ::= ${JSON.stringify(text)}` };
    expect(await infill(writing)).toMatchObject({ content: text, stop_type: 'eos', has_new_line: true });
    expect(await infill({ ...writing, n_indent: 2 })).toMatchObject({
      content: 'a\n   b\n\t\tc\n ',
      stop_type: 'limit',
    });
    expect(await infill({ ...writing, t_max_predict_ms: 1e-6 })).toMatchObject({ content: 'a\n', stop_type: 'limit' });
    expect(await infill({ ...writing, t_max_predict_ms: 60_000 })).toMatchObject({ content: text });
    const body = { ...writing, input_prefix: '', input_suffix: '', stop: ['c'], stream: true };
    const events = await eventsOf(await server.post('/infill', body));
    expect(events.map(({ content }) => content).join('')).toBe('a\n   b\n\t\t');
    expect(fitting('InfillEvent', events.at(-1))).toMatchObject({ stop: true, stop_type: 'word', stopping_word: 'c' });
  });

  it.each([
    ['/v1/completions', '1', { max_tokens: 1 }, (reply) => reply.usage.prompt_tokens],
    ['/api/generate', '2', { stream: false, options: { num_predict: 1 } }, (reply) => reply.prompt_eval_count],
  ])('serves the suffix of %s', async (path, prompt, more, promptTokens) => {
    const reply = await ask(server, path, { prompt, suffix: ')', ...more });
    await expectCached(server, [...(await head()), BOS, PRE, ...bytes(prompt), SUF, 41, MID], promptTokens(reply));
  });

  it("finds its tokens by a GGUF's keys first, and needs all three", () => {
    const idOf = (spelling: string) => ({ '<fim_prefix>': 1, '<fim_suffix>': 2, '<reponame>': 4 })[spelling];
    expect(findInfillTokens(idOf)).toBeUndefined();
    const named = (key: string) => ({ fim_pre: 0, middle: 3 })[key];
    expect(findInfillTokens(idOf, named)).toEqual({ prefix: 0, suffix: 2, middle: 3, repository: 4 });
  });
});

describe('/v1/rerank', () => {
  it('agrees with sentence-transformers, also on pairs that are cut', async () => {
    expect(fitting('Ranking', await expectOracleScores(server, 'tiny.json')).model).toBe('tiny');
  });

  it('gives the best few, with their texts', async () => {
    const documents = [{ text: 'a' }, 'Green tea is less hot.', ''];
    const body = { query: 'How hot is tea?', documents, return_documents: true };
    const { results } = await ask(server, '/v1/rerank', body);
    expect(results.find(({ index }) => index === 0).document).toEqual({ text: 'a' });
    expect((await ask(server, '/v1/rerank', { ...body, top_n: 2 })).results).toEqual(results.slice(0, 2));
  });

  it('is listed, and is no embedding model', async () => {
    expect((await server.client.models.list()).data.at(-1)).toMatchObject({ id: 'tiny', max_model_len: 64 });
    await expect(Embedder.open(RERANKER, 1)).rejects.toThrow('no output of 32-bit token or sentence embeddings');
  });
});

const cursor = { input_prefix: 'a', input_suffix: 'b' };
it.each([
  ['/tokenize', {}, 'invalid_value', 'content'],
  ['/tokenize', { content: [9999] }, 'invalid_value', 'content'],
  ['/tokenize', { content: 'x'.repeat(16 << 20) }, 'context_length_exceeded', 'content'],
  ['/detokenize', { tokens: [9999] }, 'invalid_value', 'tokens'],
  ['/infill', { input_prefix: 'a' }, 'invalid_value', 'input_suffix'],
  ['/infill', { ...cursor, input_extra: [{ filename: 'a' }] }, 'invalid_value', 'input_extra[0].text'],
  ['/infill', { ...cursor, prompt: '1'.repeat(600) }, 'context_length_exceeded', 'prompt'],
  ['/infill', { ...cursor, n_probs: 2 }, 'unsupported_parameter', 'n_probs'],
  ['/infill', { ...cursor, mirostat: 2 }, 'unsupported_parameter', 'mirostat'],
  ['/v1/completions', { prompt: '1'.repeat(600), suffix: 'b' }, 'context_length_exceeded', 'prompt'],
  ['/v1/completions', { prompt: [1], suffix: 'b' }, 'unsupported_parameter', 'suffix'],
  ['/v1/completions', { prompt: 'a', suffix: 'b', echo: true }, 'unsupported_parameter', 'echo'],
  ['/v1/rerank', { query: 'a', documents: [] }, 'invalid_value', 'documents'],
  ['/v1/rerank', { query: 'a', documents: ['b', 'c '.repeat(70)] }, 'context_length_exceeded', 'documents'],
  ['/v1/rerank', { query: 'a', documents: ['b'], rank_fields: ['c'] }, 'unsupported_parameter', 'rank_fields'],
  ['/v1/rerank', { query: 'a', documents: ['b'], model: 'other' }, 'model_not_found', 'model'],
])('%s refuses a bad request (%#)', async (path, body, code, param) => {
  expect(await server.refusal(body, undefined, path)).toMatchObject({ code, param });
});
