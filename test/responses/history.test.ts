import fc from 'fast-check';
import { afterAll, beforeAll, beforeEach, describe, expect, it } from 'vitest';
import { stableCount } from '../../src/api/responses/prompt/truncation.js';
import { book, hermesCall, type Responses, responsesOf } from '../support/responses.js';
import { idsOf, type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { user } from '../support/server/serve.js';

const CONTEXT = 4096;
let server: ScriptedServer;
let api: Responses;
beforeAll(async () => {
  server = await serveScripted([], { maxContext: CONTEXT });
  api = responsesOf(server);
});
afterAll(() => server.stop());
beforeEach(() => server.worker.clear());

const said = (content: string) => ({ role: 'assistant', content });
const turnsOf = () => server.worker.prompt.replaceAll('<|im_start|>', '').split('<|im_end|>\n').slice(0, -1);
const callTo = (name: string, values: string) =>
  `assistant\n<tool_call>{"name": "${name}", "arguments": ${values}}</tool_call>`;

describe('truncation: auto', () => {
  it('leaves room for the reply, and keeps most turns of a full context warm', async () => {
    const input = Array.from({ length: 30 }, (_, at) => [user(`${at} `.repeat(30)), said('ok')]).flat();
    let cold = 0;
    for (let turn = 0; turn < 24; turn++) {
      input.push(user(`turn ${turn} `.repeat(8)));
      input.push(...(await api.whole({ input, truncation: 'auto', store: false })).output);
      const { length } = idsOf(server.worker.last);
      expect(length).toBeLessThanOrEqual(0.75 * CONTEXT);
      expect(length).toBeGreaterThan(0.3 * CONTEXT);
      const [before, now] = server.worker.requests.slice(-2).map(idsOf);
      if (now && before.some((id, at) => id !== now[at])) cold++;
    }
    expect(cold).toBeGreaterThan(0);
    expect(cold).toBeLessThanOrEqual(4);
  });

  it('never takes back a cut, and keeps half of what would fit', () => {
    fc.assert(
      fc.property(fc.array(fc.nat(400), { minLength: 100, maxLength: 150 }), (lengths) => {
        const messages = lengths.map((length) => ({ role: 'user', content: 'x'.repeat(length) }));
        const size = (from: number, to: number) => lengths.slice(from, to).reduce((sum, each) => sum + each + 16, 0);
        let [fewest, last] = [0, 0];
        for (let end = 1; end <= lengths.length; end++) {
          while (size(fewest, end) > 3000) fewest++;
          const count = stableCount(messages.slice(0, end), fewest);
          if (count < Math.max(fewest, last) || 2 * size(count, end) < size(fewest, end)) return false;
          last = count;
        }
        return true;
      }),
      { seed: 1, numRuns: 20 },
    );
  });

  it("keeps an agent's task, however many calls follow it", async () => {
    const calls = Array.from({ length: 12 }, (_, at) => [
      { type: 'function_call', call_id: `c${at}`, name: 'book', arguments: '{}' },
      { type: 'function_call_output', call_id: `c${at}`, output: `result ${at} ${'x'.repeat(400)}` },
    ]);
    await api.whole({ input: [user('The task'), ...calls.flat()], truncation: 'auto' });
    expect(server.worker.prompt).toMatch(/The task.*result 11 /s);
    expect(server.worker.prompt).not.toContain('result 0 ');
  });

  it('never counts an item of 10 MB, nor anything past the context', async () => {
    const input = [user('x '.repeat(5_000_000)), said('Long.'), user('y'.repeat(9000)), said('Too.'), user('Short')];
    await api.whole({ input, truncation: 'auto', store: false });
    expect(turnsOf().slice(-2)).toEqual(['assistant\nToo.', 'user\nShort']);
    expect(new Set(server.worker.counted.map(({ countLimit }) => countLimit))).toEqual(new Set([CONTEXT]));
    expect(Math.max(...server.worker.counted.map((prompt) => idsOf({ prompt }).length))).toBeLessThan(10_000);
  });
});

describe('a history', () => {
  it("may hold the calls of OpenAI's built-in tools", async () => {
    const call_id = 'c';
    const input = [
      user('Go'),
      { type: 'computer_call', call_id: 'a', action: { type: 'screenshot' }, pending_safety_checks: [] },
      {
        type: 'computer_call_output',
        call_id: 'a',
        output: { type: 'computer_screenshot', image_url: 'data:image/png;base64,AAAA' },
      },
      { type: 'local_shell_call', call_id: 'b', action: { command: ['ls'] } },
      { type: 'local_shell_call_output', id: 'b', output: 'a.txt' },
      { type: 'shell_call', call_id, action: { commands: ['pwd'] } },
      { type: 'shell_call_output', call_id, output: [{ stdout: '/', stderr: '' }] },
      { type: 'apply_patch_call', call_id: 'd', operation: { type: 'delete_file', path: 'a' } },
      { type: 'apply_patch_call_output', call_id: 'd', status: 'failed', output: 'No such file' },
      { type: 'program', call_id: 'e', code: '1+1', fingerprint: 'f' },
      { type: 'program_output', call_id: 'e', result: '2', status: 'completed' },
    ];
    const { id } = await api.whole({ input });
    expect(turnsOf()).toEqual([
      'user\nGo',
      callTo('computer', '{"type": "screenshot"}'),
      'tool computer\n[An image was left out here, because the model cannot see images.]',
      callTo('local_shell', '{"command": ["ls"]}'),
      'tool local_shell\na.txt',
      callTo('shell', '{"commands": ["pwd"]}'),
      'tool shell\n[{"stdout":"/","stderr":""}]',
      callTo('apply_patch', '{"type": "delete_file", "path": "a"}'),
      'tool apply_patch\n{"status":"failed","output":"No such file"}',
      callTo('program', '{"code": "1+1"}'),
      'tool program\n2',
    ]);
    const { data } = await api.client.responses.inputItems.list(id, { order: 'asc' });
    expect(data[5]).toMatchObject(input[5]);
  });

  it('makes the tools that its items bring callable', async () => {
    const group = { type: 'namespace', name: 'trip', tools: [{ type: 'function', name: 'fly' }] };
    const { id } = await api.whole({
      input: [
        { type: 'additional_tools', role: 'developer', tools: [book] },
        user('Go'),
        { type: 'tool_search_call', call_id: 's', arguments: { query: 'travel' } },
        { type: 'tool_search_output', call_id: 's', tools: [book, { type: 'function' }, group] },
      ],
    });
    expect(turnsOf().at(-1)).toBe('tool tool_search\n{"found":["book","function","trip"]}');
    server.worker.say(hermesCall('book') + hermesCall('trip__fly'));
    const { output } = await api.whole({ input: 'On', previous_response_id: id });
    expect(output).toMatchObject([{ name: 'book' }, { name: 'fly', namespace: 'trip' }]);
  });

  it.each([
    [{ type: 'smell' }, 'An item of the type "smell" was left out'],
    [{ type: 'item_reference', id: 'msg_gone' }, 'An earlier item was left out'],
    [{ type: 'function_call_output', call_id: 'trimmed', output: 'Orphan' }, 'Orphan'],
    [{ type: 'mcp_approval_response', approval_request_id: 'trimmed', approve: true }, 'two'],
  ])('is not blocked by %j, which is refused when it is new', async (item, shown) => {
    expect((await api.refusal({ input: [user('one'), item] })).param).toMatch(/^input\[1\]/);
    await api.whole({ input: [user('one'), item, user('two')] });
    expect(server.worker.prompt).toContain(shown);
  });

  it('loses the reasoning of past turns under reasoning.context: current_turn', async () => {
    server.worker.say('<think>Weighed.</think>A');
    const { id } = await api.whole({ input: 'one', session_id: 'thinker' });
    const shows = async (context: string) => {
      await api.whole({ input: 'two', previous_response_id: id, session_id: 'thinker', reasoning: { context } });
      return server.worker.prompt.includes('Weighed.');
    };
    expect([await shows('all_turns'), await shows('current_turn')]).toEqual([true, false]);
  });
});

it.each([
  [{ prompt: { id: 'pmpt_1' } }, 'prompt'],
  [{ moderation: { model: 'any' } }, 'moderation'],
  [{ personality: 'friendly' }, 'personality'],
  [{ context_management: [{ type: 'compaction' }] }, 'context_management'],
  [{ reasoning: { mode: 'pro' } }, 'reasoning.mode'],
  [{ tools: [{ type: 'mcp', server_label: 'a', connector_id: 'connector_gmail' }] }, 'tools[0].connector_id'],
  [{ tools: [{ ...book, allowed_callers: ['programmatic'] }] }, 'tools[0].allowed_callers'],
])('refuses %j by name', async (fields, param) => {
  expect(await api.refusal({ input: 'Hi', ...fields })).toMatchObject({ code: 'unsupported_parameter', param });
});

it('takes the values of those fields that ask for nothing', async () => {
  const tools = [{ ...book, allowed_callers: ['direct'] }];
  const fields = { prompt: null, context_management: [], reasoning: { mode: 'standard' }, tools };
  expect(await api.whole({ input: 'Hi', ...fields })).toMatchObject({ status: 'completed' });
});

it('counts the tokens that a response would get, and generates nothing', async () => {
  const { id } = await api.whole({ input: 'one' });
  const fields = { input: 'two', instructions: 'Rules', tools: [book], previous_response_id: id };
  const counted = await api.client.responses.inputTokens.count(fields);
  expect(server.worker.requests).toHaveLength(1);
  expect(counted).toEqual({
    object: 'response.input_tokens',
    input_tokens: (await api.whole(fields)).usage.input_tokens,
  });
  expect((await api.client.responses.inputTokens.count({ input: 'x'.repeat(9000) })).input_tokens).toBeGreaterThan(
    9000,
  );
});

describe('compaction', () => {
  const history = [
    { role: 'developer', content: 'Rules' },
    user('Launch?'),
    said('On Tuesday.'),
    user('x'.repeat(2500)),
    said('Noted.'),
  ];
  const afterSummary = [
    'system\nRules',
    'user\nLaunch?',
    expect.stringMatching(/summary:\n\nTuesday it is\.$/),
    'user\nWhen?',
  ];

  it("gives the user's messages and a summary, which take the history's place", async () => {
    const { id } = await api.whole({ input: history.slice(0, -1) });
    server.worker.say('<think>Hm.</think>Tuesday it is.');
    const compacted = await api.client.responses.compact({ model: 'org/model', previous_response_id: id });
    expect(server.worker.addedBy()).toContain('Write a summary');
    expect(compacted).toMatchObject({
      object: 'response.compaction',
      output: [{ role: 'developer' }, { role: 'user', content: [{ text: 'Launch?' }] }, { type: 'compaction' }],
      usage: { input_tokens: idsOf(server.worker.last).length },
    });
    await api.whole({ input: [...compacted.output, user('When?')] });
    expect(turnsOf()).toEqual(afterSummary);
  });

  it('is asked for by a trigger, and holds for the chain', async () => {
    const first = await api.both({ input: [...history, { type: 'compaction_trigger' }] }, 'Tuesday it is.');
    expect(first).toMatchObject({ status: 'completed', output: [{ type: 'compaction' }] });
    await api.whole({ input: 'When?', previous_response_id: first.id });
    expect(turnsOf()).toEqual(afterSummary);
  });

  it('takes a history that is over the context', async () => {
    const input = [user('y'.repeat(3000)), ...history];
    const { output } = await api.client.responses.compact({ model: 'org/model', input });
    expect(output.at(-1).type).toBe('compaction');
    expect(server.worker.prompt).toContain('Launch?');
  });

  it("needs a model and a summary, and makes a note of another server's", async () => {
    const refusal = (body: object) => server.refusal(body, {}, '/v1/responses/compact');
    expect(await refusal({ input: 'Hi' })).toMatchObject({ status: 400, param: 'model' });
    server.worker.say('');
    expect(await refusal({ model: null, input: 'Hi' })).toMatchObject({ status: 500, code: 'generation_failed' });
    await api.whole({
      input: [user('one'), said('Kept.'), { type: 'compaction', encrypted_content: 'gAAA' }, user('two')],
    });
    expect(server.worker.prompt).toMatch(/Kept\..*A summary of the earlier conversation was left out/s);
  });
});

describe('a summary', () => {
  const compact = async (input: object[], summary: string, more = {}) => {
    server.worker.say(summary);
    return (await (await server.post('/v1/responses/compact', { model: null, input, ...more })).json()).output;
  };

  it('outlasts newer messages, in truncation and in a second compaction', async () => {
    const later = Array.from({ length: 30 }, (_, at) => [user(`<${at}>`.repeat(50)), said('ok')]).flat();
    const input = [...(await compact([user('Start')], 'The gist.')), ...later, user('On')];
    for (const send of [() => api.whole({ input, truncation: 'auto' }), () => compact(input, 'More gist.')]) {
      await send();
      expect(server.worker.prompt).toContain('The gist.');
      expect(server.worker.prompt).not.toContain('<0>');
    }
  });

  it('goes where nothing else makes room', async () => {
    const summary = await compact([user('Start')], 'gist '.repeat(300), { max_output_tokens: 2000 });
    await api.whole({ input: [...summary, user('x'.repeat(2900))], truncation: 'auto' });
    expect(server.worker.prompt).not.toContain('gist');
  });
});

describe('what cannot be enforced', () => {
  it('is reported, and not refused, in a strict tool that an item brings', async () => {
    const parameters = { type: 'object', properties: { tags: { type: 'array', uniqueItems: true } } };
    const tools = [{ type: 'function', name: 'tag', strict: true, parameters }];
    expect(await api.refusal({ input: 'Go', tools })).toMatchObject({ status: 400, param: 'tools' });
    const reply = await api.whole({ input: [{ type: 'additional_tools', role: 'developer', tools }, user('Go')] });
    expect(reply.unenforced).toMatchObject([{ tool: 'tag', keyword: 'uniqueItems' }]);
  });

  it("is a custom tool's Lark grammar, but not its regular expression", async () => {
    const ask = (syntax: string, definition: string) =>
      api.whole({
        input: 'Go',
        tools: [{ type: 'custom', name: 'run', format: { type: 'grammar', syntax, definition } }],
      });
    expect((await ask('lark', 'start: "a"')).unenforced).toMatchObject([{ tool: 'run', keyword: 'format' }]);
    const grammars = [];
    for (const definition of ['[a-f]+', '[0-9]+']) {
      expect((await ask('regex', definition)).unenforced).toBeUndefined();
      grammars.push(server.worker.last.grammar);
    }
    expect(grammars[0]).not.toBe(grammars[1]);
  });
});
