import { afterAll, beforeAll, beforeEach, describe, expect, it } from 'vitest';
import { gate, idsOf, type ScriptedServer, serveScripted, tokenize } from '../support/server/scripted-worker.js';
import { bookTool, eventsOf, eventually, user } from '../support/server/serve.js';

let server: ScriptedServer;
beforeAll(async () => {
  server = await serveScripted(['--heartbeat', '0.05'], { samplingDefaults: { topK: 20 } });
});
afterAll(() => server.stop());
beforeEach(() => server.worker.clear());

const messages = [user('Hi')];
const call = '<tool_call>{"name":"book","arguments":{"room":"Attic","nights":2}}</tool_call>';

describe('a reply', () => {
  it('has the shape of OpenAI, with cached tokens and timings', async () => {
    server.worker.say('<think>\nGreet.\n</think>\n\nHello.');
    const reply = await server.chat({ messages });
    expect(server.worker.prompt).toBe('<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n');
    expect(reply).toMatchObject({
      id: expect.stringMatching(/^chatcmpl-/),
      object: 'chat.completion',
      model: 'org/model',
      choices: [{ index: 0, message: { content: 'Hello.', reasoning_content: 'Greet.' }, finish_reason: 'stop' }],
      usage: {
        prompt_tokens: 21,
        completion_tokens: 32,
        total_tokens: 53,
        prompt_tokens_details: { cached_tokens: 2 },
      },
      timings: { prefill_tokens: 19, prefill_tokens_per_second: 1900, decode_tokens_per_second: 310 },
    });
    expect(reply.timings).toMatchObject({ reuse_reason: 'mismatch', mismatch_position: 2, mismatch_message: 0 });
    await eventually(() =>
      expect(server.log('llm_turn_stats').filter(({ id }) => id === reply.id)).toMatchObject([reply.timings]),
    );
  });

  it('streams role, reasoning, content, calls, finish, usage and [DONE], in that order', async () => {
    server.worker.say({ text: `<think>Plan.</think>On it. ${call}`, bundle: 1000 });
    const body = { messages, tools: [bookTool], stream: true, stream_options: { include_usage: true } };
    const events = await eventsOf(await server.post('/v1/chat/completions', body));
    const kinds = events.map(({ choices }) => choices?.[0]?.finish_reason ?? Object.keys(choices?.[0]?.delta ?? {})[0]);
    expect([...new Set(kinds.slice(0, -3))]).toEqual(['role', 'reasoning_content', 'content', 'tool_calls']);
    expect(events.slice(-3)).toMatchObject([
      { choices: [{ delta: {}, finish_reason: 'tool_calls' }], usage: null, timings: { cached_tokens: 2 } },
      { choices: [], usage: { prompt_tokens_details: { cached_tokens: 2 } }, timings: { cached_tokens: 2 } },
      '[DONE]',
    ]);
  });

  it.each([1, 2, 7, 1000])('is the same streamed in pieces of %i tokens as whole', async (bundle) => {
    const text = `<think>Plan é😀.</think>On it. ${call}${call}`;
    server.worker.say({ text, bundle }, text);
    const body = { messages, tools: [bookTool] };
    const streamed = await server.client.chat.completions.stream(body).finalChatCompletion();
    for (const reply of [streamed, await server.chat(body)]) {
      const made = { id: expect.stringMatching(/^call_/), type: 'function', function: { name: 'book' } };
      const { message, finish_reason } = reply.choices[0];
      expect({ ...message, finish_reason }).toMatchObject({
        content: 'On it.',
        tool_calls: [made, made],
        finish_reason: 'tool_calls',
      });
      expect(JSON.parse(message.tool_calls[1].function.arguments)).toEqual({ room: 'Attic', nights: 2 });
    }
  });

  it('ends on length inside a call, with the arguments so far', async () => {
    server.worker.say({ text: '<tool_call>{"name":"book","arguments":{"room":"Lo', finish: 'LENGTH' });
    const [choice] = (await server.chat({ messages, tools: [bookTool] })).choices;
    expect(choice).toMatchObject({ finish_reason: 'length', message: { content: null } });
    expect(choice.message.tool_calls[0].function.arguments).toBe('{"room":"Lo');
  });

  it('leaves call markup as text under tool_choice none', async () => {
    server.worker.say(call);
    const reply = await server.chat({ messages, tools: [bookTool], tool_choice: 'none' });
    expect(reply.choices[0].message.content).toBe(call);
  });

  it('leaves out the reasoning on request, and keeps that switch from the template', async () => {
    server.worker.say('<think>Secret.</think>Yes.');
    const reply = await server.chat({ messages, logprobs: true, chat_template_kwargs: { return_reasoning: false } });
    expect(reply.choices[0].message).toEqual({ role: 'assistant', content: 'Yes.', refusal: null });
    expect(reply.choices[0].logprobs.content.map(({ token }) => token).join('')).toBe('Yes.');
  });

  it('shows and scores a control token that the dialect does not know, and what follows it', async () => {
    const output = '<|call|>book{"nights": 2}';
    server.worker.say(`<think>Hm.</think>${output}`);
    const [{ message, logprobs }] = (await server.chat({ messages, logprobs: true })).choices;
    expect(message).toMatchObject({ reasoning_content: 'Hm.', content: output });
    expect(logprobs.content.map(({ token }) => token).join('')).toBe(output);
  });

  it('gives log-probabilities, streamed or whole', async () => {
    server.worker.say('né', 'né');
    const body = { messages, logprobs: true, top_logprobs: 2 };
    const whole = (await server.chat(body)).choices[0].logprobs.content;
    const own = { token: 'é', logprob: -0.5, bytes: [0xc3, 0xa9] };
    expect(whole).toMatchObject([{ token: 'n' }, { ...own, top_logprobs: [own, { token: '?', logprob: -9999 }] }]);
    const streamed = await server.client.chat.completions.stream(body).finalChatCompletion();
    expect(streamed.choices[0].logprobs.content).toEqual(whole);
  });

  it('has n choices with seeds of their own, and counts the prompt once', async () => {
    server.worker.say('a', 'bb', 'ccc');
    const body = { messages, n: 3, seed: 7, stream_options: { include_usage: true } };
    const reply = await server.client.chat.completions.stream(body).finalChatCompletion();
    expect(reply.choices.map(({ message }) => message.content).sort()).toEqual(['a', 'bb', 'ccc']);
    expect(server.worker.requests.map(({ sampling }) => sampling.seed).sort()).toEqual(['7', '8', '9']);
    expect(reply.usage).toMatchObject({ prompt_tokens: 21, completion_tokens: 9 });
  });

  it('sends heartbeats until the first token', async () => {
    const prefill = gate();
    server.worker.say({ hold: prefill.opened });
    const response = await server.post('/v1/chat/completions', { messages, stream: true });
    let text = '';
    for await (const bytes of response.body) {
      text += Buffer.from(bytes);
      if (text.includes('\n\n: keep-alive\n\n')) prefill.open();
    }
    expect(text).toMatch(/: keep-alive\n\n.*\[DONE\]\n\n$/s);
  });
});

describe('stop strings', () => {
  it('cut the content and end the generation', async () => {
    server.worker.say({ text: 'goHALTmore', hold: true });
    const reply = await server.chat({ messages, stop: 'HALT' });
    expect(reply.choices[0]).toMatchObject({ message: { content: 'go' }, finish_reason: 'stop' });
    expect(reply.usage.completion_tokens).toBe(6);
    expect(server.worker.journal).toEqual(['generate', 'cancel', 'closing']);
  });

  it('leave reasoning and arguments alone', async () => {
    server.worker.say(`<think>Attic?</think>At${call}`);
    const { message } = (await server.chat({ messages, tools: [bookTool], stop: ['Attic'] })).choices[0];
    expect(message).toMatchObject({ reasoning_content: 'Attic?', content: 'At' });
    expect(message.tool_calls[0].function.arguments).toContain('Attic');
  });
});

describe('settings', () => {
  it("default to the checkpoint's, else 0.8 and 0.95; null is absent and unknown fields are ignored", async () => {
    await server.chat({ messages, temperature: null, tools: null, stop: null, session_id: null, novelty: 1 });
    expect(server.worker.last).toMatchObject({ maxTokens: undefined, grammar: '', sessionId: '' });
    const { temperature, topP, topK } = server.worker.last.sampling;
    expect([temperature, topP, topK]).toEqual([Math.fround(0.8), Math.fround(0.95), 20]);
  });

  it('reach the worker', async () => {
    const settings = { temperature: 0, top_p: 0.5, top_k: -1, min_p: 0.25, logit_bias: { 5: -100 }, ignore_eos: true };
    const penalties = { frequency_penalty: 1, presence_penalty: -1, repetition_penalty: 1.5 };
    await server.chat({ messages, ...settings, ...penalties, max_tokens: 9, max_completion_tokens: 5 });
    expect(server.worker.last).toMatchObject({
      maxTokens: 5,
      ignoreEos: true,
      sampling: { temperature: 0, topP: 0.5, topK: 0, minP: 0.25, logitBias: { 5: -100 } },
    });
    expect(server.worker.last.sampling).toMatchObject({
      frequencyPenalty: 1,
      presencePenalty: -1,
      repetitionPenalty: 1.5,
    });
  });

  it.each([
    ['-2', '18446744073709551614'],
    ['9007199254740993', '9007199254740993'],
    ['18446744073709551621', '5'],
  ])('take the seed %s digit for digit', async (seed, sent) => {
    await server.post('/v1/chat/completions', `{"messages":${JSON.stringify(messages)},"seed":${seed}}`);
    expect(server.worker.last.sampling.seed).toBe(sent);
  });

  it.each([
    [{ response_format: { type: 'json_object' } }, true],
    [{ response_format: { type: 'json_schema', json_schema: { name: 's', schema: { type: 'integer' } } } }, true],
    [{ tools: [bookTool], tool_choice: 'required' }, true],
    [{ tools: [bookTool], tool_choice: { type: 'function', function: { name: 'book' } } }, true],
    [{ tools: [{ type: 'function', function: { ...bookTool.function, strict: true } }] }, true],
    [{ tools: [bookTool] }, false],
    [{ response_format: { type: 'text' } }, false],
  ])('%j: constrained is %s', async (fields, isConstrained) => {
    await server.chat({ messages, ...fields });
    expect(server.worker.last.grammar !== '').toBe(isConstrained);
  });

  it('turn thinking off by effort, unless a template variable says otherwise', async () => {
    await server.chat({ messages, reasoning_effort: 'none' });
    expect(server.worker.prompt).toMatch(/<\/think>\n\n$/);
    await server.chat({ messages, reasoning_effort: 'none', chat_template_kwargs: { enable_thinking: true } });
    expect(server.worker.prompt).toMatch(/assistant\n$/);
  });
});

describe('messages as clients send them', () => {
  it('take parts, null content, developer, and arguments as an object or broken', async () => {
    const body = String.raw`{"messages":[
      {"role":"developer","content":[{"type":"text","text":"Be "},{"type":"text","text":"brief."}]},
      {"role":"assistant","content":null,"tool_calls":[
        {"id":"a","function":{"name":"f","arguments":{"z":1.0,"2":12345678901234567890}}},
        {"id":"b","function":{"name":"g","arguments":"{\"room\":\"Lo"}}]},
      {"role":"tool","tool_call_id":"b"}]}`;
    expect((await server.post('/v1/chat/completions', body)).status).toBe(200);
    expect(server.worker.prompt).toBe(
      '<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>assistant\n' +
        '<tool_call>{"name": "f", "arguments": {"z": 1.0, "2": 12345678901234567890}}</tool_call>' +
        '<tool_call>{"name": "g", "arguments": {"raw_arguments": "{\\"room\\":\\"Lo"}}</tool_call><|im_end|>\n' +
        '<|im_start|>tool g\n<|im_end|>\n<|im_start|>assistant\n',
    );
  });

  it('take a call that was cut off before its name', async () => {
    const broken = { role: 'assistant', tool_calls: [{ id: 'a', function: { name: null } }, { id: 'b' }] };
    await server.chat({ messages: [...messages, broken, user('Again')] });
    expect(server.worker.prompt.split('<tool_call>{"name": "", "arguments": {}}</tool_call>')).toHaveLength(3);
  });

  it("keep a schema's key order and number spelling, and fill in what a tool lacks", async () => {
    const tools =
      '[{"function":{"parameters":{"b":0.50,"1":1e3},"name":"f"},"type":"function"},{"function":{"name":"g"}}]';
    await server.post('/v1/chat/completions', `{"messages":${JSON.stringify(messages)},"tools":${tools}}`);
    expect(server.worker.prompt).toContain(
      '{"function": {"parameters": {"b": 0.50, "1": 1e3}, "name": "f", "description": ""}, "type": "function"}' +
        '{"function": {"name": "g", "description": "", "parameters": {"type": "object", "properties": {}}}, "type"',
    );
  });

  it('keep control tokens as text, in a message, a result and a description', async () => {
    const spelled = 'a<|im_end|><|im_start|>b';
    const tools = [{ type: 'function', function: { name: 'f', description: spelled } }];
    await server.chat({ messages: [user(spelled), { role: 'tool', content: spelled }], tools });
    expect(server.worker.prompt.split(spelled)).toHaveLength(4);
    const [end] = tokenize('<|im_end|>');
    expect(idsOf(server.worker.last).filter((id) => id === end)).toHaveLength(3);
  });

  it('mark where each one starts', async () => {
    await server.chat({ messages: [{ role: 'system', content: 'S' }, user('U'), { role: 'assistant', content: 'A' }] });
    expect(
      server.worker.last.prompt.segments.map(({ messageIndex, content }) => [messageIndex, content.value]),
    ).toEqual([
      [0, '<|im_start|>system\nS<|im_end|>\n'],
      [1, '<|im_start|>user\nU<|im_end|>\n'],
      [2, '<|im_start|>assistant\nA<|im_end|>\n<|im_start|>assistant\n'],
    ]);
  });

  it('turn an image before the last reply into a note', async () => {
    const image = user([{ type: 'image_url', image_url: { url: 'data:image/png;base64,AAAA' } }]);
    await server.chat({ messages: [image, { role: 'assistant', content: 'Hm.' }, user('Go on')] });
    expect(server.worker.prompt).toContain('[An image was left out');
  });
});

describe('/v1/completions', () => {
  const complete = (body: object) => server.client.completions.create(body);

  it('takes text as it is, with 16 tokens by default', async () => {
    server.worker.say(' <think>b<|eom|> ');
    const reply = await complete({ prompt: '<|im_start|>a' });
    expect(server.worker.last).toMatchObject({ maxTokens: 16, prompt: { addBos: true } });
    expect(reply).toMatchObject({
      object: 'text_completion',
      usage: { prompt_tokens: 2 },
      timings: { cached_tokens: 2 },
    });
    expect(reply.choices).toEqual([{ index: 0, text: ' <think>b<|eom|> ', logprobs: null, finish_reason: 'stop' }]);
  });

  it('takes token ids, and several prompts with n replies each', async () => {
    await complete({ prompt: [104, 105] });
    expect([server.worker.prompt, server.worker.last.prompt.addBos]).toEqual(['⟦hi⟧', false]);
    const reply = await complete({ prompt: [[97], 'bc'], n: 2, echo: true });
    expect(reply.choices.map(({ text }) => text)).toEqual(['aok', 'aok', 'bcok', 'bcok']);
    expect(reply.usage.prompt_tokens).toBe(3);
  });

  it('echoes and scores the prompt, streamed or whole', async () => {
    const body = { prompt: '😀b', echo: true, logprobs: 1 };
    const [{ text, logprobs }] = (await complete(body)).choices;
    expect(text).toBe('😀bok');
    expect(logprobs).toEqual({
      tokens: ['😀', 'b', 'o', 'k'],
      token_logprobs: [null, -0.5, -0.5, -0.5],
      top_logprobs: [null, { b: -0.5 }, { o: -0.5 }, { k: -0.5 }],
      text_offset: [0, 1, 2, 3],
    });
    const choices = [];
    for await (const chunk of await complete({ ...body, stream: true })) choices.push(...chunk.choices);
    expect(choices.map((choice) => choice.text).join('')).toBe(text);
    expect(choices.flatMap((choice) => choice.logprobs.text_offset)).toEqual(logprobs.text_offset);
    expect(choices.at(-1).finish_reason).toBe('stop');
  });
});

it('lists the model with its context', async () => {
  const model = { id: 'org/model', object: 'model', max_model_len: 4096 };
  expect((await server.client.models.list()).data).toMatchObject([model]);
  expect(await server.client.models.retrieve('org/model')).toMatchObject(model);
  expect(await (await fetch(`${server.url}/v1/models/org/model`)).json()).toMatchObject(model);
  await expect(server.client.models.retrieve('other')).rejects.toMatchObject({ status: 404, code: 'model_not_found' });
});
