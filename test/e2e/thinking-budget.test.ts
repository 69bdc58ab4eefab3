/** Reasoning that is closed at its budget. */
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { serveScripted } from '../support/server/scripted-worker.js';
import { type Server, scratchFolder, serve, user, weatherTool } from '../support/server/serve.js';
import { channelTemplate, recipientTemplate, thinkTemplate } from '../support/server/templates.js';
import { tinyModel, tinyTokens } from '../support/tiny-model.js';

const messages = [user('Hi')];

describe('a real worker whose model would think for ever', () => {
  const folder = scratchFolder();
  const letters = Object.fromEntries([...'vwxyz'].map((letter) => [tinyTokens.indexOf(letter), 100]));
  const request = {
    messages,
    max_tokens: 300,
    logit_bias: letters,
    temperature: 2,
    seed: 1,
    thinking_budget_tokens: 32,
  };
  let server: Server;
  beforeAll(async () => {
    const template = folder.file('think.jinja', thinkTemplate.replace(/{% if enable_thinking.*?endif %}/, '<think>'));
    server = await serve([tinyModel(), '--threads', '1', '--chat-template', template]);
  });
  afterAll(() => server.stop().finally(folder.remove));

  it('answers after the budget, the same each time, and the next turn is warm', async () => {
    const free = await server.chat({ ...request, thinking_budget_tokens: -1, max_tokens: 40 });
    const [first, second] = [await server.chat(request), await server.chat({ ...request, session_id: 's' })];
    const { message } = first.choices[0];
    expect(message.reasoning_content).toBe(free.choices[0].message.reasoning_content.slice(0, 32));
    expect(message.content).toMatch(/^[v-z]{250,}$/);
    expect(first.usage).toMatchObject({ completion_tokens: 300, prompt_tokens: free.usage.prompt_tokens });
    expect(second.choices).toEqual(first.choices);
    const next = await server.chat({ messages: [...messages, message, user('And?')], max_tokens: 1, session_id: 's' });
    expect(next.timings.cached_tokens).toBe(first.usage.total_tokens - 1);
  });

  it('keeps to a response format in its answer', async () => {
    const schema = { enum: ['yes'] };
    const { choices } = await server.chat({
      ...request,
      response_format: { type: 'json_schema', json_schema: { schema } },
    });
    expect(choices[0]).toMatchObject({ finish_reason: 'stop', message: { content: '"yes"' } });
    expect(choices[0].message.reasoning_content).toHaveLength(32);
  });

  it('stays within max_tokens when the budget leaves no room', async () => {
    const { choices, usage } = await server.chat({ ...request, max_tokens: 33 });
    expect([choices[0].finish_reason, usage.completion_tokens]).toEqual(['length', 33]);
  });
});

it.each([
  [channelTemplate, '<|channel|>analysis<|message|>', '<|channel|>final<|message|>'],
  [recipientTemplate, ' to=self<|message|>', ' to=user<|message|>'],
])(
  'a model with headers may call a tool, and must answer if it thinks on (%#)',
  async (chatTemplate, think, answer) => {
    const server = await serveScripted([], { chatTemplate });
    try {
      server.worker.say(`${think}abcdefgh`, `${think}ijk`, 'Sunny.');
      const { choices } = await server.chat({ messages, tools: [weatherTool], thinking_budget_tokens: 4 });
      expect(choices[0].message).toMatchObject({ reasoning_content: 'abcd\ni', content: 'Sunny.' });
      const [, second, third] = server.worker.requests.map(({ replyStart }) => replyStart?.text);
      expect([second.endsWith('<|start|>assistant'), third]).toEqual([true, second + answer]);
    } finally {
      await server.stop();
    }
  },
);

it('reasoning that ends by itself at the budget is not closed twice', async () => {
  const server = await serveScripted();
  try {
    for (let budget = 5; budget < 16; budget++) {
      server.worker.clear();
      server.worker.say('<think>\nabcd\n</think>\n\nYes.');
      const { choices } = await server.chat({ messages, thinking_budget_tokens: budget });
      expect([choices[0].message.content, server.worker.requests.length]).toEqual(['Yes.', 1]);
    }
  } finally {
    await server.stop();
  }
});
