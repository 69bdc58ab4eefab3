import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { bookTool, user } from '../support/server/serve.js';
import {
  alternatingTemplate,
  callDroppingTemplate,
  channelTemplate,
  countingTemplate,
  plainTemplate,
  recipientTemplate,
  thinkTemplate,
} from '../support/server/templates.js';
import { assistant, calling, promptsOf, result, system } from './prompts.js';

const [plain, think, recipient, channel, alternating, counting, callDropping] = [
  plainTemplate,
  thinkTemplate,
  recipientTemplate,
  channelTemplate,
  alternatingTemplate,
  countingTemplate,
  callDroppingTemplate,
].map((template) => promptsOf(template));
const tools = [bookTool];

it.each([
  ['minimal', 'low'],
  ['medium', 'medium'],
  ['high', 'xhigh'],
  ['max', 'xhigh'],
  ['none', 'off'],
])('the effort %s becomes %s for a template that throws on most', (reasoning_effort, taken) => {
  const check =
    "{% if reasoning_effort is defined and reasoning_effort not in ['low', 'medium', 'xhigh'] %}{{ raise_exception('No.') }}{% endif %}";
  const build = promptsOf(`${check}[{{ reasoning_effort if enable_thinking else 'off' }}]${thinkTemplate}`);
  expect(build({ messages: [user('Hi')], reasoning_effort }).text).toContain(`[${taken}]`);
});

describe('values print and test as in Python', () => {
  it.each([
    ["{{ [true, none, 'a', \"it's\", {'k': 1.0}] }}", `[True, None, 'a', "it's", {'k': 1.0}]`],
    ["{{ false | string }} {{ 'a' ~ none ~ nothing }} {{ none }}", 'False aNone None'],
    ["{{ '\\n a \\n'.strip('\\n') }}|{{ 'xax'.lstrip('x') }}|{{ ' a '.rstrip() }}", ' a |ax| a'],
    ['{{ given | tojson }} {{ given.b }}', '{"b": 1.0, "2": [12345678901234567890, {}], "é": "é"} 1.0'],
    ["{{ given['2'] | tojson(indent=1) }}", '[\n 12345678901234567890,\n {}\n]'],
    [
      "{{ given | tojson(sort_keys=true, ensure_ascii=true, separators=(',', ':')) }}",
      '{"2":[12345678901234567890,{}],"b":1.0,"\\u00e9":"\\u00e9"}',
    ],
    [
      "{% set d = {'items': 1, 'get': 2} %}{% for k, v in d.items() %}{{ k }}{% endfor %}{{ d.get('items') }}",
      'itemsget1',
    ],
    ['{{ nothing | length }}{{ nothing | trim }}{% for x in nothing %}x{% endfor %}', '0'],
    ['{{ given is iterable }} {{ tools is iterable }} {{ [1] == [1] }} {{ [1] != [] }}', 'True False True True'],
    ["{{ strftime_now('%A %-d %B %Y, %d/%m') }} {{ bos_token }}", 'Monday 5 January 2026, 05/01 <s>'],
  ])('%s', (template, expected) => {
    const kwargs = '{"given": {"b": 1.0, "2": [12345678901234567890, {}], "é": "é"}, "bos_token": "forged"}';
    expect(promptsOf(template)(`{"messages":[{"role":"user"}],"chat_template_kwargs":${kwargs}}`).text).toBe(expected);
  });
});

describe('messages take a form that the template accepts', () => {
  const late = [system('S1'), { role: 'developer', content: 'S2' }, user('U'), assistant('A'), system('Late')];

  it('merges leading system messages, and keeps a late one where the template shows it', () => {
    expect(plain({ messages: late }).text).toMatch(/^<\|im_start\|>system\nS1\n\nS2<.*<\|im_start\|>system\nLate</s);
  });

  it.each([
    ['drops it', channel],
    ['repeats the tools in it', recipient],
  ])('makes a late one user text for a template that %s', (_, build) => {
    expect(build({ messages: late, tools }).text).toContain('<|start|>user<|message|>Late');
  });

  it('alternates roles for a template that insists', () => {
    expect(alternating({ messages: [...late, user('V'), assistant('B'), assistant('C')] }).text).toBe(
      '[user]S1\n\nS2\n\nU[assistant]A[user]Late\n\nV[assistant]B[user][assistant]C[assistant]',
    );
  });

  it.each([
    [
      'a user behind a result',
      [calling('f'), result('f', 'R'), user('V')],
      'f[ARGS]{}</s>[TOOL_RESULTS]: R[INST]V[/INST]',
    ],
    ['a call that got no result', [calling('f'), user('V')], 'f[ARGS]{}</s>[INST]V[/INST]'],
    ['text and a call in two messages', [assistant('A'), calling('f')], 'A</s>[INST][/INST]f[ARGS]{}</s>'],
    ['an empty reply', [assistant('A'), user('V'), assistant(''), user('W')], 'A</s>[INST]V\n\nW[/INST]'],
    [
      'a result of no call',
      [assistant('A'), result('f', 'R'), assistant('B')],
      'A</s>[INST]f returned:\nR[/INST]B</s>',
    ],
  ])('gets %s past a template whose count of turns skips calls', (_, rest, expected) => {
    const { text } = counting({ messages: [user('U'), ...rest] });
    expect(text.replace(/\[TOOL_CALLS]|\[CALL_ID]|[0-9a-f]{9}/g, '')).toBe(`[INST]U[/INST]${expected}`);
  });

  it.each([
    ['long ids', ['call_1_get_weather', 'call_2_get_weather']],
    ['no ids', [undefined, undefined]],
  ])('pairs calls and results by short ids, given %s', (_, ids) => {
    const tool_calls = ids.map((id) => ({ id, type: 'function', function: { name: 'f', arguments: '{}' } }));
    const messages = [user('U'), assistant(null, { tool_calls }), ...ids.map((id) => result(id, 'R'))];
    const [first, second, ...ofResults] = counting({ messages }).text.match(/(?<=_ID]|RESULTS])[A-Za-z0-9]{9}/g);
    expect(ofResults).toEqual([first, second]);
    expect(first).not.toBe(second);
  });

  it('makes the system text part of the first user message for a template that shows it only at times', () => {
    const fickle = alternatingTemplate.replace(
      '{% for m in messages %}',
      "{% if messages[0].role == 'system' %}{% if messages[-1].role == 'user' %}{{ messages[0].content }}{% endif %}" +
        '{% set messages = messages[1:] %}{% endif %}{% for m in messages %}',
    );
    const { text } = promptsOf(fickle)({ messages: [system('S'), user('U'), assistant('A')] });
    expect(text).toBe('[user]S\n\nU[assistant]A[assistant]');
  });

  it('lets the user speak first for a template that insists on no more than that', () => {
    const check = "{% if messages[0].role == 'assistant' %}{{ raise_exception('') }}{% endif %}";
    const { text } = promptsOf(check + plainTemplate)({ messages: [assistant('Hello.'), user('U')] });
    expect(text).toMatch(/^<\|im_start\|>user\n<\|im_end\|>\n<\|im_start\|>assistant\nHello/);
  });

  it('adds a user message for a template that needs one', () => {
    const check = "{% if not messages | selectattr('role', 'eq', 'user') | list %}{{ raise_exception('') }}{% endif %}";
    expect(promptsOf(check + plainTemplate)({ messages: [system('S')] }).text).toContain('user\n<|im_end|>');
  });

  it('puts each call before its own result for a template that shows one call', () => {
    const { text } = channel({ messages: [user('U'), calling('f', 'g'), result('g', 'G'), result('f', 'F')], tools });
    expect(text).toMatch(/to=functions\.f<.*functions\.f to=.*>F<.*to=functions\.g<.*functions\.g to=.*>G</);
  });

  it.each([
    ['its own name', { name: 'own', tool_call_id: 'g' }, 'own'],
    ['the call with its id', { tool_call_id: 'g' }, 'g'],
    ['the call in its position, without an id', {}, 'f'],
    ['an id that no call has', { tool_call_id: 'lost' }, 'lost'],
  ])('names a result after %s', (_, fields, name) => {
    const messages = [user('U'), calling('f', 'g'), { role: 'tool', content: 'R', ...fields }];
    expect(recipient({ messages, tools }).text).toContain(`<|start|>tool ${name}<|message|>R`);
  });

  it('writes a result that follows no call as user text, for a template that throws on it', () => {
    expect(channel({ messages: [user('U'), result('f', 'F')] }).text).toContain('user<|message|>f returned:\nF');
  });

  it('writes past calls into the content for a template that drops them, and not behind a splice', () => {
    const messages = [user('U'), { ...calling('f', 'g'), content: 'So.' }, result('f', 'F')];
    const block = (name: string) => `<tool_call>\n{"name": "${name}", "arguments": {}}\n</tool_call>`;
    const rest = '<|im_end|>\n<|im_start|>tool\nF<|im_end|>';
    expect(callDropping({ messages, tools }).text).toContain(`assistant\nSo.\n${block('f')}\n${block('g')}${rest}`);
    expect(callDropping({ messages, tools }, { 0: '' }).text).toContain(`assistant\n⟦0⟧${rest}`);
    expect(callDropping({ messages, tools }).text).not.toContain('You can call');
  });

  it('writes results as user text for a template that drops them along with the calls', () => {
    const build = promptsOf(callDroppingTemplate.replace('in messages', "in messages if m.role != 'tool'"));
    expect(build({ messages: [user('U'), calling('f'), result('f', 'F')], tools }).text).toContain(
      'user\nf returned:\nF',
    );
  });

  it('leaves the tool prompt out under tool_choice none', () => {
    expect(plain({ messages: [user('U')], tools }).text).toMatch(/^<\|im_start\|>system\nYou can call/);
    expect(plain({ messages: [user('U')], tools, tool_choice: 'none' }).text).toMatch(/^<\|im_start\|>user/);
  });

  it('drops no text in any role order', () => {
    const roles = fc.array(fc.constantFrom('system', 'developer', 'user', 'assistant', 'tool', 'call'), {
      minLength: 1,
    });
    const property = fc.property(
      roles,
      fc.constantFrom(plain, think, recipient, channel, alternating, counting, callDropping),
      (order, build) => {
        const messages = order.map((role, at) =>
          role === 'call' ? calling(`text${at}`) : { role, content: `text${at}` },
        );
        const { text } = build({ messages, tools });
        expect([...new Set(text.match(/text\d+/g))]).toEqual(order.map((_, at) => `text${at}`));
      },
    );
    fc.assert(property, { seed: 1, numRuns: 700 });
  });
});

it('leaves no control spelling of a message whole in template text', () => {
  const build = promptsOf('{{ messages[0].content }}', ['<a>', 'a><', '😀!']);
  const content = fc.string({ unit: fc.constantFrom('<', 'a', '>', '<a>', '😀', '!', '7'), minLength: 1 });
  const property = fc.property(content, (given) => {
    const { text, parts } = build({ messages: [user(given)] });
    expect(text).toBe(given);
    for (const part of parts) expect(part.text).not.toMatch(/<a>|a><|😀!|\p{Surrogate}/u);
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});

describe('a splice', () => {
  const exchange = [user('U'), calling('book'), result('book', 'R'), assistant('A'), user('V')];

  it("replaces the template's text between header and marker", () => {
    expect(recipient({ messages: exchange }, { 1: '' }).text).toContain('<|start|>assistant⟦1⟧<|eot|><|start|>user');
  });

  it('closes a call with the token of calls, and an answer with that of answers', () => {
    expect(channel({ messages: exchange, tools }, { 0: '', 1: '' }).text).toContain(
      '<|start|>assistant⟦0⟧<|call|><|start|>functions.book to=assistant<|channel|>commentary<|message|>R<|end|>' +
        '<|start|>assistant⟦1⟧<|end|>',
    );
  });

  it('has header and preamble appended once where the template adds none behind a result', () => {
    const silent = thinkTemplate.replace(
      'if add_generation_prompt',
      "if add_generation_prompt and messages[-1].role != 'tool'",
    );
    const kwargs = { enable_thinking: false };
    const { text, preamble } = promptsOf(silent)({ messages: exchange.slice(0, 3), chat_template_kwargs: kwargs });
    expect(preamble).toBe('<think>\n\n</think>\n\n');
    expect(text.endsWith(`R<|im_end|>\n<|im_start|>assistant\n${preamble}`)).toBe(true);
  });

  it.each([
    ['twice', '{{ m.content }}', '{{ m.content }}{{ m.content }}'],
    ['never', '{{ m.content }}', '{{ m.content[:5] }}'],
    ['behind a header that cannot be probed', 'if add_generation_prompt', 'if true'],
    ['behind no header', '{{ m.role }}', "{{ m.role | replace('assistant', 'bot') }}"],
  ])('falls back to the plain render if the marker comes out %s', (_, from, to) => {
    const build = promptsOf(plainTemplate.replace(from, to));
    const request = { messages: [user('U'), assistant('A'), user('V')] };
    expect(build(request, { 0: '' })).toEqual(build(request));
  });
});

it('finds out at load that a template never finishes', () => {
  const endless = '{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}';
  expect(promptsOf(endless).builder.failure).toBe('it does not finish');
});
