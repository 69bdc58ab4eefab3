/** The orders in which the masks let an object's members come. */
import { afterAll, describe, expect, test } from 'vitest';
import { createGrammars } from '../../src/worker/grammar/index.js';
import { families, piecesOf } from '../dialects/support.js';
import { admits, grammarOf, vocabulary } from './support.js';

const grammars = createGrammars(() => vocabulary, { compileMs: 100_000 });
afterAll(() => grammars.close());

const object = (keys: string[], required: string[] = []) => ({
  type: 'object',
  properties: Object.fromEntries(keys.map((key) => [key, { type: 'integer' }])),
  required,
});
const each = (keys: string[], write: (key: string) => string, separator = '') => keys.map(write).join(separator);
const json = (keys: string[]) => `{${each(keys, (key) => `"${key}": 1`, ', ')}}`;

const calls: Record<string, (keys: string[]) => string> = {
  hermes: (keys) => `<tool_call>\n{"name": "read", "arguments": ${json(keys)}}\n</tool_call>`,
  prompted: (keys) => `<tool_call>[{"name": "read", "arguments": ${json(keys)}}]</tool_call>`,
  llama: (keys) => `{"name": "read", "parameters": ${json(keys)}}`,
  mistral: (keys) => `[TOOL_CALLS]read[ARGS]${json(keys)}`,
  harmony: (keys) => `‹channel›commentary to=functions.read‹message›${json(keys)}`,
  gemma: (keys) => `<|tool_call>call:read{${each(keys, (key) => `${key}:1`, ',')}}<tool_call|>`,
  qwen: (keys) =>
    `<tool_call>\n<function=read>\n${each(keys, (key) => `<parameter=${key}>\n1\n</parameter>\n`)}</function>\n</tool_call>`,
  muse: (keys) =>
    ` to=read‹message›<atem:function_calls>\n<atem:invoke name="read">\n${each(keys, (key) => `<atem:parameter name="${key}">1</atem:parameter>\n`)}</atem:invoke>\n</atem:function_calls>`,
};

async function formatAllows(schema: object, text: string) {
  const grammar = grammarOf(families.hermes, { responseFormat: { type: 'json_schema', schema, strict: true } });
  return admits(await grammars.open(grammar), [text]);
}

describe.each(Object.keys(calls))('in %s', (name) => {
  test('optional arguments come in any order, once each', async () => {
    const tools = [{ name: 'read', parameters: object(['path', 'last_line', 'first_line'], ['path']) }];
    const grammar = grammarOf(families[name], { tools, toolChoice: 'required' });
    const allows = async (keys: string) =>
      admits(await grammars.open(grammar), piecesOf(families[name], calls[name](keys.split(' '))));
    for (const keys of ['path first_line last_line', 'path last_line first_line', 'first_line path last_line', 'path'])
      expect(await allows(keys), keys).toBe(true);
    for (const keys of ['first_line last_line', 'path first_line first_line', 'path path'])
      expect(await allows(keys), keys).toBe(false);
  });
});

test('a format allows exactly the lists without a repeat that have the required members in order', async () => {
  const keys = ['R', 'a', 'S', 'b'];
  const schema = object(keys, ['R', 'S']);
  const lists: string[][] = [[]];
  for (const list of lists) if (list.length < 4) lists.push(...keys.map((key) => [...list, key]));
  for (const list of lists) {
    const expected = new Set(list).size === list.length && list.join('').replace(/[ab]/g, '') === 'RS';
    expect(await formatAllows(schema, json(list)), list.join()).toBe(expected);
  }
});

test("up to eight optional members are free, and more keep the schema's order", async () => {
  const [eight, nine] = [[...'abcdefgh'], [...'abcdefghi']];
  expect(await formatAllows(object(eight), json(eight.toReversed()))).toBe(true);
  expect(await formatAllows(object(nine), json(['b', 'a']))).toBe(false);
  expect(await formatAllows(object(nine), json(['a', 'i']))).toBe(true);
});

test("objects past the grammar's room for free orders keep the schema's order, and are not refused", async () => {
  const keysOf = (index: number) => [...'abcdefgh'].map((key) => key + index);
  const schema = { anyOf: Array.from({ length: 17 }, (_none, index) => object(keysOf(index))) };
  expect(await formatAllows(schema, json(['b15', 'a15']))).toBe(true);
  expect(await formatAllows(schema, json(['b16', 'a16']))).toBe(false);
  expect(await formatAllows(schema, json(['a16', 'b16']))).toBe(true);
});
