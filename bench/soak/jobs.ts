/** What clients do. A job is one to four requests, and its seed decides all of their replies. */
import { randomUUID } from 'node:crypto';
import type { Json, Manner, Reply } from './client.js';

export type Ask = (path: string, body: Json, manner?: Manner) => Promise<Reply>;
/** A whole number from 0 to `count - 1`. */
export type Draw = (count: number) => number;

export function seeded(seed: number): Draw {
  let state = seed;
  return (count) => {
    state = (state + 0x9e3779b9) | 0;
    const mixed = Math.imul(state ^ (state >>> 16), 0x21f0aaad);
    return (Math.imul(mixed ^ (mixed >>> 15), 0x735a2d97) >>> 8) % count;
  };
}

const LONGEST_REPLY = 12;
const WORDS = 'the and is of hi world Hello page turn é 😀 42'.split(' ');
const words = (draw: Draw, count: number): string =>
  Array.from({ length: count }, () => WORDS[draw(WORDS.length)]).join(' ');
/** Half of all prompts start with one of three texts, so that requests share pages. */
const prompt = (draw: Draw): string => (draw(2) ? words(seeded(draw(3)), 30) : '') + words(draw, 1 + draw(30));
const user = (draw: Draw): object => ({ role: 'user', content: prompt(draw) });
const sampled = (draw: Draw): object => ({
  temperature: draw(3) / 2,
  seed: draw(1000),
  max_tokens: 1 + draw(LONGEST_REPLY),
});
const streams = (draw: Draw): object => ({ stream: draw(2) === 0 });

const schema = (draw: Draw): object => ({
  type: 'object',
  properties: { room: { enum: ['Attic', `Room ${draw(12)}`] }, quiet: { type: 'boolean' } },
  required: ['room', 'quiet'],
  additionalProperties: false,
});

const CHAT = '/v1/chat/completions';
const [GET, DELETE] = [{ method: 'GET' }, { method: 'DELETE' }];
/** Enough for a whole call, even at one token for each character. */
const CALL_TOKENS = 160;

const REFUSALS: Array<(ask: Ask, draw: Draw) => Promise<unknown>> = [
  (ask, draw) => ask(CHAT, { messages: [user(draw)], temperature: 'hot' }, { refusal: 400 }),
  (ask, draw) =>
    ask(CHAT, { messages: [user(draw)] }, { headers: { origin: `https://${randomUUID()}.test` }, refusal: 403 }),
  (ask, draw) => ask(CHAT, { messages: [user(draw)], model: randomUUID() }, { refusal: 404 }),
  (ask) => ask(`/v1/${randomUUID()}`, {}, { refusal: 404 }),
  (ask, draw) =>
    ask('/v1/responses', { input: prompt(draw), previous_response_id: `resp_${randomUUID()}` }, { refusal: 400 }),
  // The worker refuses this one.
  (ask, draw) =>
    ask(CHAT, { messages: [user(draw)], session_id: randomUUID(), logit_bias: { 99999999: 1 } }, { refusal: 400 }),
];

const JOBS: Array<(ask: Ask, draw: Draw) => Promise<unknown>> = [
  (ask, draw) => ask(CHAT, { messages: [user(draw)], ...sampled(draw), ...streams(draw) }),
  (ask, draw) => ask(CHAT, { messages: [user(draw)], ...sampled(draw), n: 3, logprobs: true, stop: ['e'] }),
  (ask, draw) => ask('/v1/completions', { prompt: prompt(draw), ...sampled(draw), ...streams(draw) }),
  (ask, draw) => ask('/v1/completions', { prompt: prompt(draw), max_tokens: 0, echo: true, logprobs: 1 }),
  (ask, draw) => {
    const format = { type: 'json_schema', json_schema: { name: 'stay', schema: schema(draw) } };
    return ask(CHAT, { messages: [user(draw)], response_format: format, ...sampled(draw), ...streams(draw) });
  },
  (ask, draw) => {
    const tools = [{ type: 'function', function: { name: 'book', parameters: schema(draw), strict: true } }];
    return ask(CHAT, { messages: [user(draw)], tools, tool_choice: 'required', ...sampled(draw), ...streams(draw) });
  },
  async (ask, draw) => {
    const [session, messages] = [randomUUID(), [user(draw)]];
    const { last } = await ask(CHAT, { session_id: session, messages, ...sampled(draw) });
    messages.push(last.choices[0].message, user(draw));
    await ask(CHAT, { session_id: session, messages, ...sampled(draw), ...streams(draw) });
    if (draw(2)) await ask(`/v1/sessions/${session}`, undefined, DELETE);
  },
  async (ask, draw) => {
    const settings = { temperature: 0, max_output_tokens: 16 };
    const { last } = await ask('/v1/responses', { input: prompt(draw), ...settings, ...streams(draw) });
    const parent = { previous_response_id: (last.response ?? last).id, store: draw(2) === 0 };
    await ask('/v1/responses', { input: prompt(draw), ...parent, ...settings, ...streams(draw) });
  },
  async (ask, draw) => {
    const tools = draw(3) ? {} : { tools: [{ name: 'book', input_schema: schema(draw) }] };
    const request = { model: 'any', messages: [user(draw)], ...tools };
    if (draw(3) === 0) await ask('/v1/messages/count_tokens', request);
    await ask('/v1/messages', { ...request, temperature: 0, max_tokens: 1 + draw(LONGEST_REPLY), ...streams(draw) });
  },
  async (ask, draw) => {
    const tools = [{ type: 'function', function: { name: 'book', parameters: schema(draw), strict: true } }];
    const messages = [user(draw)];
    const forced = { tool_choice: 'required', parallel_tool_calls: false, temperature: 0, max_tokens: CALL_TOKENS };
    const { last } = await ask(CHAT, { messages, tools, ...forced, thinking_budget_tokens: 4 });
    const { message } = last.choices[0];
    messages.push(message, { role: 'tool', tool_call_id: message.tool_calls[0].id, content: words(draw, 5) });
    await ask(CHAT, { messages, tools, ...sampled(draw), ...streams(draw) });
  },
  (ask, draw) => {
    const options = { temperature: 0, num_predict: 1 + draw(LONGEST_REPLY) };
    const [path, input] = draw(2)
      ? ['/api/chat', { messages: [user(draw)] }]
      : ['/api/generate', { prompt: prompt(draw) }];
    return ask(path, { ...input, options, ...streams(draw) });
  },
  async (ask, draw) => {
    const { last } = await ask('/v1/conversations', {});
    const settings = { temperature: 0, max_output_tokens: 16 };
    await ask('/v1/responses', { input: prompt(draw), conversation: last.id, ...settings, ...streams(draw) });
    if (draw(2)) await ask(`/v1/conversations/${last.id}`, undefined, DELETE);
  },
  (ask, draw) => {
    const settings = { temperature: 0, max_output_tokens: 16, store: false };
    return ask('/v1/responses', { type: 'response.create', input: prompt(draw), ...settings }, { overSocket: true });
  },
  async (ask, draw) => {
    await ask('/tokenize', { content: prompt(draw) });
    await ask('/apply-template', { messages: [user(draw)] });
    await ask(['/metrics', '/v1/activity', '/v1/models'][draw(3)] as string, undefined, GET);
  },
  async (ask, draw) => {
    await REFUSALS[draw(REFUSALS.length)]?.(ask, draw);
    await REFUSALS[draw(REFUSALS.length)]?.(ask, draw);
  },
];

/** Seeds that follow each other go through every kind of job. */
export async function runJob(seed: number, ask: Ask): Promise<void> {
  await JOBS[seed % JOBS.length]?.(ask, seeded(seed));
}
