import { join } from 'node:path';
import { Ajv } from 'ajv';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { peerFolder } from '../support/peer.js';
import { bookTool, type Server, serve, user, weatherTool } from '../support/server/serve.js';

const peer = peerFolder('the tests on SmolLM2-1.7B');

describe.skipIf(!peer)('SmolLM2-1.7B at Q4_K_M', { timeout: 600_000 }, () => {
  let server: Server;
  beforeAll(async () => {
    server = await serve([join(peer, 'gguf', 'SmolLM2-1.7B-Instruct-Q4_K_M.gguf'), '--max-context', '2048']);
  });
  afterAll(() => server.stop());

  // Left to choose, this model often calls the tool again. It does so for the booking.
  it.each([
    {
      tool_choice: 'auto',
      tool: weatherTool,
      question: 'What is the weather in Paris?',
      made: { city: 'Paris' },
      result: '{"temperature_c": 17, "sky": "cloudy"}',
      fact: '17',
    },
    {
      tool_choice: 'none',
      tool: bookTool,
      question: 'Book the Attic for 3 nights. What is the total price?',
      made: { room: 'Attic', nights: 3 },
      result: '{"booked": true, "total_price": "$417"}',
      fact: '417',
    },
  ])('makes a forced call that fits its schema, reads the result and answers under $tool_choice', async (given) => {
    const { tool, tool_choice } = given;
    const messages: object[] = [user(given.question)];
    const settings = { tools: [tool], temperature: 0, max_tokens: 60, session_id: tool_choice };
    const forced = { messages, tool_choice: { type: 'function', function: { name: tool.function.name } }, ...settings };
    const called = await server.client.chat.completions.stream(forced).finalMessage();
    const [call] = called.tool_calls;
    expect([call.function.name, JSON.parse(call.function.arguments)]).toEqual([tool.function.name, given.made]);

    messages.push(called, { role: 'tool', tool_call_id: call.id, content: given.result });
    const { choices, timings } = await server.chat({ messages, tool_choice, ...settings });
    expect(choices[0]).toMatchObject({
      finish_reason: 'stop',
      message: { content: expect.stringContaining(given.fact) },
    });
    expect(choices[0].message.content).not.toContain('<tool_call>');
    if (tool_choice === 'auto') expect(timings.reuse_reason).toBe('exact_prefix');
  });

  it('writes valid JSON in each of 50 seeded samples that finishes', async () => {
    const properties = {
      name: { type: 'string', maxLength: 12 },
      age: { type: 'integer', minimum: 1, maximum: 20 },
      kind: { enum: ['cat', 'dog'] },
    };
    const schema = { type: 'object', properties, required: Object.keys(properties), additionalProperties: false };
    const { choices } = await server.chat({
      messages: [user('Invent a pet, as JSON on one line.')],
      response_format: { type: 'json_schema', json_schema: { name: 'pet', schema } },
      n: 50,
      seed: 1,
      temperature: 1,
      max_tokens: 40,
    });
    const finished = choices.filter((choice) => choice.finish_reason === 'stop').map(({ message }) => message.content);
    const fits = new Ajv().compile(schema);
    expect(finished.filter((text) => !fits(JSON.parse(text)))).toEqual([]);
    expect(finished.length).toBeGreaterThan(40);
    expect(new Set(finished).size).toBeGreaterThan(10);
  });
});
