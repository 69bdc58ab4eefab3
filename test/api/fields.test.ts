/** Fields that the clients of other servers and providers send: each is obeyed or refused by name. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, beforeEach, describe, expect, it } from 'vitest';
import { packageRoot } from '../../src/paths.js';
import { parseFrames } from '../support/response-stream.js';
import { hermesCall } from '../support/responses.js';
import { gate, idsOf, type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { bookTool, eventsOf, user } from '../support/server/serve.js';
import { thinkTemplate } from '../support/server/templates.js';

let server: ScriptedServer;
beforeAll(async () => {
  const reasoning = '{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}';
  const chatTemplate = `{% if reasoning_effort %}{{ reasoning_effort }}{% endif %}${thinkTemplate.replace("{{ '' + m.content }}", `${reasoning}$&`)}`;
  server = await serveScripted(['--heartbeat', '0.05'], { chatTemplate, stopTokenIds: [7, 8] });
});
afterAll(() => server.stop());
beforeEach(() => server.worker.clear());

const messages = [user('Hi')];
const BODIES = {
  'chat/completions': { messages },
  completions: { prompt: 'Hi' },
  responses: { input: 'Hi', store: false },
  messages: { messages, max_tokens: 100 },
};
const post = (api: string, fields: object) => server.post(`/v1/${api}`, { ...BODIES[api], ...fields });

/** What the worker was asked for. */
async function sent(api: string, fields: object) {
  const response = await post(api, fields);
  const text = await response.text();
  expect(response.status, text).toBe(200);
  return server.worker.last;
}

async function expectRefusal(api: string, fields: object, name = Object.keys(fields)[0]) {
  const response = await post(api, fields);
  expect([response.status, (await response.json()).error?.message]).toEqual([400, expect.stringContaining(name)]);
  expect(server.worker.requests).toEqual([]);
}

describe.each(Object.keys(BODIES))('sampling fields on /v1/%s', (api) => {
  it('reach the worker', async () => {
    const fields = { top_k: 7, min_p: 0.25, seed: 42, repeat_penalty: 1.5, logit_bias: [[5, false]], ignore_eos: true };
    expect(await sent(api, fields)).toMatchObject({
      sampling: { topK: 7, minP: 0.25, seed: '42', repetitionPenalty: 1.5, logitBias: { 5: -100 } },
      ignoreEos: true,
    });
    expect((await sent(api, { repeat_penalty: 1.5, repeat_last_n: 0 })).sampling.repetitionPenalty).toBe(1);
    expect((await sent(api, { repeat_penalty: 1.5, repeat_last_n: 64 })).sampling.repetitionWindow).toBe(64);
  });

  it('turn the cache off', async () => {
    expect((await sent(api, { cache_prompt: false })).noCache).toBe(true);
    expect((await sent(api, {})).noCache).toBeFalsy();
  });

  it('draw a new seed for -1', async () => {
    const seed = async () => (await sent(api, { seed: -1 })).sampling.seed;
    expect(await seed()).not.toBe(await seed());
  });

  it("pass with the defaults of llama.cpp's server and of vLLM", async () => {
    const plain = await sent(api, { seed: 1 });
    const defaults = {
      ...{ mirostat: 0, mirostat_tau: 5, mirostat_eta: 0.1, dry_multiplier: 0, dry_base: 1.75, dynatemp_range: 0 },
      ...{ xtc_probability: 0, xtc_threshold: 0.1, typical_p: 1, top_n_sigma: -1, adaptive_target: -1, min_keep: 0 },
      ...{ repeat_penalty: 1, repeat_last_n: -1, n_probs: 0, n_indent: 0, t_max_predict_ms: -1, lora: [] },
      ...{ cache_prompt: true, logit_bias: [], reasoning_format: 'auto', thinking_budget_tokens: -1, id_slot: -1 },
      ...{ min_tokens: 0, stop_token_ids: [8], use_beam_search: false, length_penalty: 1, bad_words: [] },
      ...{ include_stop_str_in_output: false, skip_special_tokens: true, return_token_ids: true, cache_salt: null },
      samplers: ['penalties', 'dry', 'top_n_sigma', 'top_k', 'typ_p', 'top_p', 'min_p', 'xtc', 'temperature'],
    };
    expect(await sent(api, { seed: 1, ...defaults })).toEqual({ ...plain, requestId: expect.any(String) });
  });

  it('are refused by name if they cannot be obeyed', () => expectRefusal(api, { mirostat: 2 }));
});

describe('a field that cannot be obeyed', () => {
  it.each([
    { dry_multiplier: 0.8 },
    { xtc_probability: 0.5 },
    { typical_p: 0.9 },
    { top_n_sigma: 1 },
    { dynatemp_range: 0.5 },
    { adaptive_target: 0.5 },
    { samplers: ['temperature', 'top_k', 'top_p', 'min_p'] },
    { min_tokens: 5 },
    { stop_token_ids: [7, 9] },
    { lora: [{ id: 0, scale: 1 }] },
    { n_probs: 3 },
    { prompt_logprobs: 0 },
    { bad_words: ['no'] },
    { include_stop_str_in_output: true },
    { truncate_prompt_tokens: 10 },
    { add_generation_prompt: false },
    { chat_template: '{{ messages }}' },
    { documents: [{ text: 'a' }] },
    { reasoning_format: 'none' },
  ])('is refused: %j', (fields) => expectRefusal('chat/completions', fields));

  it('is refused on Completions and on Messages', async () => {
    await expectRefusal('completions', { add_special_tokens: false });
    await expectRefusal('messages', { mcp_servers: [{ type: 'url', name: 'a' }] });
    await expectRefusal('messages', { output_config: { task_budget: { type: 'tokens', total: 9 } } }, 'task_budget');
    await expectRefusal('messages', { thread: { type: 'continue', previous_message_id: 'msg_1' } });
  });

  it('passes where another field leaves it nothing to do', async () => {
    expect((await sent('chat/completions', { min_tokens: 5, ignore_eos: true })).ignoreEos).toBe(true);
    await sent('chat/completions', { xtc_probability: 0.5, xtc_threshold: 1 });
    await sent('completions', { prompt: [1, 2], add_special_tokens: false });
  });
});

it.each([
  ['chat/completions', { n_predict: 5 }, 5],
  ['chat/completions', { n_predict: -1, max_tokens: 9 }, 9],
  ['chat/completions', { n_predict: 5, max_tokens: 9 }, 5],
  ['chat/completions', { max_tokens: -1 }, undefined],
  ['completions', { n_predict: 50 }, 50],
  ['completions', { n_predict: -1 }, undefined],
  ['completions', { max_tokens: -1 }, undefined],
  ['messages', { max_tokens: -1 }, undefined],
  ['messages', { n_predict: 5 }, 5],
  ['responses', { max_output_tokens: -1 }, undefined],
  ['responses', { n_predict: 5, max_output_tokens: 9 }, 5],
  ['responses', { max_tokens: 5 }, 5],
])('/v1/%s with %j is limited to %s tokens', async (api, fields, limit) => {
  expect((await sent(api, fields)).maxTokens).toBe(limit);
});

describe.each(['responses', 'messages'])("Chat's fields on /v1/%s", (api) => {
  it('stop ends the text', async () => {
    server.worker.say('One. Two.');
    expect(await (await post(api, { stop: ' Two' })).text()).toContain('"text":"One."');
  });

  it('chat_template_kwargs reach the template', async () => {
    await sent(api, { chat_template_kwargs: { reasoning_effort: 'zealous' } });
    expect(server.worker.prompt).toMatch(/^zealous/);
  });

  it('n is refused above 1', async () => {
    await expectRefusal(api, { n: 2 }, 'obey n.');
    await sent(api, { n: 1 });
  });
});

it("reads Chat's text parts in a history on Responses", async () => {
  await sent('responses', {
    input: [...messages, { role: 'assistant', content: [{ type: 'text', text: 'Hello there' }] }, user('Bye')],
  });
  expect(server.worker.prompt).toContain('Hello there');
});

describe('a route without /v1', () => {
  it.each(Object.entries(BODIES))('answers /%s', async (api, body) => {
    const response = await server.post(`/${api}`, body);
    expect([response.status, await response.text()]).toEqual([200, expect.stringContaining('"ok"')]);
  });

  it("keeps its API's shape of errors, and lists the models", async () => {
    expect(await (await server.post('/messages', {})).json()).toMatchObject({ type: 'error', error: {} });
    expect(await server.refusal({}, {}, '/chat/completions')).toMatchObject({ status: 400, param: 'messages' });
    expect((await (await fetch(`${server.url}/models`)).json()).data[0].id).toBe('org/model');
  });
});

describe('reasoning on Chat', () => {
  it.each([{ thinking: { type: 'disabled' } }, { reasoning: { enabled: false } }, { enable_thinking: false }])(
    'is turned off by %j',
    async (fields) => {
      const { prompt } = await sent('chat/completions', { chat_template_kwargs: { enable_thinking: false } });
      expect((await sent('chat/completions', {})).prompt).not.toEqual(prompt);
      expect((await sent('chat/completions', fields)).prompt).toEqual(prompt);
    },
  );

  it.each([{ include_reasoning: false }, { reasoning: { exclude: true } }])('is left out by %j', async (fields) => {
    server.worker.say('<think>Plan</think>Yes.');
    const reply = await server.chat({ messages, ...fields });
    expect(reply.choices[0].message).toEqual({ role: 'assistant', content: 'Yes.', refusal: null });
  });

  it('is counted in the usage, as on Responses and Messages', async () => {
    server.worker.say(...Array(3).fill('<think>Plan</think>Yes.'));
    const usageOf = async (api: string) => (await (await post(api, { thinking: { type: 'adaptive' } })).json()).usage;
    const { reasoning_tokens: count } = (await usageOf('responses')).output_tokens_details;
    expect(count).toBeGreaterThanOrEqual('Plan'.length);
    expect((await usageOf('chat/completions')).completion_tokens_details).toEqual({ reasoning_tokens: count });
    expect((await usageOf('messages')).output_tokens_details).toEqual({ thinking_tokens: count });
  });
});

it.each([
  ['messages', { thinking: { type: 'enabled', budget_tokens: 12 } }],
  ['chat/completions', { thinking: { type: 'enabled', budget_tokens: 12 } }],
  ['chat/completions', { thinking_budget_tokens: 12 }],
  ['chat/completions', { reasoning_budget_tokens: 12 }],
  ['chat/completions', { thinking_token_budget: 12 }],
  ['chat/completions', { reasoning: { max_tokens: 12 } }],
  ['responses', { thinking_budget_tokens: 12 }],
])('/v1/%s with %j closes the thinking there, and answers', async (api, fields) => {
  server.worker.say({ text: '<think>ABCDEFGHIJKLMNOP', hold: true }, 'Answer');
  const reply = await (await post(api, fields)).text();
  // The scripted worker has a token for each character.
  expect(reply).toMatch(/"ABCDEFGHIJKL"/);
  expect(reply).toMatch(/"(text|content)":"Answer"/);
});

it.each(['chat/completions', 'completions', 'responses'])(
  'return_progress reports the prefill on /v1/%s',
  async (api) => {
    const reports = async (fields: object) => {
      const text = await (await post(api, { stream: true, ...fields })).text();
      return [...text.matchAll(/^data: (\{.*)/gm)].flatMap(([, json]) => JSON.parse(json).prompt_progress ?? []);
    };
    expect(await reports({})).toEqual([]);
    const total = idsOf(server.worker.last).length;
    expect(await reports({ return_progress: true })).toEqual([{ total, cache: 2, processed: total, time_ms: 10 }]);
  },
);

it('a system message of Messages can set the effort', async () => {
  const setting = { role: 'system', output_config: { effort: 'low' } };
  await sent('messages', { messages: [...messages, setting], output_config: { effort: 'high' } });
  const { prompt } = server.worker;
  await sent('messages', { output_config: { effort: 'low' } });
  expect(server.worker.prompt).toBe(prompt);
  await sent('messages', { output_config: { effort: 'high' } });
  expect(server.worker.prompt).not.toBe(prompt);
});

describe('continue_final_message', () => {
  const open = [...messages, { role: 'assistant', content: 'Well,' }];
  const asked = { continue_final_message: true, messages: open };

  it('goes on with the message, and without it a new turn starts', async () => {
    server.worker.say(' hello');
    const reply = await server.chat({ ...asked, add_generation_prompt: false });
    expect(reply.choices[0].message.content).toBe(' hello');
    expect(server.worker.prompt).toBe('<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nWell,');
    await server.chat({ messages: open });
    expect(server.worker.prompt).toMatch(/Well,<\|im_end\|>\n<\|im_start\|>assistant\n$/);
  });

  it("keeps the message's reasoning", async () => {
    await server.chat({ ...asked, messages: [...messages, { ...open[1], reasoning_content: 'Greet.' }] });
    expect(server.worker.prompt).toMatch(/<think>\s*Greet\.\s*<\/think>\s*Well,$/);
  });

  it('is refused where nothing can go on', async () => {
    await expectRefusal('chat/completions', { continue_final_message: true });
    await expectRefusal('chat/completions', { ...asked, continue_final_message: 'reasoning_content' });
    await expectRefusal('chat/completions', { ...asked, add_generation_prompt: true });
    await expectRefusal('chat/completions', { ...asked, response_format: { type: 'json_object' } }, 'format');
  });
});

describe('a custom tool on Chat', () => {
  const format = { type: 'grammar', grammar: { syntax: 'regex', definition: '[a-z]+' } };
  const tools = [{ type: 'custom', custom: { name: 'patch', description: 'Edits.', format } }, bookTool];
  const input = '*** "é"\n+1';
  const script = hermesCall('patch', { input }) + hermesCall('book', { nights: 2 });

  it('is called with free text, and comes back in a warm history', async () => {
    server.worker.say(script);
    const body = { tools, session_id: 'custom' };
    const { message } = (await server.chat({ ...body, messages })).choices[0];
    expect(server.worker.prompt).toContain('Edits.\\n\\nThe input follows this regex grammar:\\n[a-z]+');
    expect(message.tool_calls).toMatchObject([
      { type: 'custom', custom: { name: 'patch', input } },
      { type: 'function' },
    ]);
    const results = message.tool_calls.map(({ id }) => ({ role: 'tool', tool_call_id: id, content: 'Done' }));
    await server.chat({ ...body, messages: [...messages, message, ...results] });
    expect(server.worker.addedBy()).toContain('Done');
  });

  it.each([1, 1000])('streams its input in pieces of %i tokens', async (bundle) => {
    server.worker.say({ text: script, bundle });
    const events = await eventsOf(await post('chat/completions', { tools, stream: true }));
    const deltas = events.flatMap(({ choices }) => choices?.[0].delta.tool_calls ?? []);
    const [first, second] = [0, 1].map((at) => deltas.filter(({ index }) => index === at));
    expect(first[0]).toMatchObject({ type: 'custom', custom: { name: 'patch', input: '' } });
    expect(first.map(({ custom }) => custom.input).join('')).toBe(input);
    expect(JSON.parse(second.map((delta) => delta.function.arguments).join(''))).toEqual({ nights: 2 });
  });

  it('can be forced', async () => {
    const tool_choice = { type: 'custom', custom: { name: 'patch' } };
    const { grammar } = await sent('chat/completions', { tools, tool_choice });
    expect([grammar.includes('patch'), grammar.includes('book')]).toEqual([true, false]);
  });
});

describe("a stream's first chunk", () => {
  it.each([
    ['chat/completions', '"role":"assistant"'],
    ['completions', '"text":""'],
    ['messages', 'message_start'],
  ])('comes on /v1/%s with a first token that shows nothing', async (api, first) => {
    const rest = gate();
    server.worker.say({ text: 'EN', hold: rest.opened });
    const response = await post(api, { stream: true, stop: ['END'] });
    let text = '';
    for await (const piece of response.body.pipeThrough(new TextDecoderStream())) {
      text += piece;
      if (text.includes(first)) rest.open();
    }
    expect(text.split(first)[0]).not.toContain('"EN"');
    expect(text).toContain('"EN"');
  });

  it.each([
    ['chat/completions', { choices: [{ delta: { role: 'assistant', content: '' } }] }],
    ['completions', { choices: [{ finish_reason: 'stop' }] }],
    ['messages', { type: 'message_start', message: { usage: { cache_read_input_tokens: 2 } } }],
  ])('waits for the prefill on /v1/%s, behind headers and comments', async (api, first) => {
    const prefill = gate();
    server.worker.say({ hold: prefill.opened });
    const response = await post(api, { stream: true });
    const comments = ': keep-alive\n\n'.repeat(2);
    let text = '';
    for await (const piece of response.body.pipeThrough(new TextDecoderStream())) {
      text += piece;
      if (text.length >= comments.length) prefill.open();
    }
    expect(text.slice(0, comments.length)).toBe(comments);
    expect(JSON.parse(/^data: (.*)/m.exec(text)[1])).toMatchObject(first);
  });
});

describe.each([
  ['messages', ''],
  ['beta/messages', 'Beta'],
])("the members that the SDK's types in %s require", (folder, prefix) => {
  const path = join(packageRoot, 'node_modules/@anthropic-ai/sdk/resources', folder, 'messages.d.ts');
  const types = readFileSync(path, 'utf8');

  function expectMembers(value: object, name: string, inner?: string) {
    const head = inner ? `namespace ${prefix}${name} \\{\\s+interface ${inner}` : `export interface ${prefix}${name}`;
    const [, members] = new RegExp(`${head} \\{\\n(.*?)\\n *\\}\\n`, 's').exec(types);
    const required = [...members.matchAll(/^ +(\w+): /gm)].map(([, member]) => member);
    expect(required.length).toBeGreaterThan(1);
    expect(
      required.filter((member) => !(member in value)),
      name,
    ).toEqual([]);
  }

  it('are in a message and in its events', async () => {
    const body = { thinking: { type: 'adaptive' }, tools: [{ name: 'book' }] };
    server.worker.say(...Array(2).fill(`<think>Hm.</think>On it.${hermesCall('book')}`));
    const message = await (await post('messages', body)).json();
    const events = parseFrames(await (await post('messages', { ...body, stream: true })).text());
    const all = (type: string) => events.filter((event) => event.type === type);
    for (const each of [message, all('message_start')[0].message]) {
      expectMembers(each, 'Message');
      expectMembers(each.usage, 'Usage');
    }
    for (const blocks of [message.content, all('content_block_start').map((event) => event.content_block)]) {
      for (const [at, name] of ['ThinkingBlock', 'TextBlock', 'ToolUseBlock'].entries())
        expectMembers(blocks[at], name);
    }
    expectMembers(all('content_block_delta')[0].delta, 'ThinkingDelta');
    const [end] = all('message_delta');
    expectMembers(end, 'RawMessageDeltaEvent');
    expectMembers(end.delta, 'RawMessageDeltaEvent', 'Delta');
    expectMembers(end.usage, 'MessageDeltaUsage');
  });
});

it.each([{ reasoning_effort: 'high' }, { enable_thinking: false }])(
  'Responses obeys %o as Chat does',
  async (fields) => {
    const promptOf = async (api: string, fields: object) => {
      await sent(api, fields);
      return server.worker.prompt;
    };
    expect(await promptOf('responses', fields)).toBe(await promptOf('chat/completions', fields));
    expect(await promptOf('responses', fields)).not.toBe(await promptOf('responses', {}));
  },
);
