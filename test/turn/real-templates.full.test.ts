import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { peerFolder, peerTemplate, runOracle } from '../support/peer.js';
import { realModel } from '../support/real-model.js';
import { serve, user } from '../support/server/serve.js';
import { assistant, calling, promptsOf, result, system } from './prompts.js';

const peer = peerFolder('the tests of real templates');
const model = peer ? await realModel() : undefined;

async function transformers(cases: object[]) {
  return JSON.parse(await runOracle(peer, 'render_templates.py', [], JSON.stringify(cases)));
}

const files = {
  'Muse Glimmer': 'muse-glimmer',
  'gpt-oss': 'openai-gpt-oss-120b',
  Qwen3: 'Qwen-Qwen3-0.6B',
  'Qwen3-Coder': 'Qwen3-Coder',
  'Llama 3.1': 'meta-llama-Llama-3.1-8B-Instruct',
  'Qwen2.5': 'Qwen-Qwen2.5-7B-Instruct',
  'Qwen3.5': 'Qwen3.5-4B',
  'Gemma 4': 'google-gemma-4-31B-it',
  SmolLM3: 'SmolLM3-3B-Q4_K_M.gguf',
  'Granite 4': 'granite-4.0-350m-Q8_0.gguf',
  Devstral: 'unsloth-mistral-Devstral-Small-2507',
  'Ministral 3': 'mistralai-Ministral-3-14B-Reasoning-2512',
  'Mistral Small 3.2': 'Mistral-Small-3.2-24B-Instruct-2506',
  'Mistral Nemo': 'mistralai-Mistral-Nemo-Instruct-2407',
};
const names = [...Object.keys(files), 'SmolLM2'];

function templateOf(name: string): string {
  if (name === 'SmolLM2') return JSON.parse(readFileSync(join(model, 'tokenizer_config.json'), 'utf8')).chat_template;
  return peerTemplate(peer, files[name]);
}

function builderOf(name: string) {
  const template = templateOf(name);
  return promptsOf(template, [...new Set(template.match(/<\|[\w"]+\|?>|<\w+\|>|\[\/?[A-Z_]+]/g))]);
}

// JSON text, because objects would lose the key order and number spelling that are under test.
const tools = `[{"type": "function", "function": {"name": "book", "description": "Books a \\"room\\" <é>.",
  "parameters": {"type": "object", "required": ["room"], "additionalProperties": false, "properties": {
    "room": {"type": "string", "description": "Which.", "enum": ["Attic", "Garden"], "default": "Attic"},
    "2": {"type": "number", "description": "Rate.", "minimum": 0.0, "default": 1.0},
    "note": {"type": ["string", "null"], "description": "Free text."},
    "guests": {"type": "array", "description": "Who.", "items": {"type": "object", "properties": {
      "name": {"type": "string"}, "adult": {"type": "boolean", "default": true}}}}}}}},
  {"type": "function", "function": {"name": "hotel.list", "description": "",
    "parameters": {"type": "object", "properties": {}}}}]`;
const callArguments =
  '{"room":"Attic\\n\\"é\\"","2":1.0,"id":12345678901234567890,"late":true,"note":null,"guests":[{"name":"Ö","age":2.5}]}';
const exchange = [
  system('Be brief.'),
  user('A room, please.'),
  assistant('', {
    reasoning_content: '\n Use the tool. \n',
    thinking: '\n Use the tool. \n',
    tool_calls: [{ id: 'callid001', type: 'function', function: { name: 'book', arguments: callArguments } }],
  }),
  { ...result('callid001', '{"ok": true}\nRoom 7'), name: 'book' },
];
const dialogue = [user('  x =   1 é😀\n'), assistant('\n  Indented.\n', { reasoning_content: 'Hm.' }), user('More')];
const body = (messages: object[], more = '') => `{"messages": ${JSON.stringify(messages)}${more}}`;
const withTools = (messages: object[]) => body(messages, `, "tools": ${tools}`);
const requests = {
  'one message': body([user('Hi')]),
  'a dialogue': body(dialogue),
  'a system message': body([system(' Reasoning effort: low. '), ...dialogue]),
  variables: body(
    dialogue,
    ', "chat_template_kwargs": {"enable_thinking": false, "reasoning_effort": "low", "reasoning_strength": "low"}',
  ),
  tools: withTools([user('A room, please.')]),
  'an open call': withTools(exchange),
  'a closed call': withTools([...exchange, assistant('Booked.'), user('Thanks')]),
};
// The server writes SmolLM2's tool text itself.
const cases = names
  .flatMap((name) => Object.keys(requests).map((kind) => [name, kind]))
  .filter(([name, kind]) => !(name === 'SmolLM2' && requests[kind].includes('"tools"')));

/** The messages that transformers needs for the same prompt, where the server changes them on purpose. */
const rewrites: Record<string, (messages: object[]) => object[]> = {
  SmolLM3: (messages) =>
    messages.map((message) => {
      const spacedArguments =
        '{"room": "Attic\\n\\"é\\"", "2": 1.0, "id": 12345678901234567890, "late": true, "note": null, "guests": [{"name": "Ö", "age": 2.5}]}';
      const content = `<tool_call>\n{"name": "book", "arguments": ${spacedArguments}}\n</tool_call>`;
      return message.tool_calls ? assistant(content) : message;
    }),
  'Ministral 3': (messages) =>
    messages.map((message) => {
      const { reasoning_content: thinking, content: text } = message;
      return thinking
        ? {
            ...message,
            content: [
              { type: 'thinking', thinking },
              { type: 'text', text },
            ],
          }
        : message;
    }),
  'Mistral Nemo': ([first, ...rest]) =>
    first.role === 'system' ? [user(`${first.content}\n\n${rest[0].content}`), ...rest.slice(1)] : [first, ...rest],
};

function forTransformers(name: string, request: string): string {
  const { messages } = JSON.parse(request);
  return request.replace(JSON.stringify(messages), () => JSON.stringify(rewrites[name]?.(messages) ?? messages));
}

describe.skipIf(!model)('real templates', () => {
  let expected: string[];
  beforeAll(async () => {
    expected = await transformers(
      cases.map(([name, kind]) => ({ template: templateOf(name), request: forTransformers(name, requests[kind]) })),
    );
  });

  it.each(cases.map((each, at) => [...each, at]))('%s renders %s as transformers does', (name, kind, at) => {
    expect(builderOf(name)(requests[kind]).text).toBe(expected[at]);
  });

  it.each(names)('%s loses no text of a disorderly conversation', (name) => {
    const messages = [
      { role: 'developer', content: [{ type: 'text', text: 'text0' }] },
      system('text1'),
      user([{ type: 'text', text: 'text2' }]),
      calling('f', 'g'),
      result('f', 'text3'),
      result('g', 'text4'),
      assistant('text5'),
      result('lost', 'text6'),
      { role: 'developer', content: 'text7' },
      user(null),
      system('text8'),
    ];
    const { text } = builderOf(name)({ messages, tools: [{ type: 'function', function: { name: 'bare_tool' } }] });
    expect(text.match(/text\d/g).join('')).toBe('text0text1text2text3text4text5text6text7text8');
    expect(text.split('"bare_tool"').length).toBeLessThanOrEqual(3);
  });

  it.each(names.slice(names.indexOf('SmolLM3'), -1))('%s takes any order of roles, spliced or not', (name) => {
    const build = builderOf(name);
    const roles = fc.constantFrom('system', 'user', 'assistant', 'empty', 'tool', 'call', 'spliced', 'spliced call');
    const property = fc.property(fc.array(roles, { minLength: 1 }), (order) => {
      const splices: Record<number, string> = {};
      const expected: string[] = [];
      let turns = 0;
      const messages = order.map((role, at) => {
        const text = `text${at}`;
        if (role.startsWith('spliced')) splices[turns] = '';
        if (role !== 'empty') expected.push(role.startsWith('spliced') ? `⟦${turns}⟧` : text);
        if (role === 'system' || role === 'user') return { role, content: text };
        if (role === 'tool') return { role, name: 'book', content: text };
        turns++;
        return role.endsWith('call') ? calling(text) : assistant(role === 'empty' ? '' : text);
      });
      const { text } = build(withTools(messages), splices);
      expect(text.match(/text\d+|⟦\d+⟧/g) ?? []).toEqual(expected);
    });
    fc.assert(property, { seed: 2, numRuns: 300 });
  });

  it.each([
    [{}, '/think', ''],
    [{ reasoning_effort: 'none' }, '/no_think', '<think>\n\n</think>\n'],
    [{ messages: [system('/no_think'), user('U')] }, '/no_think', '<think>\n\n</think>\n'],
  ])('SmolLM3 takes %j for the mode %s', (request, mode, expectedPreamble) => {
    const { text, preamble } = builderOf('SmolLM3')({ messages: [user('U')], ...request });
    expect(text).toContain(`Reasoning Mode: ${mode}\n`);
    expect(preamble).toBe(expectedPreamble);
  });

  it.each(names)('%s: each spliced prompt extends the one before and its reply', (name) => {
    const build = builderOf(name);
    // These templates put the tools before the last user message, so only its own tool loop can extend a prompt.
    const movesTools = name === 'Mistral Small 3.2' || name === 'Mistral Nemo';
    const messages: object[] = [system('S'), user('U')];
    const splices: Record<number, string> = {};
    const turns = [
      [calling('book'), result('book', 'R')],
      [calling('book'), result('book', 'R')],
      [assistant('A'), user('V')],
      [assistant('B'), user('W')],
    ];
    for (const [turn, added] of turns.entries()) {
      const before = build(withTools(messages), splices);
      splices[turn] = before.preamble;
      messages.push(...added);
      const after = build(withTools(messages), splices).text;
      const comparable = (text: string) =>
        movesTools && added[1].role === 'user' ? text.replace(/\[AVAILABLE_TOOLS].*\[\/AVAILABLE_TOOLS]/s, '') : text;
      const start = `${comparable(before.text)}⟦${turn}⟧`;
      expect(comparable(after).slice(0, start.length)).toBe(start);
      expect(comparable(after).slice(start.length)).toMatch(/^<[|/\w]+>/);
    }
  });

  it("Gemma 4 goes on behind a result with no header, unless the template has closed the model's turn", () => {
    const build = builderOf('Gemma 4');
    const open = build(withTools([user('U'), calling('book'), result('book', 'R')]));
    expect([open.text.endsWith('<tool_response|>'), open.preamble]).toEqual([true, '']);
    const closed = build(withTools([user('U'), { ...calling('book'), content: 'Wait.' }, result('book', 'R')]));
    expect(closed.text).toMatch(/Wait\.<turn\|>\n<\|turn>model\n<\|channel>thought\n<channel\|>$/);
  });

  const block = (name: string) =>
    `<atem:function_calls>\n<atem:invoke name="${name}">\n</atem:invoke>\n</atem:function_calls>`;
  const output = (name: string) =>
    `<|start|>tool ${name}<|message|><tool_output name="${name}">\nR\n</tool_output><|eot|>`;
  it.each([
    [
      [system('S')],
      '<s><|start|>system<|message|>S\n\nReasoning strength: high.\n\n# Valid recipients: "self", "user".<|eot|>',
    ],
    [[{ role: 'developer', content: 'D' }, system('S')], '<s><|start|>system<|message|>D\n\nS\n\nReasoning strength'],
    [[user('U')], '\nKnowledge cutoff: 2026-01-04.\nCurrent date: 2026-01-05.\n'],
    [[user('U')], '<|eot|><|start|>user<|message|>U<|eot|><|start|>assistant'],
    [
      [user('U'), assistant('A', { reasoning: 'Hm.' })],
      '<|start|>assistant to=self<|message|>Hm.<|eom|><|start|>assistant to=user<|message|>A<|eot|>',
    ],
    [
      [user('U'), calling('f', 'g'), result('g', 'R'), result('lost', 'R')],
      `assistant to=f<|message|>${block('f')}<|eom|><|start|>assistant to=g<|message|>${block('g')}<|eot|>` +
        `${output('g')}${output('lost')}`,
    ],
    [[user('U'), calling('f'), assistant('A')], `${block('f')}<|eom|><|start|>assistant to=user`],
  ])('Muse Glimmer writes %j', (messages, text) => {
    expect(builderOf('Muse Glimmer')({ messages }).text).toContain(text);
  });

  it.each([
    ['Muse Glimmer', 'low', 'Reasoning strength: low.'],
    ['Muse Glimmer', 'max', 'Reasoning strength: xhigh.'],
    ['gpt-oss', 'high', 'Reasoning: high'],
    ['Qwen3', 'none', 'assistant\n<think>\n\n</think>\n\n'],
  ])('%s gets the effort %s', (name, reasoning_effort, text) => {
    expect(builderOf(name)({ messages: [user('U')], reasoning_effort }).text).toContain(text);
  });

  it("the server's ids are those of apply_chat_template", async () => {
    const [ids] = await transformers([{ tokenizer: model, request: requests['a dialogue'] }]);
    const server = await serve([model]);
    onTestFinished(() => server.stop());
    await server.chat({ messages: dialogue, max_tokens: 1 });
    const { timings } = await server.client.completions.create({ prompt: ids, max_tokens: 1 });
    expect(timings).toMatchObject({ reuse_reason: 'equal', cached_tokens: ids.length - 1 });
  });
});
