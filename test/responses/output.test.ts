import { afterAll, beforeAll, beforeEach, describe, expect, it } from 'vitest';
import { checkStream } from '../support/response-stream.js';
import { book, hermesCall, type Responses, responsesOf, typesOf } from '../support/responses.js';
import { gate, type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { eventually, user } from '../support/server/serve.js';

let server: ScriptedServer;
let api: Responses;
beforeAll(async () => {
  server = await serveScripted(['--heartbeat', '0.05', '--max-unread-bytes', '64KiB'], { maxContext: 1000 });
  api = responsesOf(server);
});
afterAll(() => server.stop());
beforeEach(() => server.worker.clear());

const input = 'Hi';
const image = { type: 'input_image', image_url: 'data:image/png;base64,AAAA' };

describe('a response, whole and streamed', () => {
  it('has reasoning and an answer', async () => {
    const response = await api.both({ input, instructions: 'Be brief.' }, '<think>\nWeigh 😀.\n</think>\n\nHello é.');
    expect(response.output).toMatchObject([
      { type: 'reasoning', summary: [{ text: 'Weigh 😀.' }], content: [{ type: 'reasoning_text', text: 'Weigh 😀.' }] },
      { type: 'message', role: 'assistant', phase: 'final_answer', content: [{ text: 'Hello é.' }] },
    ]);
    expect(response.output[0]).not.toHaveProperty('encrypted_content');
    expect(response).toMatchObject({ status: 'completed', model: 'org/model', temperature: 0.8, store: true });
    // From the first word of the reasoning up to the first of the answer, at a character a token.
    expect(response.usage).toMatchObject({ output_tokens: 36, output_tokens_details: { reasoning_tokens: 19 } });
    expect(server.worker.prompt).toMatch(/^<\|im_start\|>system\nBe brief\.<\|im_end\|>\n<\|im_start\|>user\nHi</);
  });

  it('has commentary before its calls', async () => {
    const script = `On it. ${hermesCall('book', { nights: 2 })}${hermesCall('book')}`;
    const response = await api.both({ input, tools: [book] }, script);
    expect(response.output).toMatchObject([
      { type: 'message', phase: 'commentary', content: [{ text: 'On it.' }] },
      { type: 'function_call', name: 'book', arguments: '{"nights":2}', call_id: expect.stringMatching(/^call_/) },
      { type: 'function_call', arguments: '{}' },
    ]);
    expect(response.tools).toEqual([{ ...book, strict: null }]);
  });

  it('announces the phase only where it is known', async () => {
    const phaseAdded = async (tools) =>
      (await api.events({ input, tools })).events.find((event) => event.item).item.phase;
    expect([await phaseAdded([]), await phaseAdded([book])]).toEqual(['final_answer', undefined]);
  });

  it('gives a custom tool free text, and a namespaced call its two names', async () => {
    const tools = [
      { type: 'namespace', name: 'hotel', description: 'Rooms.', tools: [book] },
      { type: 'custom', name: 'patch', format: { type: 'grammar', syntax: 'lark', definition: 'start: "x"' } },
      { type: 'function', name: 'hotel__book' },
    ];
    const script = hermesCall('patch', { input: 'a "b"\n\\c' }) + hermesCall('hotel__book_2');
    const response = await api.both({ input, tools }, script);
    expect(response.output).toMatchObject([
      { type: 'custom_tool_call', name: 'patch', input: 'a "b"\n\\c' },
      { type: 'function_call', name: 'book', namespace: 'hotel' },
    ]);
    expect(server.worker.prompt).toContain('lark grammar:\\nstart: \\"x\\"');
    const replayed = response.output.map(({ id, ...item }) => item);
    await api.whole({ input: [user('Hi'), ...replayed], tools });
    expect(server.worker.prompt).toContain('{"name": "hotel__book_2", "arguments": {}}');
  });

  it('is incomplete when the tokens run out inside a call', async () => {
    const script = { text: '<tool_call>{"name":"book","arguments":{"nig', finish: 'LENGTH' };
    const response = await api.both({ input, tools: [book], max_output_tokens: 43 }, script);
    expect(response).toMatchObject({ status: 'incomplete', incomplete_details: { reason: 'max_output_tokens' } });
    expect(response.output).toMatchObject([{ status: 'incomplete', arguments: '{"nig' }]);
    expect(server.worker.last.maxTokens).toBe(43);
  });

  it('has log probabilities if they are included', async () => {
    const response = await api.both({ input, top_logprobs: 1, include: ['message.output_text.logprobs'] }, 'ab');
    const score = (token: string) => ({ token, logprob: -0.5, bytes: [token.charCodeAt(0)] });
    expect(response.output[0].content[0].logprobs).toEqual(
      ['a', 'b'].map((t) => ({ ...score(t), top_logprobs: [score(t)] })),
    );
  });

  it('passes on sampling, effort, the format and a forced call', async () => {
    const text = { format: { type: 'json_schema', name: 'n', schema: { enum: ['only-this'] } } };
    await api.whole({ input, text, temperature: 0.25, reasoning: { effort: 'none' }, unknown: { field: 1 } });
    expect(server.worker.last.sampling.temperature).toBe(0.25);
    expect(server.worker.last.grammar).toContain('only-this');
    expect(server.worker.prompt).toMatch(/<\/think>\n\n$/);
    const tools = [book, { type: 'function', name: 'fly' }, { type: 'web_search' }];
    await api.whole({ input, tools, tool_choice: { type: 'function', name: 'fly' } });
    expect(server.worker.last.grammar).toContain('fly');
    expect(server.worker.last.grammar).not.toContain('book');
    expect(server.worker.prompt).not.toContain('web_search');
    await eventually(() => expect(server.log('tools_left_out').at(-1).types).toEqual(['web_search']));
  });
});

describe('input', () => {
  it('is taken as agents send it', async () => {
    const call = { type: 'function_call', call_id: 'c1', name: 'book', arguments: '{"nights":1.0}' };
    await api.whole({
      input: [
        { role: 'developer', content: [{ type: 'input_text', text: 'A' }] },
        { type: 'message', id: 'msg_own', role: 'developer', content: 'B' },
        user([{ type: 'input_text', text: 'Look' }, image]),
        { type: 'reasoning', encrypted_content: 'not ours' },
        { role: 'assistant', content: [{ type: 'output_text', text: '' }] },
        call,
        { type: 'function_call_output', call_id: 'c1', output: [{ type: 'input_text', text: 'R' }, image] },
        { type: 'web_search_call', id: 'ws_1', action: { type: 'search', query: 'q' } },
      ],
    });
    const note = '[An image was left out here, because the model cannot see images.]';
    expect(server.worker.prompt.replaceAll('<|im_start|>', '').split('<|im_end|>\n')).toEqual([
      'system\nA\n\nB',
      `user\nLook${note}`,
      'assistant\n<tool_call>{"name": "book", "arguments": {"nights": 1.0}}</tool_call>',
      `tool book\nR${note}`,
      'assistant\n<tool_call>{"name": "web_search", "arguments": {"query": "q"}}</tool_call>',
      'tool web_search\nresult unavailable',
      'assistant\n',
    ]);
  });

  it('loses its oldest items under truncation: auto, a call together with its output', async () => {
    const items = [
      { role: 'system', content: 'Rules' },
      user('first'),
      { type: 'function_call', call_id: 'c', name: 'book', arguments: JSON.stringify({ a: 'x'.repeat(600) }) },
      { type: 'function_call_output', call_id: 'c', output: 'result' },
      user('y'.repeat(500)),
      user('last'),
    ];
    expect(await api.refusal({ input: items })).toMatchObject({
      status: 400,
      code: 'context_length_exceeded',
      param: 'input',
    });
    await api.streamed({ input: items, truncation: 'auto' });
    expect(server.worker.prompt.match(/Rules|first|xx+|result|y{500}|last/g)).toEqual([
      'Rules',
      'y'.repeat(500),
      'last',
    ]);
    expect(await api.refusal({ input: 'z'.repeat(1000), truncation: 'auto' })).toMatchObject({
      code: 'context_length_exceeded',
    });
  });

  it.each([
    [{ input: undefined }, 400, 'missing_required_parameter', 'input'],
    [{ input: 4 }, 400, 'invalid_value', 'input'],
    [{ input: [{ type: 'smell' }] }, 400, 'invalid_value', 'input[0].type'],
    [{ input: [{ role: 'user' }] }, 400, 'missing_required_parameter', 'input[0].content'],
    [{ input: [user([{ type: 'smell' }])] }, 400, 'invalid_value', 'input[0].content[0].type'],
    [{ input: [user([image])] }, 400, 'invalid_image', 'input[0].content[0]'],
    [{ input: [user([{ type: 'input_file' }])] }, 400, 'invalid_file', 'input[0].content[0]'],
    [{ input: [{ type: 'function_call_output', call_id: 'c', output: '' }] }, 400, 'invalid_value', 'input[0].call_id'],
    [{ input: [{ type: 'item_reference', id: 'msg_gone' }] }, 404, 'not_found', 'input[0].id'],
    [{ temperature: 3 }, 400, 'invalid_value', 'temperature'],
    [{ metadata: { key: 'v'.repeat(513) } }, 400, 'invalid_value', 'metadata.key'],
    [{ tools: [{ type: 'function' }] }, 400, 'missing_required_parameter', 'tools[0].name'],
    [{ tools: [book, book] }, 400, 'invalid_value', 'tools[1].name'],
    [{ tools: [book], tool_choice: { type: 'function', name: 'fly' } }, 400, 'invalid_value', 'tool_choice'],
    [{ tools: [{ type: 'web_search' }], tool_choice: { type: 'web_search' } }, 400, 'invalid_value', 'tool_choice'],
    [{ tool_choice: 'required' }, 400, 'invalid_value', 'tool_choice'],
    [
      { text: { format: { type: 'json_schema', strict: true, schema: { $ref: '#/none' } } } },
      400,
      'invalid_value',
      'text.format',
    ],
    [{ background: true, store: false }, 400, 'invalid_value', 'background'],
    [{ previous_response_id: 'resp_x' }, 400, 'previous_response_not_found', 'previous_response_id'],
    [{ previous_response_id: 'resp_x', conversation: 'conv_x' }, 400, 'mutually_exclusive_parameters', 'conversation'],
    [{ conversation: 'chat 1' }, 400, 'invalid_conversation_id', 'conversation'],
    [{ conversation: { id: 'conv_x' } }, 404, 'conversation_not_found', 'conversation'],
    [{ model: 'other' }, 404, 'model_not_found', 'model'],
  ])('%j is refused before any stream byte', async (fields, status, code, param) => {
    expect(await api.refusal({ input, ...fields })).toMatchObject({ status, code, param });
    expect(server.worker.requests).toEqual([]);
  });
});

describe('a stream has one terminal event', () => {
  it('when the engine fails', async () => {
    const script = { text: 'Half', finish: 'FAILED' };
    server.worker.say(script, script);
    const { response } = await api.events({ input });
    expect(response).toMatchObject({
      status: 'failed',
      error: { code: 'server_error' },
      output: [{ status: 'incomplete' }],
    });
    expect(await api.client.responses.retrieve(response.id)).toMatchObject(response);
    expect(await api.refusal({ input, stream: false })).toMatchObject({ status: 500, type: 'server_error' });
  });

  it('when the worker ends without a closing record', async () => {
    server.worker.say(
      { text: 'All', vanishes: true },
      { text: '<tool_call>{"name":"book","arguments":{"n', vanishes: true },
    );
    expect((await api.events({ input })).response).toMatchObject({
      status: 'completed',
      output: [{ status: 'completed' }],
    });
    expect((await api.events({ input, tools: [book] })).response).toMatchObject({ status: 'failed' });
  });

  it('and heartbeats that the SDK builds on', async () => {
    const { open, opened } = gate();
    server.worker.say({ text: 'Wait <tool', hold: opened });
    const stream = api.client.responses.stream({ input, tools: [book] });
    let beats = 0;
    stream.on('response.in_progress', ({ response }) => {
      if (typesOf(response).length > 0 && ++beats === 2) open();
    });
    const snapshots = [];
    stream.on('response.output_text.delta', ({ snapshot }) => snapshots.push(snapshot));
    expect((await stream.finalResponse()).output_text).toBe('Wait <tool');
    expect(snapshots.at(-1)).toBe('Wait <tool');
  });

  it('even if one event is larger than the limit of unread output', async () => {
    server.worker.say({ text: 'x'.repeat(70_000), bundle: 70_000 });
    expect((await api.streamed({ input })).output_text).toHaveLength(70_000);
  });
});

it('the checker refuses a stream that lacks any one frame', async () => {
  server.worker.say({ text: `<think>T</think>C${hermesCall('book')}`, bundle: 99 });
  const text = await (await server.post('/v1/responses', { input, tools: [book], stream: true })).text();
  const { events } = checkStream(text);
  const framed = (list) =>
    `${list.map((event, at) => `event: ${event.type}\ndata: ${JSON.stringify({ ...event, sequence_number: at })}\n\n`).join('')}data: [DONE]\n\n`;
  const needed = events.filter((event, at) => at < 2 || event.type !== 'response.in_progress');
  checkStream(framed(needed));
  for (const at of needed.keys()) expect(() => checkStream(framed(needed.toSpliced(at, 1)))).toThrow();
  expect(() => checkStream(framed([...needed, needed.at(-1)]))).toThrow();
});
