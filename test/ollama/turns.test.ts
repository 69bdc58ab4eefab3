import { afterAll, beforeAll, beforeEach, describe, expect, it } from 'vitest';
import { Refusal_Kind } from '../../proto/generated/worker.js';
import { keepAliveMsOf } from '../../src/api/ollama/keep-alive.js';
import { partsOf } from '../../src/api/ollama/messages.js';
import { conversationOf } from '../../src/api/ollama/request.js';
import { defaultsOf } from '../../src/cli/serve/defaults.js';
import { pickDialect } from '../../src/dialects/index.js';
import { hermesCall } from '../support/responses.js';
import { gate, type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { bookTool, user, weatherTool } from '../support/server/serve.js';
import { thinkTemplate } from '../support/server/templates.js';
import { linesOf } from './support.js';

let server: ScriptedServer;
beforeAll(async () => {
  // Like some real ones, this template thinks only if it is told to.
  const chatTemplate = thinkTemplate.replace('enable_thinking is false', 'not enable_thinking');
  server = await serveScripted(['--heartbeat', '0.05'], { chatTemplate });
});
afterAll(() => server.stop());
beforeEach(() => server.worker.clear());

const model = 'Org/Model:latest';
const messages = [user('Hi')];
const whole = async (path: string, body: object) => (await server.post(path, { model, stream: false, ...body })).json();
const chat = (body: object) => whole('/api/chat', body);

describe('/api/chat', () => {
  it('streams by default, and a call comes whole, with its digits', async () => {
    const call =
      '<tool_call>{"name": "book", "arguments": {"room": "Attic", "nights": 12345678901234567890}}</tool_call>';
    server.worker.say(`<think>Hm.</think>Sure.${call}`);
    const response = await server.post('/api/chat', { model, messages, tools: [bookTool] });
    expect(await response.clone().text()).toContain('"nights": 12345678901234567890');
    const lines = await linesOf(response);
    const all = (field: string) => lines.flatMap(({ message }) => message[field] ?? []);
    expect([all('thinking').join(''), all('content').join('')]).toEqual(['Hm.', 'Sure.']);
    expect(all('tool_calls')).toMatchObject([
      { id: expect.any(String), function: { index: 0, name: 'book', arguments: { room: 'Attic' } } },
    ]);
    expect(lines.slice(0, -1).every((line) => line.done === false && line.model === model)).toBe(true);
    expect(lines.at(-1)).toMatchObject({
      message: { role: 'assistant', content: '' },
      done: true,
      done_reason: 'stop',
      prompt_eval_count: lines.at(-1).timings.prefill_tokens + 2,
      prompt_eval_duration: 10e6,
      eval_count: server.worker.replies[0].length + 1,
      eval_duration: 100e6,
    });
  });

  it('fills a silence with empty deltas, and ends a failure with an error line', async () => {
    const { open, opened } = gate();
    server.worker.say({ hold: opened, finish: 'FAILED' });
    const response = await server.post('/api/chat', { messages });
    await response.clone().body.getReader().read();
    open();
    const lines = await linesOf(response);
    expect(lines[0]).toMatchObject({ message: { role: 'assistant', content: '' }, done: false });
    expect(lines.at(-1)).toEqual({ error: 'The generation failed: the script says so' });
  });

  it('leaves out a call that the token limit cut', async () => {
    const text = `${hermesCall('book', { nights: 1 })}<tool_call>{"name": "book", "arguments": {"ni`;
    server.worker.say({ text, finish: 'LENGTH' });
    const { message, done_reason } = await chat({ messages, tools: [bookTool] });
    expect([done_reason, message.tool_calls.map((call) => call.function.arguments)]).toEqual([
      'length',
      [{ nights: 1 }],
    ]);
  });

  it('maps the options, and ignores those for loading', async () => {
    const options = { temperature: 0.5, top_k: 7, top_p: 0.25, min_p: 0.125, seed: 3, repeat_penalty: 1.5 };
    server.worker.say('one, two');
    const more = { presence_penalty: 1, frequency_penalty: -1, num_predict: 9, stop: [','], num_ctx: 2, mirostat: 0 };
    const reply = await chat({ messages, options: { ...options, ...more }, logprobs: true, top_logprobs: 1 });
    expect(reply.message.content).toBe('one');
    const score = { token: 'o', logprob: -0.5, bytes: [111] };
    expect(reply.logprobs[0]).toEqual({ ...score, top_logprobs: [score] });
    expect(server.worker.last).toMatchObject({
      maxTokens: 9,
      sampling: { temperature: 0.5, topK: 7, topP: 0.25, minP: 0.125, seed: '3', repetitionPenalty: 1.5 },
    });
    expect(server.worker.last.sampling).toMatchObject({ presencePenalty: 1, frequencyPenalty: -1 });
    for (const num_predict of [-2, 0]) await chat({ messages, options: { seed: -2, num_predict, temperature: null } });
    const [, first, second] = server.worker.requests;
    expect(second.maxTokens).toBeUndefined();
    expect([first.maxTokens, first.sampling.seed === second.sampling.seed]).toEqual([undefined, false]);
  });

  it.each([
    [undefined, true],
    [true, true],
    ['high', true],
    [false, false],
  ])('with think %s, thinking is %s', async (think, thinks) => {
    await chat({ messages, think });
    expect(server.worker.prompt.includes('</think>')).toBe(!thinks);
  });

  it('enforces format, also on a raw prompt', async () => {
    const format = { type: 'object', properties: { colour: { type: 'string' } }, required: ['colour'] };
    await chat({ messages, format: '' });
    await chat({ messages, format: 'json' });
    await chat({ messages, format });
    await whole('/api/generate', { prompt: 'Hi', raw: true, format });
    const grammars = server.worker.requests.map(({ grammar }) => [grammar !== '', grammar.includes('colour')]);
    expect(grammars).toEqual([
      [false, false],
      [true, false],
      [true, true],
      [true, true],
    ]);
  });

  it('pairs a result with its call by id, else by name, else by order', async () => {
    const calls = ['first', 'second', 'third'].map((name, at) => ({ id: at === 2 ? 'c' : null, function: { name } }));
    const results = [{ tool_call_id: 'c' }, { tool_name: 'second' }, {}].map((more, at) => ({
      ...{ role: 'Tool', content: `r${at}` },
      ...more,
    }));
    await chat({ messages: [...messages, { role: 'assistant', tool_calls: calls }, ...results], tools: [bookTool] });
    expect(server.worker.prompt.match(/tool \w+\nr\d/g)).toEqual([
      'tool third\nr0',
      'tool second\nr1',
      'tool first\nr2',
    ]);
  });

  it('goes on with a final assistant message', async () => {
    await chat({ messages: [...messages, { role: 'assistant', content: 'Well' }], think: false });
    expect(server.worker.prompt).toMatch(/<\|im_start\|>assistant\nWell$/);
  });
});

describe('a conversation with no session', () => {
  const tools = [weatherTool, bookTool];
  const oddCall =
    '<think> Why. </think><tool_call>{"name":"book",  "arguments":{"room":"Attic","nights":2}}</tool_call>';
  const echo = (nights: number) => ({
    role: 'assistant',
    tool_calls: [{ function: { name: 'book', arguments: { nights, room: 'Attic' } } }],
  });
  const result = { role: 'tool', content: 'Done.' };

  it('stays warm when a call comes back with no id, no thinking and sorted keys', async () => {
    const history = [user('Book it.')];
    server.worker.say(oddCall, '<think>Good.</think> Booked.');
    await linesOf(await server.post('/api/chat', { messages: history, tools }));
    history.push(echo(2), result);
    history.push((await chat({ messages: history, tools })).message, user('Thanks.'));
    expect(server.worker.addedBy()).toBe('<|im_end|>\n<|im_start|>tool book\nDone.<|im_end|>\n<|im_start|>assistant\n');
    await chat({ messages: history, tools });
    expect(server.worker.addedBy()).toBe('<|im_end|>\n<|im_start|>user\nThanks.<|im_end|>\n<|im_start|>assistant\n');
  });

  it("is not given an edited reply's tokens, those of another history, or thinking that it dropped from an answer", async () => {
    server.worker.say(oddCall, '<think>Why.</think>Yes.');
    await chat({ messages: [user('A')], tools });
    await chat({ messages: [user('C')], tools });
    for (const history of [
      [user('A'), echo(3), result],
      [user('B'), echo(2), result],
      [user('A'), { ...echo(2), thinking: 'Other.' }, result],
      [user('C'), { role: 'assistant', content: 'Yes.' }, user('D')],
    ]) {
      await chat({ messages: history, tools });
      expect(server.worker.prompt).not.toContain('Why.');
    }
  });
});

describe('/api/generate', () => {
  it('applies the template, unless the prompt is raw', async () => {
    server.worker.say('<think>Hm.</think>Yes.');
    const reply = await whole('/api/generate', { prompt: 'Hi', system: 'Be brief.', template: '', context: [] });
    expect(reply).toMatchObject({ response: 'Yes.', thinking: 'Hm.', done: true });
    expect(server.worker.prompt).toMatch(/^<\|im_start\|>system\nBe brief\..*user\nHi/s);
    await whole('/api/generate', { prompt: 'Hi', raw: true });
    expect(server.worker.prompt).toBe('Hi');
  });

  it('only loads or unloads for an empty prompt, as chat does', async () => {
    const loaded = await (await server.post('/api/generate', { name: model, keep_alive: '-1s' })).json();
    expect(loaded).toMatchObject({ model, response: '', done: true, done_reason: 'load' });
    expect(await chat({ messages: [], keep_alive: 0 })).toMatchObject({
      message: { content: '' },
      done_reason: 'unload',
    });
    expect(server.worker.requests).toEqual([]);
  });
});

it.each([
  ['/api/chat', { messages, model: 'other' }, 404, "model 'other' not found"],
  ['/api/chat', { messages, model: '/etc/passwd' }, 404, 'not found'],
  ['/api/chat', { messages: [user('x'.repeat(5000))] }, 400, 'too long'],
  ['/api/chat', { messages, options: { temperature: 'hot' } }, 400, 'options.temperature'],
  ['/api/chat', { messages, options: { mirostat: 1 } }, 400, 'cannot obey mirostat'],
  ['/api/chat', { messages, format: 'yaml' }, 400, 'format'],
  ['/api/chat', { messages, keep_alive: 'soon' }, 400, 'keep_alive'],
  ['/api/chat', { messages: [{ ...user('Hi'), images: ['AAAA'] }] }, 400, 'messages[0].images[0]'],
  ['/api/generate', { prompt: 'Hi', template: '{{ .Prompt }}' }, 400, 'cannot obey template'],
  ['/api/generate', { prompt: 'Hi', context: [1] }, 400, 'cannot obey context'],
  ['/api/generate', { prompt: 'Hi', raw: true, system: 'A' }, 400, 'system needs the chat template'],
  ['/api/generate', { prompt: 'Hi', suffix: 'A' }, 400, 'suffix needs a model with fill-in-the-middle tokens'],
  ['/api/embed', { model: 'other', input: 'Hi' }, 404, "model 'other' not found"],
  ['/api/pull', { model: 'acme/tiny' }, 403, '--allow-pull'],
  ['/api/create', {}, 400, 'does not create'],
  ['/api/blobs/sha256:0', {}, 404, 'There is no POST'],
  ['/api/chat', '{', 400, 'not JSON'],
])('%s refuses a bad request (%#)', async (path, body, status, text) => {
  const response = await server.post(path, body);
  expect([response.status, await response.json()]).toEqual([status, { error: expect.stringContaining(text) }]);
});

it('answers the probes with which clients find a server', async () => {
  expect((await fetch(`${server.url}/`, { method: 'HEAD' })).status).toBe(200);
  expect(await (await fetch(`${server.url}/api/version`)).json()).toEqual({ version: '0.33.0' });
});

it('answers a full queue with 503', async () => {
  server.worker.say({ refusal: { kind: Refusal_Kind.QUEUE_FULL, message: 'full' } });
  const response = await server.post('/api/chat', { messages });
  expect([response.status, await response.json()]).toEqual([503, { error: 'full' }]);
});

it("leaves thinking to the server's flags if they speak of it, and the request does not", () => {
  const dialect = pickDialect({ template: thinkTemplate, addedTokens: [] });
  const turnsOn = (think: boolean | undefined, flags: object) => {
    const service = { chat: { dialect }, defaults: defaultsOf({ think: true, ...flags }) };
    return conversationOf({ think }, undefined, service, []).templateVariables.has('enable_thinking');
  };
  const flags = [{}, { think: false }, { chatTemplateKwargs: '{"enable_thinking": false}' }];
  expect(flags.map((each) => turnsOn(undefined, each))).toEqual([true, false, false]);
  expect(flags.map((each) => turnsOn(true, each))).toEqual([true, true, true]);
});

it('reads keep_alive as Go does', () => {
  const given = [null, 0, '0', '0s', 1.5, '300', '1h30m', '.5s', '250ms', -1, '-1s'];
  expect(given.map(keepAliveMsOf)).toEqual([undefined, 0, 0, 0, 1500, 3e5, 5.4e6, 500, 250, Infinity, Infinity]);
});

it('puts an image at its mark, or else before the text', () => {
  const shown = (text: string, images: string[]) =>
    partsOf(text, images, 'images', false)
      .map((part) => (typeof part === 'string' ? part : `<${part.url}>`))
      .join('');
  expect(shown('a[img]b', ['/9j/', 'iVBO'])).toBe('<data:image/png;base64,iVBO>a<data:image/jpeg;base64,/9j/>b');
  expect(shown('[img][img]', ['data:x'])).toBe('<data:x>[img]');
});
