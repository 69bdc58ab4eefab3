/** An agent's session on a tiny hybrid, under the real template of Qwen3.5. The weights are random, so calls are forced. */
import { expect, it, onTestFinished } from 'vitest';
import { llamaCpp } from '../../bench/peer/servers.js';
import { scratchFolders } from '../checkpoint/scratch.js';
import { peerFolder, peerTemplate, runOracle } from '../support/peer.js';
import { eventually, serve, user } from '../support/server/serve.js';
import { tinyModel, tinyTokens } from '../support/tiny-model.js';

const peer = peerFolder("the session under Qwen3.5's template");
const scratch = scratchFolders();

const parameters = { type: 'object', properties: { file: { type: 'string', enum: ['a', 'b'] } }, required: ['file'] };
const tools = [{ type: 'function', function: { name: 'read', description: 'Reads a file.', parameters } }];
const system = { role: 'developer', content: 'Work with care. '.repeat(60) };
const biases = [
  ...[...'vwxyz'].map((letter) => [tinyTokens.indexOf(letter), 30]),
  [tinyTokens.indexOf('</think>'), 29],
  [tinyTokens.indexOf('<tool_call>'), 20],
];
const settings = {
  tools,
  tool_choice: 'required',
  parallel_tool_calls: false,
  temperature: 1,
  max_tokens: 400,
  logit_bias: Object.fromEntries(biases),
};
/** The tiny tokenizer spells these out: a message's header and end, the tags of a result, and the reply's header. */
const FRAMING = 60;

/** What the client adds behind the last reply's call. */
function newMessages(turn: number, last): object[] {
  const results = (last?.tool_calls ?? []).map(({ id }) => ({
    role: 'tool',
    tool_call_id: id,
    content: `Line ${turn}. `.repeat(12),
  }));
  if (turn === 17) return [...results, { role: 'system', content: 'Time is short.' }];
  return turn % 6 === 0 ? [...results, user(`Task ${turn}. `.repeat(6))] : results;
}

const lengthOf = (messages) => messages.reduce((sum, { content }) => sum + content.length, 0);

it.skipIf(!peer).each(['with', 'without'])('30 turns %s a session id stay warm', { timeout: 600_000 }, async (kind) => {
  const folder = scratch();
  const model = `${folder}/model.gguf`;
  const source = tinyModel({
    family: 'qwen3_5',
    mtp: true,
    context: 16_384,
    chatTemplate: peerTemplate(peer, 'Qwen3.5-4B'),
  });
  await runOracle(peer, 'convert.py', [`${peer}/source`], JSON.stringify([[source, '--outfile', model]]));
  const start = () => serve([model, '--threads', '1', '--state-dir', folder, '--kv-disk', '1GiB']);
  let server = await start();
  onTestFinished(() => server.stop());
  const session = kind === 'with' ? { session_id: 'agent' } : {};
  const requests = [];
  let prefilled = 0;
  const ask = async (messages: object[], more = {}) => {
    const request = { ...settings, seed: requests.length, messages: [...messages], ...more };
    requests.push(request);
    const reply = await server.chat(request);
    prefilled += reply.timings.prefill_tokens;
    return reply;
  };

  const messages: object[] = [system];
  let [allReplyTokens, reasoned] = [0, 0];
  let last: object | undefined;
  for (let turn = 0; turn < 30; turn++) {
    if (turn === 9)
      await ask([user('Name this conversation.')], { tools: undefined, tool_choice: undefined, max_tokens: 8 });
    if (turn === 20) {
      await server.stop();
      server = await start();
    }
    const added = newMessages(turn, last);
    messages.push(...added);
    if (turn === 14) {
      const endless = { logit_bias: { [tinyTokens.indexOf('v')]: 100 }, max_tokens: 5000, stream: true };
      const stream = await server.chat({ ...settings, ...session, messages, ...endless });
      for await (const { choices } of stream) if (choices[0]?.delta.reasoning_content) break;
      await eventually(async () => expect((await server.workerStats()).running).toBe(0));
    }
    const { choices, timings, usage } = await ask(messages, session);
    // Without a session id, each reply is known again by the id of its call.
    const most = turn === 14 ? 1 : lengthOf(added) + FRAMING;
    if (turn > 0) expect(timings.prefill_tokens, `turn ${turn}`).toBeLessThanOrEqual(most);
    allReplyTokens += usage.completion_tokens;
    last = choices[0].message;
    expect(choices[0].finish_reason).toBe('tool_calls');
    reasoned += Number(Boolean(choices[0].message.reasoning_content));
    messages.push(last);
  }
  expect(reasoned).toBeGreaterThan(15);
  // Three tokens open a user's message.
  const other = (await ask([system, user('Another matter.')])).timings;
  expect(other).toMatchObject({ mismatch_message: 1, cached_tokens: other.mismatch_position - 3 });
  const lastUser = messages.findLastIndex(({ role }) => role === 'user');
  const { timings } = await ask([...messages.slice(0, lastUser), user('No, stop.')], session);
  expect(timings).toMatchObject({ mismatch_message: lastUser, cached_tokens: timings.mismatch_position - 3 });

  // llama.cpp gets the same requests, so it must also read each reply, which it did not write.
  const startPeer = () =>
    llamaCpp(`${peer}/bin`, ['--cache-ram', '1024']).start({ model, threads: 1, slots: 1, context: 16_384 });
  let theirs = 0;
  for (const part of [requests.slice(0, 21), requests.slice(21)]) {
    const { url, stop } = await startPeer();
    for (const request of part) {
      // Its template engine refuses a late system message.
      const sent = request.messages.map((one) => (one.role === 'system' ? { ...one, role: 'user' } : one));
      const body = JSON.stringify({ messages: sent, tools: request.tools, max_tokens: 1 });
      theirs += (await (await fetch(`${url}/v1/chat/completions`, { method: 'POST', body })).json()).timings.prompt_n;
    }
    await stop();
  }
  console.log(
    `${kind} a session id: ${prefilled} tokens prefilled, and ${theirs} by llama.cpp; the replies have ${allReplyTokens}`,
  );
});
