/** An agent's session on a tiny Gemma 4, under the real template. The weights are random, so calls are forced. */
import { expect, it, onTestFinished } from 'vitest';
import { scratchFolders } from '../checkpoint/scratch.js';
import { peerFolder, peerTemplate } from '../support/peer.js';
import { serve, user } from '../support/server/serve.js';
import { tinyGemmaGgufs, tinyGemmas } from '../support/tiny-gemma/index.js';
import { gemmaId } from '../support/tiny-gemma/tokenizer.js';

const peer = peerFolder("the session under Gemma 4's template");
const scratch = scratchFolders();

const parameters = { type: 'object', properties: { file: { type: 'string', enum: ['a', 'b'] } }, required: ['file'] };
const tools = [{ type: 'function', function: { name: 'read', description: 'Reads a file.', parameters } }];
const system = { role: 'system', content: 'Work with care. '.repeat(30) };
const biases = { v: 30, w: 30, x: 30, '<channel|>': 29, '<|channel>': 21, '<|tool_call>': 20, '<|tool_response>': 10 };
const settings = {
  tools,
  tool_choice: 'required',
  parallel_tool_calls: false,
  temperature: 1,
  max_tokens: 400,
  logit_bias: Object.fromEntries(Object.entries(biases).map(([spelling, bias]) => [gemmaId(spelling), bias])),
};
/** In tokens of the tiny tokenizer: the tags of a result, and those of a user's message with the reply's header. */
const [RESULT_FRAMING, TURN_FRAMING] = ['<response:read{value:""}>'.length, '<user\n>\n<model\n<thought\n>'.length];

it.skipIf(!peer).each([
  ['with', false],
  ['with', true],
  ['without', false],
])(
  '20 turns %s a session id prefill only their new messages (thinking: %s)',
  { timeout: 600_000 },
  async (kind, thinks) => {
    const chatTemplate = peerTemplate(peer, 'google-gemma-4-31B-it');
    const model = scratch(tinyGemmaGgufs({ ...tinyGemmas['Gemma 4 with shared layers'], context: 8192, chatTemplate }));
    const state = scratch();
    const start = () =>
      serve([
        model,
        '--device',
        'cpu',
        '--threads',
        '1',
        '--state-dir',
        state,
        '--kv-disk',
        '1GiB',
        '--kv-memory',
        '64MiB',
      ]);
    let server = await start();
    onTestFinished(() => server.stop());
    const more = { chat_template_kwargs: { enable_thinking: thinks }, ...(kind === 'with' && { session_id: 'agent' }) };
    const messages: object[] = [system];
    let [calls, replyTokens, prefilled, reasoned] = [[], 0, 0, 0];
    for (let turn = 0; turn < 20; turn++) {
      if (turn === 13) {
        await server.stop();
        server = await start();
      }
      const added = calls.map(({ id }) => ({ role: 'tool', tool_call_id: id, content: `Line ${turn}. `.repeat(12) }));
      const startsRound = turn % 6 === 0;
      if (startsRound) added.push(user(`Task ${turn}. `.repeat(6)));
      messages.push(...added);
      // Without a transcript the template writes the past replies, and it drops their reasoning and an empty thought.
      const logit_bias = { ...settings.logit_bias, ...(kind === 'without' && { [gemmaId('<|channel>')]: -100 }) };
      const { choices, timings, usage } = await server.chat({ ...settings, ...more, logit_bias, seed: turn, messages });
      const news = added.reduce(
        (sum, { content }) => sum + content.length,
        RESULT_FRAMING + (startsRound ? TURN_FRAMING : 0),
      );
      // Random weights do not write a call as the template does.
      const rewritten = kind === 'without' ? replyTokens : 0;
      if (turn > 0) expect(timings.prefill_tokens, `turn ${turn}`).toBeLessThanOrEqual(news + rewritten);
      expect(choices[0].finish_reason).toBe('tool_calls');
      [calls, replyTokens] = [choices[0].message.tool_calls, usage.completion_tokens];
      prefilled += timings.prefill_tokens;
      reasoned += Number(Boolean(choices[0].message.reasoning_content));
      messages.push(choices[0].message);
    }
    expect(reasoned > 5).toBe(kind === 'with');
    const lastUser = messages.findLastIndex(({ role }) => role === 'user');
    for (const at of [lastUser, 1]) {
      const { timings } = await server.chat({
        ...settings,
        ...more,
        messages: [...messages.slice(0, at), user('No, stop.')],
      });
      expect(timings).toMatchObject({ mismatch_message: at });
      expect(timings.mismatch_position - timings.cached_tokens).toBeLessThan(TURN_FRAMING);
    }
    console.log(`${kind} a session id: ${prefilled} tokens prefilled`);
  },
);
