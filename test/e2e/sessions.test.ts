/** The whole path: the SDK, the server, our worker and the engine, on a tiny model with random weights. */
import { afterAll, beforeAll, expect, it, onTestFinished } from 'vitest';
import { eventually, type Server, serve, user } from '../support/server/serve.js';
import { tinyModel, tinyTokens } from '../support/tiny-model.js';

const CONTEXT = 32_768;
let server: Server;
beforeAll(async () => {
  server = await serve([tinyModel({ context: CONTEXT }), '--threads', '1']);
});
afterAll(() => server.stop());

/** Random weights would write bytes that are no text. */
const lettersOnly = Object.fromEntries([...'vwxyz'].map((letter) => [tinyTokens.indexOf(letter), 100]));
const prose = { max_tokens: 6, logit_bias: lettersOnly, temperature: 1, seed: 1 };
const tools = [{ type: 'function', function: { name: 'book' } }];
/** Random weights would never close a `<think>`, so neither the token nor its spelling may come. */
const noThinking = { [tinyTokens.indexOf('<think>')]: -100, [tinyTokens.indexOf('h')]: -100 };
const forcedCall = { tool_choice: 'required', parallel_tool_calls: false, logit_bias: noThinking, max_tokens: 200 };

/** The tokens of a text, control tokens included. */
async function tokensOf(text: string) {
  return (await server.client.completions.create({ prompt: text, max_tokens: 1 })).usage.prompt_tokens;
}

async function isIdleAndWhole() {
  const stats = await server.workerStats();
  expect(stats).toMatchObject({ waiting: 0, running: 0, freePages: stats.totalPages - stats.cachedPages });
}

it('prefills only the new messages and their framing in each of 20 turns with calls, and up to an edit', async () => {
  const messages: object[] = [user('Turn 0')];
  const replies = [];
  const ask = (fields: object) => server.chat({ session_id: 'agent', messages, tools, ...fields });
  let added = '';
  for (let turn = 0; turn < 20; turn++) {
    const makesCall = turn % 2 === 0;
    const reply = await ask(makesCall ? { ...forcedCall, seed: turn } : prose);
    const { message, finish_reason } = reply.choices[0];
    expect(finish_reason).toBe(makesCall ? 'tool_calls' : 'length');
    if (turn > 0) {
      // The last token of a reply that ends on length was picked, but never fed back.
      const framed = await tokensOf(`<|im_end|>\n<|im_start|>user\n${added}<|im_end|>\n<|im_start|>assistant\n`);
      expect(reply.timings.reuse_reason).toBe('exact_prefix');
      expect(reply.timings.prefill_tokens).toBeLessThanOrEqual(framed + (makesCall ? 1 : 0));
      expect(reply.usage.prompt_tokens_details.cached_tokens).toBeGreaterThan(replies.at(-1).usage.prompt_tokens);
    }
    replies.push(reply);
    added = makesCall ? `book returned:\nRoom ${turn}` : `Turn ${turn + 1}`;
    const result = { role: 'tool', tool_call_id: message.tool_calls?.[0].id, content: `Room ${turn}` };
    messages.push(message, makesCall ? result : user(added));
  }

  expect(messages[20]).toEqual(user('Turn 10'));
  messages[20] = user('Turn 1?');
  const firstChanged = replies[10].usage.prompt_tokens - (await tokensOf('0<|im_end|>\n<|im_start|>assistant\n'));
  expect((await ask(prose)).timings).toMatchObject({
    reuse_reason: 'mismatch',
    cached_tokens: firstChanged,
    mismatch_position: firstChanged,
    mismatch_message: 20,
  });
});

it('keeps ten conversations without ids warm, taken in turn', async () => {
  const conversations = Array.from({ length: 10 }, (_, at) => ({ messages: [user(`${at}: `.repeat(30))], seen: 0 }));
  for (let round = 0; round < 3; round++) {
    for (const conversation of conversations) {
      const { usage, choices } = await server.chat({ messages: conversation.messages, ...prose });
      expect(usage.prompt_tokens_details.cached_tokens).toBeGreaterThanOrEqual(conversation.seen);
      conversation.seen = usage.total_tokens - 1;
      conversation.messages.push(choices[0].message, user(`Round ${round}`));
    }
  }
});

it('keeps pinned KV under pressure, and unpins the least recently used past --max-sessions', async () => {
  const flags = '--threads 1 --max-sessions 2 --max-context 512 --kv-memory 2MiB --kv-disk 0';
  const small = await serve([tinyModel(), ...flags.split(' ')]);
  onTestFinished(() => small.stop());
  const ask = async (letter: string, session_id?: string) =>
    (await small.chat({ session_id, messages: [user(letter.repeat(300))], ...prose })).timings.reuse_reason;
  for (const name of 'abac') await ask(name, name);
  expect((await small.workerStats()).sessions).toBe(2);
  for (const letter of 'defgjklmnopq') await ask(letter);
  expect([await ask('a'), await ask('c'), await ask('b')]).toEqual(['equal', 'equal', 'mismatch']);
});

it('gives the same reply cold and warm, and prefills one token of a repeated prompt', async () => {
  const body = { messages: [user('Say it again')], ...prose, logprobs: true };
  const [cold, warm] = [await server.chat(body), await server.chat(body)];
  expect(warm.choices).toEqual(cold.choices);
  expect(warm.timings).toMatchObject({ reuse_reason: 'equal', prefill_tokens: 1 });
});

it('refuses a prompt that leaves no room, in the words that agents look for', async () => {
  expect(await server.refusal({ messages: [user('a'.repeat(CONTEXT))], stream: true })).toMatchObject({
    status: 400,
    code: 'context_length_exceeded',
    message: expect.stringContaining(`maximum context length is ${CONTEXT} tokens`),
  });
});

it.each([
  ['prefill', 'p'.repeat(CONTEXT - 100)],
  ['decode', 'Go on for ever'],
])('leaves no lock or page behind a cancel in %s, and runs a racing reset afterwards', async (phase, text) => {
  const session_id = `cancel-${phase}`;
  const sessionsBefore = (await server.workerStats()).sessions;
  const body = { session_id, messages: [user(text)], logit_bias: lettersOnly, ignore_eos: true, stream: true };
  const stream = await server.chat(body);
  // The headers come before the prefill, and the first chunk after it.
  if (phase === 'decode') await stream[Symbol.asyncIterator]().next();
  await eventually(async () => expect((await server.workerStats()).running).toBe(1));
  const reset = server.post(`/v1/sessions/${session_id}/reset`, {});
  stream.controller.abort();
  expect(await (await reset).json()).toEqual({ reset: true, session_id });
  await isIdleAndWhole();
  expect((await server.workerStats()).sessions).toBe(sessionsBefore);
  const logged = await eventually(
    () => server.log('llm_turn_stats').find((line) => line.session_id === session_id) ?? Promise.reject(),
  );
  expect([logged.finish_reason, logged.completion_tokens > 0]).toEqual(['cancelled', phase === 'decode']);
  const again = await server.chat({ session_id, messages: [user(text.slice(0, 200))], ...prose });
  expect(again.usage.prompt_tokens_details.cached_tokens).toBeLessThan(8);
});

it('cancels a waiting request alone, and keeps what a cancelled prefill had computed', async () => {
  const long = user('q'.repeat(CONTEXT - 100));
  const { steps } = await server.workerStats();
  const first = await server.chat({ messages: [long], stream: true });
  await eventually(async () => expect((await server.workerStats()).steps).toBeGreaterThan(steps + 2));
  const second = await server.chat({ messages: [long], stream: true });
  await eventually(async () => expect((await server.workerStats()).waiting).toBe(1));
  second.controller.abort();
  await eventually(async () => expect(await server.workerStats()).toMatchObject({ waiting: 0, running: 1 }));
  first.controller.abort();
  await eventually(isIdleAndWhole);
  const start = await server.chat({ messages: [user('q'.repeat(200))], ...prose });
  expect(start.usage.prompt_tokens_details.cached_tokens).toBeGreaterThan(200);
});

it('starts our worker again after a crash, and leaves none behind when it is killed itself', async () => {
  const own = await serve([tinyModel({ format: 'gguf' }), '--threads', '1']);
  onTestFinished(() => own.stop());
  const body = { messages: [user('Hello')], ...prose };
  const before = await own.chat(body);
  process.kill(own.log('server_ready')[0].worker_pid, 'SIGKILL');
  const { worker_pid: pid } = await eventually(() => own.log('worker_restarted')[0] ?? Promise.reject());
  expect((await own.chat(body)).choices).toEqual(before.choices);
  process.kill(pid, 0);
  own.child.kill('SIGKILL');
  await eventually(() => expect(own.workerStats()).rejects.toThrow());
});
