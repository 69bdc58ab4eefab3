/** What clients do. A job is one to three requests, and its seed decides all of their replies. */
import { randomUUID } from 'node:crypto';
import type { Json, Reply } from './client.js';

export type Ask = (path: string, body: Json, method?: string) => Promise<Reply>;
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

const WORDS = 'the and is of hi world Hello page turn é 😀 42'.split(' ');
const words = (draw: Draw, count: number): string =>
  Array.from({ length: count }, () => WORDS[draw(WORDS.length)]).join(' ');
/** Half of all prompts start with one of three texts, so that requests share pages. */
const prompt = (draw: Draw): string => (draw(2) ? words(seeded(draw(3)), 30) : '') + words(draw, 1 + draw(30));
const user = (draw: Draw): object => ({ role: 'user', content: prompt(draw) });
const sampled = (draw: Draw): object => ({ temperature: draw(3) / 2, seed: draw(1000), max_tokens: 1 + draw(40) });
const streams = (draw: Draw): object => ({ stream: draw(2) === 0 });

const schema = (draw: Draw): object => ({
  type: 'object',
  properties: { room: { enum: ['Attic', `Room ${draw(12)}`] }, quiet: { type: 'boolean' } },
  required: ['room', 'quiet'],
  additionalProperties: false,
});

const CHAT = '/v1/chat/completions';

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
    if (draw(2)) await ask(`/v1/sessions/${session}`, undefined, 'DELETE');
  },
  async (ask, draw) => {
    const settings = { temperature: 0, max_output_tokens: 16 + draw(24) };
    const { last } = await ask('/v1/responses', { input: prompt(draw), ...settings, ...streams(draw) });
    const parent = { previous_response_id: (last.response ?? last).id, store: draw(2) === 0 };
    await ask('/v1/responses', { input: prompt(draw), ...parent, ...settings, ...streams(draw) });
  },
  async (ask, draw) => {
    const tools = draw(3) ? {} : { tools: [{ name: 'book', input_schema: schema(draw) }] };
    const request = { model: 'any', messages: [user(draw)], ...tools };
    if (draw(3) === 0) await ask('/v1/messages/count_tokens', request);
    await ask('/v1/messages', { ...request, temperature: 0, max_tokens: 1 + draw(40), ...streams(draw) });
  },
];

/** Seeds that follow each other go through every kind of job. */
export async function runJob(seed: number, ask: Ask): Promise<void> {
  await JOBS[seed % JOBS.length]?.(ask, seeded(seed));
}
