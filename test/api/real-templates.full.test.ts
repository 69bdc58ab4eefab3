/** Tool loops through the official SDKs, with real templates in front of a scripted worker and of a tiny model. */
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { peerFolder, peerTemplate } from '../support/peer.js';
import { type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { bookTool, scratchFolder, serve, user } from '../support/server/serve.js';
import { agents, converse } from '../support/server/tool-loops.js';
import { tinyTokens } from '../support/tiny/tokenizer.js';
import { tinyModel } from '../support/tiny-model.js';

const peer = peerFolder('the tool loops with real templates');

const json = (nights: number) => `{"nights": ${nights}}`;
const object = (nights: number, more = '') => `{"name": "book", "arguments": ${json(nights)}${more}}`;
const hermes = (all: number[]) => all.map((nights) => `<tool_call>\n${object(nights)}\n</tool_call>`).join('\n');
const named = (all: number[]) => all.map((nights) => `[TOOL_CALLS]book[ARGS]${json(nights)}`).join('');
const identified = (all: number[]) =>
  all.map((nights) => `[TOOL_CALLS]book[CALL_ID]Written0${nights}[ARGS]${json(nights)}`).join('');
const listed = (all: number[]) =>
  `[TOOL_CALLS][${all.map((nights) => object(nights, `, "id": "Written0${nights}"`)).join(', ')}]`;

const models = [
  {
    file: 'SmolLM3-3B-Q4_K_M.gguf',
    thought: '<think>\nHm.\n</think>\n',
    calls: hermes,
    result: '<|im_end|>\n<|im_start|>user\nBooked 3.<|im_end|>\n<|im_start|>assistant\n',
  },
  {
    file: 'granite-4.0-350m-Q8_0.gguf',
    calls: hermes,
    result:
      '<|end_of_text|>\n<|start_of_role|>user<|end_of_role|>\n<tool_response>\nBooked 3.\n</tool_response>' +
      '<|end_of_text|>\n<|start_of_role|>assistant<|end_of_role|>',
  },
  { file: 'unsloth-mistral-Devstral-Small-2507', calls: named, result: '</s>[TOOL_RESULTS]Booked 3.[/TOOL_RESULTS]' },
  {
    file: 'mistralai-Ministral-3-14B-Reasoning-2512',
    thought: '[THINK]Hm.[/THINK]',
    calls: named,
    result: '</s>[TOOL_RESULTS]Booked 3.[/TOOL_RESULTS]',
  },
  {
    file: 'Mistral-Small-3.2-24B-Instruct-2506',
    calls: identified,
    result: '</s>[TOOL_RESULTS]Written03[TOOL_CONTENT]Booked 3.[/TOOL_RESULTS]',
    movesTools: true,
  },
  {
    file: 'mistralai-Mistral-Nemo-Instruct-2407',
    calls: listed,
    result: '</s>[TOOL_RESULTS]{"content": Booked 3., "call_id": "Written03"}[/TOOL_RESULTS]',
    movesTools: true,
  },
];

describe.skipIf(!peer).each(models)('$file', ({ file, thought = '', calls, result, movesTools }) => {
  let server: ScriptedServer;
  beforeAll(async () => {
    server = await serveScripted([], { chatTemplate: peerTemplate(peer, file), eosToken: '</s>' });
  });
  afterAll(() => server.stop());

  it.each(Object.keys(agents))('calls, reads the results and answers on %s, with each turn spliced', async (api) => {
    const { worker } = server;
    worker.clear();
    worker.say(thought + calls([1, 2]), calls([3]), `${thought}Done.`, 'Welcome.');
    const reasoning = thought && 'Hm.';
    expect(await converse(agents[api](server, true), 'Book.', 'Thanks.')).toMatchObject([
      { reasoning, content: '', calls: [1, 2].map((nights) => ({ name: 'book', input: { nights } })) },
      { calls: [{ name: 'book', input: { nights: 3 } }] },
      { reasoning, content: 'Done.' },
      { content: 'Welcome.' },
    ]);
    expect(worker.addedBy(1)).toMatch(/Booked 1\..*Booked 2\./s);
    expect(worker.addedBy(2)).toBe(result);
    if (!movesTools) expect(worker.addedBy(3)).toContain('Thanks.');
    expect(worker.prompt.match(/⟦/g)).toHaveLength(3);
    expect(worker.prompt).toContain('Be brief.');
  });

  it('keeps the KV of forced calls on a real engine', async () => {
    const folder = scratchFolder();
    onTestFinished(folder.remove);
    const template = folder.file('template.jinja', peerTemplate(peer, file));
    const tiny = await serve([tinyModel(), '--chat-template', template, '--max-context', '4096', '--threads', '1']);
    onTestFinished(() => tiny.stop());
    const forced = { tools: [bookTool], tool_choice: { type: 'function', function: { name: 'book' } } };
    // A random network would never end its reasoning, so it must close `<think>` at once and cannot spell `[THINK]`.
    const logit_bias = { [tinyTokens.indexOf('</think>')]: 100, [tinyTokens.indexOf('H')]: -100 };
    const body = { ...forced, logit_bias, temperature: 0, max_tokens: 300, session_id: 's' };
    const messages: object[] = [{ role: 'system', content: 'Be brief.' }, user('Book.')];
    for (let turn = 0, known = 0; turn < 3; turn++) {
      const { choices, usage, timings } = await tiny.chat({ ...body, messages });
      const { message } = choices[0];
      expect(JSON.parse(message.tool_calls[0].function.arguments).room).toMatch(/^(Attic|Garden)$/);
      expect(timings.reuse_reason).toBe(turn === 0 ? 'new' : 'exact_prefix');
      expect(timings.cached_tokens).toBeGreaterThanOrEqual(known);
      // The stop token, which ends the reply, is sampled but never read.
      known = usage.total_tokens - 1;
      messages.push(message, { role: 'tool', tool_call_id: message.tool_calls[0].id, content: 'Booked.' });
    }
  });
});
