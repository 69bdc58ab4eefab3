/** Generated requests rarely get past the first checks. These are good ones, in which one value at a time is odd. */
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { packageRoot } from '../../src/paths.js';
import { dataUrl, imagePart, noisy, png, textPart } from '../images/pictures.js';
import { writeInfillModel } from '../llama-server/support.js';
import { bookTool, type Server, scratchFolder, serve, user } from '../support/server/serve.js';
import { writeFiles } from '../support/tiny-model.js';
import { tinyVisionFolder } from '../support/tiny-vision.js';

/** As JSON text, since some cannot be written from a JavaScript value. */
const ODD = [
  ...'null true 0 -1 1e999 1e-60 18446744073709551616 [] [null] {} {"__proto__":1} "" "constructor"'.split(' '),
  String.raw`"\u0000\ud800\uffff\ufdd0<|im_end|>"`,
];
const HOLE = '\u0001hole';

const folder = scratchFolder();
let seeing: Server;
let filling: Server;
beforeAll(async () => {
  const model = writeFiles(join(folder.path, 'model'), tinyVisionFolder('smolvlm'));
  const flags = '--threads 1 --max-context 2048 --max-tokens 2 --tool-parser hermes --log-level warn'.split(' ');
  seeing = await serve([model, ...flags]);
  const reranker = join(packageRoot, 'test/fixtures/rerank/tiny');
  filling = await serve([writeInfillModel(folder.path), ...flags, '--rerank-model', reranker]);
});
afterAll(() => Promise.all([seeing.stop(), filling.stop()]).finally(folder.remove));

const url = dataUrl(await png(noisy(16, 16)));
const { name, parameters } = bookTool.function;
const schema = { type: 'object', properties: { a: { type: 'array', items: { enum: ['x'] }, minItems: 1 } } };
const sampling = { temperature: 1, top_p: 0.9, stream: false, session_id: 'one' };
const items = [
  user([
    { type: 'input_text', text: 'Hi' },
    { type: 'input_image', image_url: url },
  ]),
  { type: 'reasoning', id: 'rs_1', summary: [{ text: 'Hm' }], encrypted_content: 'AAAA' },
  { type: 'function_call', call_id: 'a', name, arguments: '{}' },
  { type: 'function_call_output', call_id: 'a', output: 'Done' },
  { type: 'mcp_call', server_label: 'a', name: 'b', arguments: '{}', output: 'c', error: null },
  { type: 'web_search_call', action: { query: 'a', sources: [{ url: 'b' }] } },
  { type: 'code_interpreter_call', code: 'a', outputs: [{ type: 'logs', logs: 'b' }] },
  { type: 'file_search_call', queries: ['a'], results: [{ text: 'b' }] },
  user('More'),
];

const GOOD = {
  '/v1/chat/completions': {
    ...{ ...sampling, max_tokens: 2, seed: 1, top_k: 5, min_p: 0.1, repetition_penalty: 1.1, logit_bias: { 5: 1 } },
    ...{ logprobs: true, top_logprobs: 1, n: 1, stop: ['x'], chat_template_kwargs: { enable_thinking: true } },
    messages: [
      { ...user([textPart('Hi'), imagePart(url)]), name: 'me' },
      { role: 'assistant', reasoning: 'Hm', tool_calls: [{ id: 'a', function: { name, arguments: { a: 1 } } }] },
      { role: 'tool', tool_call_id: 'a', content: 'Done' },
    ],
    tools: [{ type: 'function', function: { ...bookTool.function, strict: true } }],
    tool_choice: { type: 'function', function: { name } },
    response_format: { type: 'json_schema', json_schema: { schema } },
  },
  '/v1/completions': { ...sampling, prompt: ['Hi', [5, 6]], max_tokens: 2, echo: true, logprobs: 1, seed: 1 },
  '/v1/messages': {
    ...{ ...sampling, max_tokens: 2, system: [textPart('Be')], stop_sequences: ['x'], thinking: { type: 'enabled' } },
    messages: [
      user([{ type: 'image', source: { type: 'base64', media_type: 'image/png', data: url.split(',')[1] } }]),
      { role: 'assistant', content: [{ type: 'tool_use', id: 'a', name, input: { a: 1 } }] },
      user([{ type: 'tool_result', tool_use_id: 'a', content: [textPart('Done')] }]),
    ],
    tools: [{ name, input_schema: parameters }],
    tool_choice: { type: 'tool', name },
  },
  '/v1/responses': {
    ...{ ...sampling, max_output_tokens: 2, instructions: 'Be', metadata: { a: 'b' }, truncation: 'auto' },
    ...{ input: items, previous_response_id: null, conversation: null, background: false, store: true },
    tools: [
      { type: 'function', name, parameters },
      { type: 'namespace', name: 'all', tools: [{ type: 'custom', name: 'patch', format: { definition: 'a' } }] },
    ],
    tool_choice: { type: 'allowed_tools', mode: 'auto', tools: [{ type: 'function', name }] },
  },
  '/v1/conversations': { items: items.slice(1, 4), metadata: { a: 'b' } },
  '/api/chat': {
    ...{ model: 'model', stream: false, think: false, keep_alive: '5m', logprobs: true, top_logprobs: 1, format: {} },
    options: { seed: 1, num_predict: 2, stop: ['x'], temperature: 1, repeat_penalty: 1.1, typical_p: 1 },
    messages: [
      { ...user('Hi'), images: [url.split(',')[1]] },
      { role: 'assistant', thinking: 'Hm', tool_calls: [{ id: 'a', function: { name, arguments: { a: 1 } } }] },
      { role: 'tool', tool_name: name, tool_call_id: 'a', content: 'Done' },
    ],
    tools: [{ type: 'function', function: { name, description: 'Books.', parameters: {} } }],
  },
  '/api/show': { name: 'model' },
};

/** For the server with infill tokens and a cross-encoder. */
const GOOD_FOR_CODE = {
  '/api/generate': { prompt: 'a', suffix: 'b', system: '', images: [], raw: false, stream: false, format: 'json' },
  '/infill': {
    ...{ input_prefix: 'a', prompt: 'b', input_suffix: 'c', input_extra: [{ filename: 'd', text: 'e' }] },
    ...{ n_predict: 2, n_indent: 1, t_max_predict_ms: 1, samplers: ['infill'], response_fields: ['content'] },
  },
  '/tokenize': { content: ['a', 5], add_special: true, parse_special: false, with_pieces: true },
  '/detokenize': { tokens: [5] },
  '/v1/rerank': { query: 'a', documents: ['b', { text: 'c' }], top_n: 1, truncate_prompt_tokens: 1 },
};

/** Copies of `value`, each with a hole in another place. */
function* withHoles(value: unknown): Iterable<unknown> {
  yield HOLE;
  if (typeof value !== 'object' || value === null) return;
  for (const [key, member] of Object.entries(value)) {
    for (const holed of withHoles(member)) yield Object.assign(structuredClone(value), { [key]: holed });
  }
}

it.each(Object.entries({ ...GOOD, ...GOOD_FOR_CODE }))(
  '%s answers every odd value without a 500',
  async (path, good) => {
    const server = path in GOOD ? seeing : filling;
    const first = await server.post(path, good);
    expect(first.status, await first.text()).toBe(200);
    const failures = [];
    for (const holed of withHoles(good)) {
      const [before, after] = JSON.stringify(holed).split(JSON.stringify(HOLE));
      // Without a ceiling the reply would fill the context.
      for (const odd of /_tokens":$/.test(before) ? ['0', '-1', '1e999'] : ODD) {
        const reply = await server.post(path, before + odd + after);
        const text = await reply.text();
        if (reply.status >= 500) failures.push(`${before.slice(-60)}${odd}: ${text}`);
      }
    }
    expect(failures).toEqual([]);
    expect(server.log('request_failed')).toEqual([]);
  },
);
