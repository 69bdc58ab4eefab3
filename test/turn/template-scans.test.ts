/** Loops that look through all messages for each message, whose idle passes the interpreter leaves out. */
import { Template } from '@huggingface/jinja';
import fc from 'fast-check';
import { expect, it } from 'vitest';
import { readValidJson } from '../../src/turn/json.js';
import { ChatTemplate } from '../../src/turn/template/chat-template.js';
import { splitAtMarks } from '../../src/turn/template/marks.js';

const open = (source: string) => new ChatTemplate(source, { bos: '', eos: '', control: [] });

function render(template: ChatTemplate, messages: object[]) {
  const indexed = messages.map((message, index) => ({ fields: readValidJson(JSON.stringify(message)), index }));
  const parts = splitAtMarks(template.render({ messages: indexed, generationPrompt: true }));
  return parts.map((part) => part.text).join('');
}

const test = fc.constantFrom(
  "m.role == 'tool'",
  "m['role'] != 'tool' and 'calls' not in m",
  "m.get('calls')",
  'm.calls is defined',
  'ns.found',
  'not ns.found',
  'ns.count < 2',
  'm.role == outer.role',
  'm.role in outer.role',
  'outer.calls',
  'loop.index0 > 1',
  "m.role == 'user' or ns.found",
  "counted() == '2'",
  'box.at > 1',
);
const action = fc.constantFrom(
  '',
  '{# nothing #}',
  '{% set ns.found = true %}',
  '{% set ns.found = not ns.found %}',
  '{% set ns.count = ns.count + 1 %}',
  '{{ m.role }}{{ loop.index }}',
  '{% set ns.found = true %}{% break %}',
);
const items = fc.constantFrom('messages', 'messages[loop.index:]', 'messages | reverse', 'messages if m.calls');
const message = fc.record(
  { role: fc.constantFrom('user', 'assistant', 'tool'), calls: fc.constantFrom([], [1]) },
  { requiredKeys: ['role'] },
);

it('gives the text of the library, which runs every pass', () => {
  const histories = fc.array(fc.array(message, { maxLength: 7 }), { minLength: 2, maxLength: 2 });
  const property = fc.property(items, test, action, action, histories, (items, test, then, otherwise, histories) => {
    const source =
      '{% set box = namespace(at=0) %}{% for outer in messages %}{% set box.at = loop.index0 %}' +
      '{% set ns = namespace(found=false, count=0) %}' +
      '{% macro counted() %}{% set ns.count = ns.count + 1 %}{{ ns.count }}{% endmacro %}' +
      `{% for m in ${items} %}{% if ${test} %}${then}{% else %}${otherwise}{% endif %}{% endfor %}` +
      "[{{ 'y' if ns.found else 'n' }}{{ ns.count }}]{% endfor %}";
    const template = open(source);
    for (const messages of histories)
      expect(render(template, messages)).toBe(new Template(source).render({ messages }));
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});

it.each([
  [
    'a message whose list has changed',
    '{% for _ in range(2) %}{% for m in messages %}{% if m.calls %}x{% endif %}{% endfor %}' +
      "{% set _ = messages[0]['calls'].append(1) %}{% endfor %}",
  ],
  [
    'a namespace that has changed',
    '{% set ns = namespace(on=false) %}{% for _ in range(2) %}{% for n in [ns] %}{% if n.on %}x{% endif %}{% endfor %}' +
      '{% set ns.on = true %}{% endfor %}',
  ],
])('looks again at %s', (_, source) => {
  expect(render(open(source), [{ role: 'user', calls: [] }])).toBe('x');
});

it.each([
  ['3', '[0, 1, 2]'],
  ['2, -1, -1', '[2, 1, 0]'],
  ['1, -3, -1', '[1, 0, -1, -2]'],
  ['5, 3', '[]'],
  ['-1, -1, -1', '[]'],
  ['1, 6, 2', '[1, 3, 5]'],
])('gives range(%s) as %s, each time', (args, text) => {
  expect(render(open(`{{ range(${args}) }}{{ range(${args}) }}`), [])).toBe(text + text);
});
