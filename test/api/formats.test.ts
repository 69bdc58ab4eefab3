/** The fields that ask for a format, against a real worker whose random weights write only what a grammar forces. */
import Anthropic from '@anthropic-ai/sdk';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { type Server, serve, user } from '../support/server/serve.js';
import { tinyChatTemplate, tinyModel } from '../support/tiny-model.js';

let server: Server;
beforeAll(async () => {
  // The prompt closes the reasoning, which these weights would never end.
  const chatTemplate = tinyChatTemplate.replace('assistant\\n', '$&<think></think>');
  server = await serve([tinyModel({ chatTemplate }), '--threads', '1']);
});
afterAll(() => server.stop());

const messages = [user('Hi')];
const apis = {
  '/v1/chat/completions': { base: { messages, max_tokens: 60 }, textOf: (reply) => reply.choices[0].message.content },
  '/v1/completions': { base: { prompt: 'Hi', max_tokens: 60 }, textOf: (reply) => reply.choices[0].text },
  '/v1/responses': {
    base: { input: 'Hi', max_output_tokens: 60 },
    textOf: (reply) => reply.output[0].content[0].text,
  },
  '/v1/messages': { base: { messages, max_tokens: 60 }, textOf: (reply) => reply.content[0].text },
};
type Api = keyof typeof apis;

async function textOf(path: Api, fields: object): Promise<string> {
  const response = await server.post(path, { ...apis[path].base, ...fields });
  const reply = await response.json();
  expect(response.status, JSON.stringify(reply)).toBe(200);
  return apis[path].textOf(reply);
}

const schema = { type: 'object', properties: { ok: { const: true } }, required: ['ok'] };
const OK = /^\{\s*"ok":\s*true\s*\}$/;
const tags = { type: 'object', properties: { tags: { items: { const: 1 }, uniqueItems: true } }, required: ['tags'] };
const UNIQUE = { path: '$.tags', keyword: 'uniqueItems', reason: 'cannot be enforced' };
const formatOf = (schema: object, strict: boolean) => ({
  type: 'json_schema',
  json_schema: { name: 'r', schema, strict },
});
const grammar = 'root ::= "né" [0-9]{2}';

describe.each(Object.keys(apis) as Api[])('%s', (path) => {
  it.each([
    [{ response_format: { type: 'json_schema', json_schema: { name: 'r', schema } } }, OK],
    [{ response_format: { type: 'json_object', schema } }, OK],
    [{ response_format: { type: 'json_schema', schema } }, OK],
    [{ response_format: { type: 'json_object' } }, /^\{/],
    [{ json_schema: schema, grammar: '' }, OK],
    [{ guided_json: schema, response_format: { type: 'text' } }, OK],
    [{ guided_json: JSON.stringify(schema), json_schema: schema, response_format: { type: 'json_object' } }, OK],
    [{ structured_outputs: { json: schema, regex: null } }, OK],
    [{ structured_outputs: { json_object: true } }, /^\{/],
    ...['grammar', 'guided_grammar', 'ebnf'].map((field) => [{ [field]: grammar }, /^né\d\d$/]),
    [{ structured_outputs: { grammar } }, /^né\d\d$/],
    ...['guided_regex', 'regex'].map((field) => [{ [field]: '[ab]{3}' }, /^[ab]{3}$/]),
    [{ structured_outputs: { regex: '[ab]{3}' } }, /^[ab]{3}$/],
    [{ guided_choice: ['yes', 'no'] }, /^(yes|no)$/],
    [{ structured_outputs: { choice: ['yes', 'no'] } }, /^(yes|no)$/],
  ])('enforces %j', async (fields, expected) => {
    expect(await textOf(path, fields)).toMatch(expected);
  });

  it('tells what it left out of a schema, in a whole reply and at the end of a stream', async () => {
    const fields = { ...apis[path].base, response_format: formatOf(tags, false) };
    const unenforced = [{ param: 'response_format', ...UNIQUE }];
    expect(await (await server.post(path, fields)).json()).toMatchObject({ unenforced });
    const frames = (await (await server.post(path, { ...fields, stream: true })).text()).match(/^data: \{.*/gm);
    const told = frames
      .map((frame) => JSON.parse(frame.slice('data: '.length)))
      .map((event) => event.response ?? event);
    expect(told.findLast((event) => event.timings)).toMatchObject({ unenforced });
    const whole = await server.post(path, { ...fields, response_format: formatOf(schema, false) });
    expect(await whole.json()).not.toHaveProperty('unenforced');
  });

  it.each([
    [{ response_format: formatOf(tags, true) }, 'response_format: the keyword "uniqueItems" at $.tags'],
    [{ grammar, json_schema: schema }, 'json_schema and grammar ask for different formats'],
    [{ guided_json: schema, json_schema: { type: 'string' } }, 'json_schema and guided_json'],
    [{ guided_regex: 'a', response_format: { type: 'json_object' } }, 'response_format and guided_regex'],
    [{ structured_outputs: { regex: 'a', choice: ['a'] } }, 'structured_outputs.regex and structured_outputs.choice'],
    [{ response_format: { type: 'text', schema } }, 'its type is "text"'],
    [{ response_format: { type: 'json_schema' } }, 'no schema'],
    [{ response_format: { type: 'json_schema', json_schema: schema } }, 'response_format.json_schema.schema'],
    [{ response_format: { type: 'structural_tag' } }, 'response_format.type'],
    [{ guided_json: '{oops' }, 'guided_json is neither'],
    [{ guided_choice: [] }, 'guided_choice'],
    [{ grammar: 'root ::= name' }, 'grammar: the rule "name" is not defined'],
    [{ grammar, grammar_lazy: true }, 'grammar_lazy'],
    [{ structured_outputs: { json: schema, whitespace_pattern: '' } }, 'cannot obey whitespace_pattern'],
    [{ structured_outputs: { lark: 'start: "a"' } }, 'lark'],
  ])('refuses %j', async (fields, cause) => {
    const refusal = await server.refusal({ ...apis[path].base, ...fields }, {}, path);
    expect(refusal).toMatchObject({ status: 400, message: expect.stringContaining(cause) });
  });
});

it("enforces each API's own field, and refuses another that contradicts it", async () => {
  const format = { type: 'json_schema', schema };
  expect(await textOf('/v1/responses', { text: { format } })).toMatch(OK);
  expect(await textOf('/v1/messages', { output_config: { format } })).toMatch(OK);
  expect(await textOf('/v1/messages', { output_format: format })).toMatch(OK);
  const { message } = await server.refusal({ input: 'Hi', text: { format }, grammar }, {}, '/v1/responses');
  expect(message).toContain('text.format and grammar');
});

it("tells what it left out of a forced tool's schema, and the SDKs' stream helpers bear it", async () => {
  const unenforced = [{ param: 'tools', tool: 'tag', ...UNIQUE }];
  const forced = { messages, max_tokens: 20, tool_choice: 'required' };
  const chat = server.client.chat.completions.stream({
    ...forced,
    tools: [{ type: 'function', function: { name: 'tag', parameters: tags } }],
  });
  expect(await chat.finalChatCompletion()).toMatchObject({ unenforced });

  const tools = [{ type: 'function', name: 'tag', parameters: tags }];
  const responses = server.client.responses.stream({
    input: 'Hi',
    max_output_tokens: 20,
    tool_choice: 'required',
    tools,
  });
  const { id } = await responses.finalResponse();
  expect(await server.client.responses.retrieve(id)).toMatchObject({ unenforced });

  const stream = new Anthropic({ baseURL: server.url, apiKey: 'unused' }).messages.stream({
    ...forced,
    tool_choice: { type: 'any' },
    tools: [{ name: 'tag', input_schema: tags }],
  });
  const events = [];
  for await (const event of stream) events.push(event);
  expect(events.at(-2)).toMatchObject({ type: 'message_delta', unenforced });
});

it("keeps the digits of a schema's long integer", async () => {
  const body = '{"prompt": "Hi", "max_tokens": 30, "json_schema": {"const": 1234567890123456789}}';
  const reply = await (await server.post('/v1/completions', body)).json();
  expect(reply.choices[0]).toMatchObject({ text: '1234567890123456789', finish_reason: 'stop' });
});

it('constrains each choice of each prompt, on a model with no chat template', async () => {
  const bare = await serve([tinyModel({ chatTemplate: null }), '--threads', '1']);
  try {
    expect((await bare.refusal({ messages })).code).toBe('no_chat_template');
    const reply = await (await bare.post('/v1/completions', { prompt: ['a', 'b'], n: 2, grammar })).json();
    expect(reply.choices.map(({ text }) => text)).toEqual(Array(4).fill(expect.stringMatching(/^né\d\d$/)));
  } finally {
    await bare.stop();
  }
});
