import { afterAll, beforeAll, beforeEach, describe, expect, it, onTestFinished } from 'vitest';
import { type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { bookTool, user } from '../support/server/serve.js';
import { plainTemplate } from '../support/server/templates.js';

const messages = [user('Hi')];

describe('a template that ignores tools', () => {
  let server: ScriptedServer;
  beforeAll(async () => {
    server = await serveScripted(['--allow-chatml-fallback'], { chatTemplate: undefined });
  });
  afterAll(() => server.stop());
  beforeEach(() => server.worker.clear());

  it('gets the tool prompt, and past calls and results as text', async () => {
    const calls =
      '<tool_call>[{"name": "book", "arguments": {"nights": 2}}, {"name": "book", "arguments": {}}]</tool_call>';
    server.worker.say(calls);
    const history = [{ role: 'system', content: 'Be brief.' }, ...messages];
    const { message } = (await server.chat({ messages: history, tools: [bookTool] })).choices[0];
    expect(server.worker.prompt).toContain('Be brief.\n\nYou can call these functions:\n<tools>[{"type": "function"');
    // A reply with the server's own ids would be spliced.
    for (const call of message.tool_calls) call.id = `own-${call.index}`;
    const results = message.tool_calls.map(({ id }, at) => ({ role: 'tool', tool_call_id: id, content: `R${at}` }));
    await server.chat({ messages: [...history, message, ...results], tools: [bookTool] });
    expect(server.worker.prompt).toContain(
      `assistant\n${calls}<|im_end|>\n<|im_start|>user\nbook returned:\nR0\n\nbook returned:\nR1<|im_end|>`,
    );
  });

  it('runs the turn again without tools after an empty list of calls', async () => {
    server.worker.say('<tool_call>[]</tool_call>', 'Hello.');
    const reply = await server.client.chat.completions.stream({ messages, tools: [bookTool] }).finalChatCompletion();
    expect(reply.choices[0]).toMatchObject({ message: { content: 'Hello.' }, finish_reason: 'stop' });
    expect(server.worker.requests.map(({ grammar }) => grammar !== '')).toEqual([true, false]);
    expect(server.worker.prompt).toBe('<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n');
  });
});

it('the summary names a template that throws on tools, which then gets no tool prompt', async () => {
  const chatTemplate = `{% if tools %}{{ tools | unheard_of }}{% endif %}${plainTemplate}`;
  const server = await serveScripted([], { chatTemplate });
  onTestFinished(() => server.stop());
  expect(server.stdout.join(' ')).toMatch(/fails on a conversation with tools: .*unheard_of/);
  await expect(server.chat({ messages, tools: [bookTool] })).rejects.toThrow(/400 .*unheard_of/);
});

it("a template's name is not taken for a template", async () => {
  const server = await serveScripted([], { chatTemplate: 'mistral-v7-tekken' });
  onTestFinished(() => server.stop());
  await expect(server.chat({ messages })).rejects.toMatchObject({ status: 400, code: 'no_chat_template' });
});

describe('a template that misbehaves', () => {
  const troubles = {
    throws: "{{ raise_exception('not like this') }}",
    range: '{% for i in range(1000000000) %}{% endfor %}',
    doubles: "{% set ns = namespace(s='ab') %}{% for i in range(99) %}{% set ns.s = ns.s + ns.s %}{% endfor %}",
    recurses: '{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}',
    loops: '{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}',
  };
  let server: ScriptedServer;
  beforeAll(async () => {
    const branches = Object.entries(troubles).map(([name, text]) => `{% if trouble == '${name}' %}${text}{% endif %}`);
    server = await serveScripted(['--template-timeout', '2'], { chatTemplate: branches.join('') + plainTemplate });
  });
  afterAll(() => server.stop());

  it.each([
    ['throws', 'not like this'],
    ['range', 'a range of more than 100000'],
    ['doubles', 'longer than'],
    ['recurses', 'call stack'],
    ['loops', '2 s (--template-timeout)'],
  ])('%s: the request gets an error, and the next one an answer', async (trouble, words) => {
    const error = await server.refusal({ messages, chat_template_kwargs: { trouble } });
    expect(error).toMatchObject({ status: 400, param: 'messages', message: expect.stringContaining(words) });
    expect((await server.chat({ messages })).choices[0].message.content).toBe('ok');
  });
});

it('serves completions from a model with no template, and says what chat needs', async () => {
  const server = await serveScripted([], { chatTemplate: undefined });
  onTestFinished(() => server.stop());
  expect((await server.refusal({ messages })).message).toContain('--allow-chatml-fallback');
  expect((await server.client.completions.create({ prompt: 'a' })).choices[0].text).toBe('ok');
});

it('turns thinking off with --no-think, and splices each turn behind its own preamble', async () => {
  const server = await serveScripted(['--no-think', '--tool-parser', 'none']);
  onTestFinished(() => server.stop());
  await server.chat({ messages, session_id: 's' });
  const history = [...messages, { role: 'assistant', content: 'ok' }, user('More')];
  await server.chat({ messages: history, session_id: 's', chat_template_kwargs: { enable_thinking: true } });
  expect(server.worker.prompt).toBe(
    '<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n⟦ok⟧<|im_end|>\n' +
      '<|im_start|>user\nMore<|im_end|>\n<|im_start|>assistant\n',
  );
  const error = await server.refusal({ messages, tools: [bookTool], tool_choice: 'required' });
  expect(error).toMatchObject({ code: 'unsupported_parameter', param: 'tool_choice' });
});
