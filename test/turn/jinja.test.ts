import { expect, it } from 'vitest';
import { ChatTemplate } from '../../src/turn/template/chat-template.js';
import { jinjaCases } from './jinja-cases.js';

const render = (source: string) =>
  new ChatTemplate(source, { bos: '', eos: '', control: [] }).render({ messages: [], generationPrompt: true });

it.each(jinjaCases)('%s', (source, expected) => {
  if (expected === null) expect(() => render(source)).toThrow();
  else expect(render(source)).toBe(expected);
});

it.each(["{{ 'ab' * 999999999 }}", '{{ [1] * 999999999 }}'])('%s is refused before it is built', (source) => {
  expect(() => render(source)).toThrow('longer than');
});

it.each(["{{ {'items': 1}.items }}", "{{ '%5s' % 'a' }}", "{{ '{:>5}'.format('a') }}"])(
  '%s throws, since it would print something else than Jinja2',
  (source) => expect(() => render(source)).toThrow(),
);
