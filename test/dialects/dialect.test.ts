import { expect, test } from 'vitest';
import type { DialectSource } from '../../src/dialects/contract.js';
import { pickDialect } from '../../src/dialects/index.js';
import { book, families, parse } from './support.js';

const pick = (source: Partial<DialectSource>) =>
  pickDialect({ template: '', addedTokens: [], ignoresTools: false, ...source });

test('--tool-parser changes the calls and leaves the reasoning', () => {
  const template = '<think></think> <tool_call> "arguments"';
  expect(pick({ template }).description).toBe('think tags, hermes calls');
  expect(pick({ template, toolParser: 'qwen' }).description).toBe('think tags, qwen calls');
  const dialect = pick({ template, toolParser: 'none' });
  const call = '<tool_call>{"name":"book"}</tool_call>';
  expect(parse({ dialect, controls: [] }, [`<think>A</think>${call}`])).toEqual({ reasoning: 'A', content: call });
});

test('--tool-parser none leaves a Harmony call as text', () => {
  const dialect = pick({ template: '<|channel|> <|message|>', toolParser: 'none' });
  const call = '<|channel|>commentary to=functions.book<|message|>{}';
  expect(parse({ dialect, controls: [] }, [call])).toEqual({ content: '{}' });
});

test('--tool-parser mistral reads calls whatever the template writes', () => {
  const dialect = pick({ template: '<tool_call> "arguments"', toolParser: 'mistral' });
  expect(parse({ dialect, controls: [] }, ['[TOOL_CALLS]book[ARGS]{}'])).toEqual({ calls: [['book', '{}']] });
});

test("the template's tags for reasoning win over those of the vocabulary", () => {
  const only = (text: string) => [{ text, control: true }];
  expect(pick({ template: '[THINK]', addedTokens: only('<think>') }).description).toMatch(/^\[THINK] tags/);
  expect(pick({ template: '<think>', addedTokens: only('[THINK]') }).description).toMatch(/^think tags/);
  expect(pick({ addedTokens: only('[THINK]') }).description).toMatch(/^\[THINK] tags/);
});

test('a format offers no reasoning to a model whose template knows nothing of it', () => {
  const addedTokens = ['<think>', '</think>'].map((text) => ({ text, control: false }));
  const request = { tools: [], toolChoice: 'auto', responseFormat: { type: 'json_object' }, preamble: '' };
  const offers = (template: string) => pick({ template, addedTokens }).grammar(request).includes('think');
  expect([offers('{{ messages }}'), offers('{{ enable_thinking }}')]).toEqual([false, true]);
  const dialect = pick({ addedTokens });
  expect(parse({ dialect, controls: [] }, ['<think>A</think>B'])).toEqual({ reasoning: 'A', content: 'B' });
});

test('a template that ignores tools gets the tool prompt, unless the parser is none', () => {
  expect(pick({ ignoresTools: true })).toMatchObject({ toolParser: 'hermes', notes: [] });
  expect(pick({ ignoresTools: true, toolParser: 'qwen' }).notes[0]).toContain('--tool-parser qwen is not used');
  expect(pick({ ignoresTools: true, toolParser: 'none' })).toMatchObject({ toolParser: 'none', toolPrompt: undefined });
  expect(pick({ template: '<|tool_calls_begin|>' }).notes[0]).toContain('unknown syntax');
});

test('the tool prompt, past calls and results', () => {
  const prompt = families.prompted.dialect.toolPrompt;
  const json = '{"type":"function","function":{"name":"b","description":"x,y: \\"z\\"","minimum":1.0}}';
  expect(prompt?.instructions([{ name: 'a' }, { name: 'b', json }])).toBe(`You can call these functions:
<tools>[{"type": "function", "function": {"name": "a"}}, {"type": "function", "function": {"name": "b", "description": "x,y: \\"z\\"", "minimum": 1.0}}]</tools>

If you need no function, answer in plain text. To call functions, reply in exactly this form:
<tool_call>[
{"name": "function_name", "arguments": {"parameter": "value"}}
]</tool_call>`);
  const call = (args: string) => ({ id: 'call_1', name: book.name, arguments: args });
  expect(prompt?.calls('', [call('{"nights":2}')])).toBe(
    '<tool_call>[{"name": "book", "arguments": {"nights": 2}}]</tool_call>',
  );
  expect(prompt?.calls('So.', [call('{"a":'), call('')])).toBe(
    'So.\n<tool_call>[{"name": "book", "arguments": {"a":}, {"name": "book", "arguments": {}}]</tool_call>',
  );
  expect(
    prompt?.results([
      { name: 'a', text: '1' },
      { name: 'b', text: '2' },
    ]),
  ).toBe('a returned:\n1\n\nb returned:\n2');
});

test.each([
  ['muse', 'none', { reasoning_strength: 'low' }],
  ['muse', 'xhigh', { reasoning_strength: 'xhigh' }],
  ['harmony', 'minimal', { reasoning_effort: 'low' }],
  ['harmony', 'xhigh', { reasoning_effort: 'high' }],
  ['think', 'none', { enable_thinking: false }],
  ['gemma', 'low', { enable_thinking: true }],
  ['mistral', 'none', { reasoning_effort: 'none' }],
  ['mistral', 'medium', { reasoning_effort: 'high' }],
  ['hermes', 'high', {}],
] as const)('%s takes the effort %s as %j', (name, effort, variables) => {
  expect(families[name].dialect.effortVariables(effort)).toEqual(variables);
});
