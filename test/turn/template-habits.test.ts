/** Habits of the templates that popular files embed, each shown by a small template. */
import { describe, expect, it } from 'vitest';
import { pickDialect } from '../../src/dialects/index.js';
import { bookTool, user } from '../support/server/serve.js';
import * as templates from '../support/server/templates.js';
import { assistant, calling, promptsOf, result, system } from './prompts.js';

const { channelTemplate, plainTemplate, thinkTemplate } = templates;
const tools = [bookTool];

function changed(template: string, from: string, to: string): string {
  expect(template).toContain(from);
  return template.replace(from, () => to);
}

it('a template that lists its tools with `reject` keeps its own syntax', () => {
  const listing =
    "{% for tool in tools or [] %}{% for key in tool.function.keys() | reject('in', ['description']) %}" +
    '{{ tool.function[key] }}{% endfor %}<tool_call><function=f><parameter=p>{% endfor %}';
  const { dialectSource } = promptsOf(listing + plainTemplate).builder;
  expect(pickDialect(dialectSource).toolParser).toBe('qwen');
});

it('a template that throws without tools keeps the system turn', () => {
  const build = promptsOf(`{% for tool in tools %}{% endfor %}${thinkTemplate}`);
  expect(build({ messages: [system('S'), user('U')], tools }).text).toContain(
    'system\nS<|im_end|>\n<|im_start|>user\nU',
  );
  expect(build({ messages: [user('U')] }).text).toBe('<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\n');
});

it('a call is spliced where the template writes a string of arguments without quotes', () => {
  const build = promptsOf(changed(channelTemplate, 'arguments | tojson', 'arguments'));
  const messages = [user('U'), calling('book'), result('book', 'R'), calling('book'), result('book', 'S')];
  expect(build({ messages, tools }, { 0: '', 1: '' }).text).toMatch(/assistant⟦0⟧<\|call\|>.*assistant⟦1⟧<\|call\|>/);
});

it('a past answer stays on the final channel where its reasoning would move it', () => {
  const build = promptsOf(changed(channelTemplate, 'final', "{{ 'analysis' if 'thinking' in m else 'final' }}"));
  const messages = [user('U'), assistant('A', { reasoning_content: 'Hm.' }), user('V')];
  expect(build({ messages }).text).toContain('final<|message|>A');
});

it('a template that joins the arguments to text gets them as JSON', () => {
  const build = promptsOf(changed(thinkTemplate, 'call.function.arguments | tojson', "'' + call.function.arguments"));
  const tool_calls = [{ id: 'a', type: 'function', function: { name: 'book', arguments: '{"nights":2}' } }];
  expect(build({ messages: [user('U'), assistant('', { tool_calls })], tools }).text).toContain('{"nights": 2}}');
});

it("a template that shows only a message's first call gets a message for each", () => {
  const build = promptsOf(changed(thinkTemplate, 'in m.tool_calls', 'in (m.tool_calls or [])[:1]'));
  const { text } = build({ messages: [user('U'), calling('f', 'g'), result('f', 'F'), result('g', 'G')], tools });
  expect(text).toMatch(/"name": "f".*\nF<.*"name": "g".*\nG</s);
});

describe('a schema', () => {
  function listed(line: string, schema: object): string {
    const listing = `{% for t in tools or [] %}{{ t.function.name }}{% for p in t.function.parameters.properties.values() %}«${line}»{% endfor %}{% endfor %}`;
    const tool = { type: 'function', function: { name: 'f', parameters: { properties: { p: schema } } } };
    return promptsOf(listing + plainTemplate)({ messages: [user('U')], tools: [tool] }).text.match(/«(.*)»/)[1];
  }
  const joinsDefault = "{% if p.enum %}{{ '= ' + p.default }}{% endif %}";

  it.each([
    ["{{ '// ' + p.description }}", { type: 'string' }, '// '],
    [joinsDefault, { enum: ['a'], default: null }, '= null'],
    [`{{ '' + p.description }}${joinsDefault}`, { enum: [['a']], default: ['a'] }, '= ["a"]'],
    ["{{ '' + p.type }} {{ p.nullable }}", { type: ['string', 'null'] }, 'string True'],
    [
      "{{ '' + p.type }} {{ p.anyOf | tojson }}",
      { type: ['string', 'array'] },
      'any [{"type": "string"}, {"type": "array"}]',
    ],
    ["{% if p.type == 'array' %}{{ '// ' + p['items'].description }}{% endif %}", { type: 'array', items: {} }, '// '],
  ])('is mended for %s', (line, schema, expected) => {
    expect(listed(line, schema)).toBe(expected);
  });

  it('gets only the mend that its template needs', () => {
    const schema = { enum: ['a'], default: null };
    expect(listed('{{ p | tojson }}', schema)).toBe('{"enum": ["a"], "default": null}');
    expect(listed(`${joinsDefault}{{ p | tojson }}`, schema)).toBe('= null{"enum": ["a"], "default": "null"}');
  });
});

describe('the rehearsal at start-up', () => {
  it.each(Object.entries(templates).filter(([name]) => name.endsWith('Template')))(
    'has no note for %s',
    (_, template) => {
      expect(promptsOf(template).notes()).toEqual([]);
    },
  );

  it.each([
    ["{{ raise_exception('No.') }}", 'fails on a plain conversation: No.'],
    ["{% if tools %}{{ raise_exception('No.') }}{% endif %}", 'fails on a conversation with tools: No.'],
    ["{% if messages[-1].role == 'tool' %}{{ raise_exception('No.') }}{% endif %}", 'conversation with tools: No.'],
    [
      '{% if tools %}{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}{% endif %}',
      'finish',
    ],
    ['{{ messages | length }}', "behind a tool's result would not stay warm: the chat template changes earlier text"],
    ["{{ messages | selectattr('role', 'eq', 'user') | list | length }}", "behind a user's next message would not"],
  ])('reports %s', (start, note) => {
    expect(promptsOf(start + thinkTemplate).notes()).toEqual([expect.stringContaining(note)]);
  });

  it.each([
    ["'' + m.content", 'm.content[:20]', "does not let a reply's own tokens be spliced in"],
    ['<tool_call>{"name"', '<tool_call>{"tool"', 'The hermes parser does not read a call'],
  ])('reports a template that has, for %s, %s', (from, to, note) => {
    expect(promptsOf(changed(thinkTemplate, from, to)).notes()).toEqual([expect.stringContaining(note)]);
  });
});
