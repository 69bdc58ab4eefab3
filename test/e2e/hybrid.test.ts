/** A model with recurrent layers, through the whole server. */
import { afterAll, beforeAll, expect, it } from 'vitest';
import { eventually, launch, type Server, serve, user } from '../support/server/serve.js';
import { tinyModel, tinyTokens } from '../support/tiny-model.js';

const lettersOnly = Object.fromEntries([...'vwxyz'].map((letter) => [tinyTokens.indexOf(letter), 100]));
const prose = { max_tokens: 20, logit_bias: lettersOnly, temperature: 2, seed: 1, logprobs: true };
const flags = [tinyModel({ family: 'qwen3_5', mtp: true, context: 8192 }), '--threads', '1'];
const system = { role: 'system', content: 'Rules. '.repeat(20) };
let warm: Server;
let cold: Server;

beforeAll(async () => {
  [warm, cold] = await Promise.all([
    serve([...flags, '--draft-length', '3']),
    serve([...flags, '--no-speculate', '--no-warm-resume']),
  ]);
});
afterAll(() => Promise.all([warm.stop(), cold.stop()]));

/** Every reply must be that of a server that keeps nothing and drafts nothing. */
async function ask(messages: object[], settings = {}) {
  const [reply, expected] = await Promise.all(
    [warm, cold].map((server) => server.chat({ messages, ...prose, ...settings })),
  );
  expect([expected.timings.cached_tokens, reply.choices]).toEqual([0, expected.choices]);
  return reply;
}

it('resumes to the token at the next turn, and at a snapshot after an edit', async () => {
  const messages: object[] = [system];
  let seen = 0;
  for (let turn = 0; turn < 6; turn++) {
    messages.push(user(`Turn ${turn}. `.repeat(10)));
    const { usage, choices } = await ask(messages);
    expect(usage.prompt_tokens_details.cached_tokens).toBe(seen);
    seen = usage.total_tokens - 1;
    messages.push(choices[0].message);
  }
  const { timings } = await ask([...messages.slice(0, -2), user('Turn 5. No.')]);
  const beforeEdit = ['<|im_start|>', 'user', ...'\nTurn 5. '].length;
  expect(timings).toMatchObject({
    reuse_reason: 'snapshot',
    mismatch_message: 11,
    mismatch_position: timings.cached_tokens + beforeEdit,
  });
  expect((await ask([system, user('Another conversation.')])).timings.cached_tokens).toBe(145);
});

it('resumes near the end of a reply that a stop string or a cancel has cut', async () => {
  const messages = [system, user('Go on.')];
  const long = { max_tokens: 700, logprobs: false };
  const stream = await warm.chat({ messages, ...prose, ...long, max_tokens: 6000, stream: true });
  let content = '';
  for await (const { choices } of stream) {
    content += choices[0]?.delta.content ?? '';
    if (content.length > 20) break;
  }
  await eventually(async () => expect((await warm.workerStats()).running).toBe(0));
  const whole = await ask(messages, long);
  expect(whole.timings.prefill_tokens).toBe(1);

  const { message } = (await ask(messages, { ...long, stop: whole.choices[0].message.content.slice(600, 612) }))
    .choices[0];
  const { timings } = await ask([...messages, message, user('Thanks.')]);
  expect(message.content).toHaveLength(600);
  expect(timings.mismatch_position - timings.cached_tokens).toBeLessThan(256);
});

it('refuses a budget that holds no snapshot, with the bytes', async () => {
  const { status, stderr } = await launch(['serve', ...flags, '--port', '0', '--snapshot-memory', '1KiB']).exited;
  expect([status, stderr.join('\n')]).toEqual([
    1,
    expect.stringMatching(/takes 28416 bytes .* --snapshot-memory is 1024/),
  ]);
});
