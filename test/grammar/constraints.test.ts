/** What the grammars must allow, what they must forbid, and which requests get none or are refused. */
import { isUtf8 } from 'node:buffer';
import { afterAll, describe, expect, test } from 'vitest';
import { ConstraintError, type ConstraintRequest } from '../../src/dialects/contract.js';
import { pickDialect } from '../../src/dialects/index.js';
import { createGrammars } from '../../src/worker/grammar/index.js';
import { book, families, type Piece, piecesOf } from '../dialects/support.js';
import { admits, allowed, encode, grammarOf, vocabulary } from './support.js';

const grammars = createGrammars(() => vocabulary, { compileMs: 100_000 });
afterAll(() => grammars.close());

async function allows(name: string, request: Partial<ConstraintRequest>, output: string | Piece[]) {
  const pieces = typeof output === 'string' ? piecesOf(families[name], output) : output;
  return admits(await grammars.open(grammarOf(families[name], request)), pieces);
}

const format = (schema: unknown) => ({ responseFormat: { type: 'json_schema', schema, strict: true } }) as const;
const tools = [book, { name: 'cancel' }];
const strictTools = [{ ...book, strict: true }, { name: 'other' }];

describe('each dialect allows a call as its template writes it', () => {
  const atem = (nights: string) =>
    ` to=book‹message›<atem:function_calls>\n<atem:invoke name="book">\n<atem:parameter name="room">a <b> é</atem:parameter>\n<atem:parameter name="nights">${nights}</atem:parameter>\n</atem:invoke>\n</atem:function_calls>`;
  const hermes = (nights: string) =>
    `<tool_call>\n{"name": "book", "arguments": {"room": "é", "nights": ${nights}}}\n</tool_call>`;
  const qwen = (nights: string) =>
    `<tool_call>\n<function=book>\n<parameter=room>\na <b>\n</parameter>\n<parameter=nights>\n${nights}\n</parameter>\n</function>\n</tool_call>`;
  const gemma = (nights: string) => `<|tool_call>call:book{nights:${nights},room:‹"›a <b>‹"›}<tool_call|>`;
  const harmony = (nights: string) =>
    `‹channel›commentary to=functions.book ‹constrain›json‹message›{"nights":${nights}}`;

  const mistral = (id: string) => (nights: string) => `[TOOL_CALLS]book${id}[ARGS]{"room": "é", "nights": ${nights}}`;
  const listed = (nights: string) => `{"name": "book", "arguments": {"nights": ${nights}}, "id": "a1B2c3D4e"}`;

  test.each([
    ['muse', ' to=self‹message›Hm.‹eom›NEXT', atem, '‹eom›NEXT', ' to=user‹message›Hi.'],
    ['harmony', '‹channel›analysis‹message›Hm.‹end›NEXT', harmony, undefined, '‹channel›final‹message›Hi.'],
    ['think', '<think>\nHm <tool_call> <</think>\n\n', hermes, '\n', 'Hi.'],
    ['thinkControls', '<think>\nHm.\n</think>\n\n', hermes, '\n', 'Hi.'],
    ['qwen', '<think>\nHm.\n</think>\n\n', qwen, '\n', 'Hi.'],
    ['gemma', '<|channel>thought\nHm.<channel|>', gemma, '', 'Hi.'],
    ['mistral', '[THINK]Hm.[/THINK]', mistral(''), '', 'Hi.'],
    ['mistralIds', '', mistral('[CALL_ID]a1B2c3D4e'), '', 'Hi.'],
    ['mistralList', '', (nights: string) => `[TOOL_CALLS][${listed(nights)}]`, undefined, 'Hi.'],
    ['llama', '', (nights: string) => `{"name": "book", "parameters": {"nights": ${nights}}}`, undefined, 'Hi.'],
  ])('%s', async (name, reasoning, call, separator, answer) => {
    for (const request of [{ tools, toolChoice: 'required' as const }, { tools: strictTools }]) {
      expect(await allows(name, request, reasoning + call('2'))).toBe(true);
      expect(await allows(name, request, call('2'))).toBe(true);
      expect(await allows(name, request, reasoning + call('true'))).toBe(false);
      expect(await allows(name, request, reasoning + answer)).toBe(!('toolChoice' in request));
      if (separator === undefined) continue;
      const twice = call('2') + separator + call('3');
      expect(await allows(name, request, twice)).toBe(true);
      expect(await allows(name, { ...request, parallelToolCalls: false }, twice)).toBe(false);
    }
  });

  test("Mistral's forms are not mixed, and an id has nine letters or digits", async () => {
    const request = { tools, toolChoice: 'required' as const };
    expect(await allows('mistral', request, mistral('[CALL_ID]a1B2c3D4e')('2'))).toBe(false);
    for (const id of ['', '[CALL_ID]a1B2c3D4', '[CALL_ID]a1B2c3D4e5', '[CALL_ID]call_1234']) {
      expect(await allows('mistralIds', request, mistral(id)('2')), id).toBe(false);
    }
    const twice = `[TOOL_CALLS][${listed('2')}, ${listed('3')}]`;
    expect(await allows('mistralList', request, twice)).toBe(true);
    expect(await allows('mistralList', { ...request, parallelToolCalls: false }, twice)).toBe(false);
  });

  test('under auto, a tool that is not strict takes any arguments', async () => {
    expect(await allows('hermes', { tools, parallelToolCalls: false }, `So. ${hermes('true')}`)).toBe(true);
    expect(await allows('qwen', { tools, parallelToolCalls: false }, `So. ${qwen('many')}`)).toBe(true);
  });

  test('a response format leaves room for a call, but not for prose', async () => {
    const request = { tools, ...format({ type: 'object' }) };
    expect(await allows('hermes', request, hermes('2'))).toBe(true);
    expect(await allows('hermes', request, '{"a": 1}')).toBe(true);
    expect(await allows('hermes', request, 'Hi.')).toBe(false);
  });
});

describe('with the tool prompt', () => {
  const call = '{"name": "book", "arguments": {"nights": 2}}';
  const list = (...calls: string[]) => `<tool_call>[${calls.join(', ')}]</tool_call>`;

  test.each([
    ['auto', 'Plain <tool text.', true],
    ['auto', `So. ${list(call, call)}`, true],
    ['auto', `<tool_call>[\n${call}\n]</tool_call>`, true],
    ['auto', list(), true],
    ['auto', '<<tool_call>prose', false],
    ['auto', `${list(call)} More.`, false],
    ['auto', list(call.replace('2', '"2"')), false],
    ['auto', list('{"arguments": {}, "name": "book"}'), false],
    ['required', list(call, '{"name": "cancel", "arguments": {}}'), true],
    ['required', list('{"name": "cancel", "arguments": {"a": 1}}'), false],
    ['required', list(), false],
    ['required', `So. ${list(call)}`, false],
    [{ name: 'book' }, list(call), true],
    [{ name: 'cancel' }, list(call), false],
  ] as const)('%j: %j', async (toolChoice, output, expected) => {
    expect(await allows('prompted', { tools, toolChoice }, output)).toBe(expected);
  });

  test('under none, a reply behind past calls cannot copy them', async () => {
    const request = { toolChoice: 'none', hasPastCalls: true } as const;
    expect(await allows('prompted', request, 'It is 17 < 20.')).toBe(true);
    for (const copy of [list(call), `\n${list(call)}`]) expect(await allows('prompted', request, copy)).toBe(false);
    expect(await allows('prompted', { ...request, ...format({ type: 'object' }) }, '{}')).toBe(true);
    expect(grammarOf(families.prompted, { toolChoice: 'none' })).toBe('');
    expect(grammarOf(families.hermes, request)).toBe('');
  });

  test('parallel_tool_calls: false allows one', async () => {
    expect(await allows('prompted', { tools, parallelToolCalls: false }, list(call))).toBe(true);
    expect(await allows('prompted', { tools, parallelToolCalls: false }, list(call, call))).toBe(false);
  });

  test('the constraint starts in the middle of a token', async () => {
    const idOf = (text: string) => vocabulary.tokens.findLastIndex((bytes) => Buffer.from(bytes).toString() === text);
    const matcher = await grammars.open(grammarOf(families.prompted, { tools }));
    const mask = await matcher.nextMask([idOf('<tool_call')]);
    matcher.release();
    const isAllowed = (text: string) => ((mask[idOf(text) >> 5] >> (idOf(text) & 31)) & 1) === 1;
    expect([isAllowed('>['), isAllowed('>\n{"')]).toEqual([true, false]);
  });
});

describe('values', () => {
  const string = (more: object) => ({ type: 'string', ...more });

  test.each([
    [
      string({ minLength: 2, maxLength: 200 }),
      ['"ab"', `"${'é'.repeat(200)}"`, `"${'a'.repeat(184)}"`],
      ['"a"', `"${'a'.repeat(201)}"`],
    ],
    [string({ pattern: '^\\S+$' }), ['"né😀"'], ['"a b"', '"\u00a0"', '""']],
    [string({ pattern: '^https://' }), ['"https://a b"'], ['"http://a"']],
    [string({ format: 'date' }), ['"2024-02-29"'], ['"2023-02-29"', '"2024-04-31"']],
    [{ type: 'integer', minimum: -5, maximum: 120 }, ['-5', '0', '99', '120'], ['-6', '121', '007', '1.5']],
    [{ type: 'number', exclusiveMinimum: 0, maximum: 1 }, ['1', '1.0', '0.001'], ['0', '0.0', '1.01']],
    [
      { type: 'array', items: { type: 'null' }, minItems: 1, maxItems: 2 },
      ['[null]', '[\n  null,\n  null\n]'],
      ['[]', '[null,null,null]'],
    ],
    [
      { type: 'object' },
      ['{"a": [1, {"b": -2.5e3}]}', `{\n${' '.repeat(20)}"a":1}`],
      ['{  "a":1}', '{\n\n"a":1}', '{} '],
    ],
  ])('%j', async (schema, good, bad) => {
    for (const json of good) expect(await allows('hermes', format(schema), [json]), json).toBe(true);
    for (const json of bad) expect(await allows('hermes', format(schema), [json]), json).toBe(false);
  });

  test('the bytes of a string are valid UTF-8, also behind a draft that was taken back', async () => {
    const [quote] = encode(['"']);
    const idOf = (byte: number) => quote - 0x22 + byte;
    const bytesOf = (mask: Int32Array) => allowed(mask).flatMap((id) => (id <= idOf(0xff) ? id - idOf(0) : []));
    const matcher = await grammars.open(grammarOf(families.hermes, format(string({ maxLength: 20 }))));
    const leads = bytesOf(await matcher.nextMask([quote])).filter((byte) => byte > 0x7f);
    expect([leads[0], leads.at(-1)]).toEqual([0xc2, 0xf4]);
    for (const lead of leads) {
      const valid = Array.from({ length: 256 }, (_none, byte) => byte).filter((byte) =>
        isUtf8(Uint8Array.of(lead, byte, 0x80, 0x80).subarray(0, lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4)),
      );
      await matcher.masksAlong([idOf(lead)], [idOf(valid[0])]);
      expect(bytesOf(await matcher.nextMask([]))).toEqual(valid);
      matcher.rollBack(1);
    }
    matcher.release();
  });

  test('a control token comes only where the grammar names it, and its spelling cannot stand in', async () => {
    const header = [' to=user', { control: '<|message|>' }];
    for (const schema of [string({}), string({ maxLength: 40 }), string({ pattern: '^.*$' })]) {
      expect(await allows('muse', format(schema), [...header, '"<|eom|>"'])).toBe(true);
      expect(await allows('muse', format(schema), [...header, '"', { control: '<|eom|>' }, '"'])).toBe(false);
    }
    expect(await allows('muse', format({}), [' to=user<|message|>1'])).toBe(false);
    expect(await allows('muse', format({}), [' to=user\x01<|message|>\x011'])).toBe(false);
    expect(await allows('think', format({}), ['<think>', { control: '<|im_start|>' }, '</think>1'])).toBe(false);
  });
});

describe('odd schemas', () => {
  const nested = (depth: number): object => (depth === 0 ? {} : { type: 'array', items: nested(depth - 1) });
  const odd: Array<[named: string, schema: object]> = [
    ['"not"', { not: { type: 'string' } }],
    ['"if"', { if: { type: 'string' }, else: { type: 'null' } }],
    ['"uniqueItems"', { type: 'array', uniqueItems: true }],
    ['"contains"', { type: 'array', contains: { const: 1 } }],
    ['"dependentRequired"', { type: 'object', dependentRequired: { a: ['b'] } }],
    ['"minProperties"', { type: 'object', minProperties: 2 }],
    ['"multipleOf"', { type: 'number', multipleOf: 0.37 }],
    ['"oneOf"', { oneOf: [{ type: 'number' }, { type: 'integer' }] }],
    ['"maxLength"', { type: 'string', format: 'uri', maxLength: 2083 }],
    ['"pattern"', { type: 'string', pattern: '(a)\\1' }],
    ['"pattern"', { type: 'string', pattern: '(' }],
    ['"pattern"', { type: 'string', pattern: 'a[ab]{30}$' }],
    ['"pattern"', { type: 'string', pattern: '^.{1,500}$' }],
    [
      '"maxLength"',
      { anyOf: [...Array(16).keys()].map((minLength) => ({ type: 'string', minLength, maxLength: 16 })) },
    ],
    ['"$ref"', { $ref: 'https://example.com/schema.json' }],
    ['"type"', { type: 'dict' }],
    ['"maxLength"', { type: 'string', maxLength: 'long' }],
    ['no value', { type: 'integer', minimum: 2, maximum: 1 }],
    ['no value', { enum: [] }],
    ['too large', { enum: Array.from({ length: 20_000 }, (_none, index) => `value ${index}`) }],
    ['too large', nested(300)],
  ];

  test.each(odd)('%s (%#)', async (named, schema) => {
    const tool = { name: 'odd', parameters: { type: 'object', properties: { x: schema }, required: ['x'] } };
    const strict = [book, { ...tool, strict: true }];
    const refusalOf = (request: Partial<ConstraintRequest>) => {
      try {
        return grammarOf(families.hermes, request);
      } catch (error) {
        return error instanceof ConstraintError ? `${error.param}: ${error.message}` : error;
      }
    };
    expect(refusalOf({ tools: strict })).toMatch(/^tools: strict tool "odd": /);
    expect(refusalOf({ tools: strict })).toContain(named);
    expect(refusalOf(format(schema))).toMatch(/^response_format: /);
    expect(refusalOf(format(schema))).toContain(named);
    expect(refusalOf({ tools: strict })).toContain(' at $.x');

    expect(grammarOf(families.hermes, { tools: [tool] })).toBe('');
    expect(grammarOf(families.hermes, { tools: strict, toolChoice: 'none' })).toBe('');
    const call = '<tool_call>[{"name": "book", "arguments": {}}]</tool_call>';
    expect(await allows('prompted', { tools: strict, toolChoice: { name: 'book' } }, call)).toBe(true);
    expect(await allows('prompted', { tools: [tool, book], toolChoice: 'required' }, call)).toBe(true);
  });
});

test('a call cannot be forced without its tool, or without a parser', () => {
  expect(() => grammarOf(families.hermes, { tools, toolChoice: { name: 'fly' } })).toThrow('names "fly"');
  expect(() => grammarOf(families.hermes, { toolChoice: 'required' })).toThrow('there are no tools');
  const dialect = pickDialect({ template: '', addedTokens: [], ignoresTools: true, toolParser: 'none' });
  expect(() => grammarOf({ dialect, controls: [] }, { tools, toolChoice: 'required' })).toThrow('--tool-parser');
});
