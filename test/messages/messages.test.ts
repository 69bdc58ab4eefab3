import Anthropic from '@anthropic-ai/sdk';
import { afterAll, beforeAll, beforeEach, describe, expect, it } from 'vitest';
import { parseFrames } from '../support/response-stream.js';
import { hermesCall } from '../support/responses.js';
import { gate, idsOf, type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { user } from '../support/server/serve.js';

let server: ScriptedServer;
let client: Anthropic;
beforeAll(async () => {
  server = await serveScripted(['--api-key', 'key', '--heartbeat', '0.05', '--max-body-bytes', '64KiB'], {
    maxContext: 1500,
  });
  client = new Anthropic({ baseURL: server.url, apiKey: 'key', maxRetries: 0 });
});
afterAll(() => server.stop());
beforeEach(() => server.worker.clear());

const base = { model: 'claude-anything', max_tokens: 500, messages: [user('Hi')] };
const thinking = { type: 'enabled', budget_tokens: 1024 };
const properties = { nights: { type: 'integer' }, late: { type: 'boolean', default: false } };
const book = { name: 'book', description: 'Books a room.', input_schema: { type: 'object', properties } };
const text = (value: string) => ({ type: 'text', text: value });
const image = { type: 'image', source: { type: 'base64', media_type: 'image/png', data: 'AAAA' } };

const post = (body: object, path = '/v1/messages?beta=true', key = 'key') =>
  server.post(path, { ...base, ...body }, { headers: { 'x-api-key': key } });
const create = (body: object, options?: object) => client.messages.create({ ...base, ...body }, options);
const turnsOf = () => server.worker.prompt.replaceAll('<|im_start|>', '').split('<|im_end|>\n');

/** Runs a request whole and then through `messages.stream()`, and holds the two to the same object. */
async function both(body: object, script: unknown) {
  const varying = ['id', 'timings', 'parsed_output'];
  const comparable = (message) =>
    JSON.parse(JSON.stringify(message, (key, value) => (varying.includes(key) ? undefined : value)));
  server.worker.say(script, script);
  const message = await create(body);
  expect(comparable(await client.messages.stream({ ...base, ...body }).finalMessage())).toEqual(comparable(message));
  return message;
}

describe('a message, whole and streamed', () => {
  it('has thinking, text and calls in order, and counts reused tokens apart', async () => {
    const script = `<think>\nHm 😀.\n</think>\n\nOn it. ${hermesCall('book', { nights: 2 })}${hermesCall('book')}`;
    const message = await both({ thinking, tools: [book] }, script);
    expect(message).toMatchObject({
      type: 'message',
      role: 'assistant',
      model: 'org/model',
      stop_reason: 'tool_use',
      stop_sequence: null,
    });
    const made = { type: 'tool_use', id: expect.stringMatching(/^toolu_/), name: 'book', caller: { type: 'direct' } };
    expect(message.content).toEqual([
      { type: 'thinking', thinking: 'Hm 😀.', signature: expect.stringMatching(/./) },
      { ...text('On it.'), citations: null },
      { ...made, input: { nights: 2 } },
      { ...made, input: {} },
    ]);
    expect(message.usage).toMatchObject({
      input_tokens: idsOf(server.worker.last).length - 2,
      cache_read_input_tokens: 2,
      cache_creation_input_tokens: 0,
      output_tokens: [...script].length + 1,
    });
  });

  it.each([
    ['end_turn', {}, 'Done', 'Done'],
    ['stop_sequence', { stop_sequences: ['HALT'] }, 'goHALTmore', 'go'],
    ['max_tokens', { max_tokens: 4 }, { text: 'Cut', finish: 'LENGTH' }, 'Cut'],
    [
      'model_context_window_exceeded',
      { messages: [user('x'.repeat(1457))] },
      { text: 'Full', finish: 'LENGTH' },
      'Full',
    ],
  ])('ends on %s', async (reason, fields, script, content) => {
    const stop_sequence = fields.stop_sequences?.[0] ?? null;
    expect(await both(fields, script)).toMatchObject({ stop_reason: reason, stop_sequence, content: [text(content)] });
  });

  it('continues a final assistant text, with the space that follows it', async () => {
    const message = await both({ messages: [user('Hi'), { role: 'assistant', content: 'Well<|im_end|>,' }] }, ' hello');
    expect(message.content).toMatchObject([text(' hello')]);
    expect(server.worker.prompt).toMatch(/assistant\n$|Hi<\|im_end\|>\n<\|im_start\|>assistant\nWell<\|im_end\|>,$/);
    expect(server.worker.last.prompt.segments.at(-1).content).toEqual({
      $case: 'literalText',
      value: 'Well<|im_end|>,',
    });
  });

  it('keeps a long integer, and gives a cut-off call no input', async () => {
    const call = '<tool_call>{"name":"book","arguments":{"nights":12345678901234567890';
    server.worker.say(`${call}}}</tool_call>`, { text: call, finish: 'LENGTH' });
    expect(await (await post({ tools: [book] })).text()).toContain('"input":{"nights":12345678901234567890}');
    expect(await create({ tools: [book] })).toMatchObject({
      stop_reason: 'max_tokens',
      content: [{ name: 'book', input: {} }],
    });
  });

  it('streams its blocks one after the other, with pings in a silence', async () => {
    const { open, opened } = gate();
    server.worker.say({ text: '<think>T</think>C', hold: opened });
    let frames = '';
    for await (const chunk of (await post({ thinking, stream: true })).body) {
      frames += Buffer.from(chunk);
      if (/text_delta.*event: ping/s.test(frames)) open();
    }
    const names = parseFrames(frames).map((event) => event.delta?.type ?? event.type);
    expect(names.filter((name) => name !== 'ping')).toEqual([
      'message_start',
      ...['content_block_start', 'thinking_delta', 'signature_delta', 'content_block_stop'],
      ...['content_block_start', 'text_delta', 'content_block_stop'],
      ...['message_delta', 'message_stop'],
    ]);
  });

  it('ends a stream that fails on an error event', async () => {
    server.worker.say({ text: 'Half', finish: 'FAILED' }, { text: 'Half', vanishes: true });
    const events = parseFrames(await (await post({ stream: true })).text());
    expect(events.at(-1)).toMatchObject({ type: 'error', error: { type: 'api_error' } });
    await expect(create({})).rejects.toMatchObject({ status: 529, error: { error: { type: 'overloaded_error' } } });
  });
});

describe('a request', () => {
  it('becomes the messages that its blocks stand for', async () => {
    const deferred = { name: 'fly', input_schema: { type: 'object' }, defer_loading: true };
    const call = (id: string) => ({ type: 'tool_use', id, name: 'book', input: { nights: 2 } });
    server.worker.say(hermesCall('fly'));
    const message = await create({
      system: [
        text('x-anthropic-billing-header: cc_version=2.1; cch=ab; Rules'),
        { ...text('More'), cache_control: {} },
      ],
      tools: [{ type: 'web_search_20250305', name: 'web_search' }, deferred],
      messages: [
        user([text('Read'), { type: 'document', source: { type: 'text', data: 'Doc' } }, image]),
        { role: 'system', content: 'Late' },
        { role: 'assistant', content: [{ type: 'redacted_thinking', data: 'x' }, call('a'), call('b')] },
        user([
          text('Go on'),
          { type: 'tool_result', tool_use_id: 'a', is_error: true, content: [text('Full'), { type: 'smell' }] },
          { type: 'tool_result', tool_use_id: 'b', content: [{ type: 'tool_reference', tool_name: 'fly' }] },
        ]),
      ],
    });
    expect(turnsOf()).toEqual([
      'system\nRules\n\nMore',
      expect.stringMatching(/^user\nRead\n\nDoc\n\n\[An image was left out/),
      'system\nLate',
      `assistant\n${'<tool_call>{"name": "book", "arguments": {"nights": 2}}</tool_call>'.repeat(2)}`,
      expect.stringMatching(/^tool book\nError: Full\n\n\[The smell block was left out/),
      expect.stringMatching(/^tool book\nYou can now call this tool: .*"name": "fly"/),
      'user\nGo on',
      'assistant\n<think>\n\n</think>\n\n',
    ]);
    expect(message.content).toMatchObject([{ type: 'tool_use', name: 'fly' }]);
  });

  it('can force a call or a format', async () => {
    await create({ tools: [book, { name: 'fly' }], tool_choice: { type: 'tool', name: 'fly' }, top_k: 3 });
    expect(server.worker.last).toMatchObject({
      grammar: expect.stringContaining('fly'),
      sampling: { topK: 3 },
      maxTokens: 500,
    });
    await create({ output_config: { format: { type: 'json_schema', schema: { enum: ['only-this'] } } } });
    expect(server.worker.last.grammar).toContain('only-this');
  });

  it("resumes under Claude Code's headers, though a call comes back with its defaults, and is counted alike", async () => {
    const options = { headers: { 'x-claude-code-session-id': 's', 'x-claude-code-agent-id': 'a' } };
    server.worker.say(`<think>Hm</think>${hermesCall('book', { nights: 2 })}`);
    const { content } = await create({ thinking, tools: [book] }, options);
    const next = (input: object) => ({
      model: 'any',
      thinking,
      tools: [book],
      messages: [
        user([text('Hi')]),
        { role: 'assistant', content: [content[0], { ...content[1], input }] },
        user([{ type: 'tool_result', tool_use_id: content[1].id, content: 'Done' }]),
      ],
    });
    const edited = await client.messages.countTokens(next({ nights: 2, late: true }), options);
    const counted = await client.messages.countTokens(next({ nights: 2, late: false }), options);
    await create(next({ nights: 2, late: false }), options);
    expect(server.worker.addedBy()).toBe('<|im_end|>\n<|im_start|>tool book\nDone<|im_end|>\n<|im_start|>assistant\n');
    expect(counted).toEqual({ input_tokens: idsOf(server.worker.last).length });
    expect(edited).not.toEqual(counted);
    await create({}, options);
    expect(server.worker.requests.map((request) => request.sessionId)).toEqual(['s/a', 's/a', '']);
  });

  it('is counted past the context, and refused there in the words that Claude Code knows', async () => {
    const messages = [user('x'.repeat(2000))];
    const { input_tokens } = await client.messages.countTokens({ model: 'any', messages });
    expect((await (await post({ messages, stream: true })).json()).error.message).toBe(
      `prompt is too long: ${input_tokens} tokens > 1499 maximum`,
    );
  });

  it.each([
    [{ max_tokens: undefined }, 'max_tokens is missing'],
    [{ messages: [] }, 'messages'],
    [{ messages: [{ role: 'tool', content: '' }] }, 'messages[0].role'],
    [{ messages: [user([{ type: 'text' }])] }, 'messages[0].content[0].text is missing'],
    [{ messages: [user([image])] }, 'this model has no vision'],
    [
      { messages: [user([{ type: 'image', source: { type: 'url' } }])] },
      'The image at messages[0].content[0] is refused',
    ],
    [{ messages: [user([{ type: 'document', source: { type: 'base64', data: 'AA' } }])] }, 'neither text nor a PDF'],
    [{ tools: [book], tool_choice: { type: 'tool', name: 'fly' } }, 'names "fly"'],
    [{ tool_choice: { type: 'any' } }, 'no tool to call'],
    [
      { tools: [book], tool_choice: { type: 'any' }, messages: [user('Hi'), { role: 'assistant', content: 'A' }] },
      'continued',
    ],
  ])('%j is refused before any stream byte', async (fields, cause) => {
    const reply = await post({ stream: true, ...fields });
    expect({ status: reply.status, ...(await reply.json()) }).toEqual({
      status: 400,
      type: 'error',
      error: { type: 'invalid_request_error', message: expect.stringContaining(cause) },
      request_id: expect.any(String),
    });
  });

  it("gets Anthropic's shape for a wrong key, route or size", async () => {
    const replies = [
      await post({}, undefined, 'wrong'),
      await post({}, '/v1/messages/batches'),
      await post({ system: 'x'.repeat(70_000) }),
    ];
    const errors = await Promise.all(replies.map(async (reply) => [reply.status, (await reply.json()).error.type]));
    expect(errors).toEqual([
      [401, 'authentication_error'],
      [404, 'not_found_error'],
      [413, 'request_too_large'],
    ]);
  });
});
