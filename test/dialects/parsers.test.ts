import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { examples, invoke, parameter } from './examples.js';
import { byCharacter, collect, eventsOf, families, type Piece, parse, piecesOf } from './support.js';

function cutUp(pieces: Piece[], sizes: number[]): Piece[] {
  let turn = 0;
  return pieces.flatMap<Piece>((piece) => {
    if (typeof piece !== 'string') return [piece];
    const characters = [...piece];
    const parts = [];
    while (characters.length > 0) parts.push(characters.splice(0, sizes[turn++ % sizes.length]).join(''));
    return parts;
  });
}

describe.each(Object.entries(examples))('%s', (name, rows) => {
  const family = families[name];

  test.each(rows)('%j', (raw, reply, options) => {
    const expected = reply === 'unchanged' ? { content: raw } : reply;
    expect(parse(family, raw, options)).toEqual(expected);
    expect(parse(family, byCharacter(piecesOf(family, raw)), options)).toEqual(expected);
  });

  test('however the output is cut, the deltas add up to the whole reply', () => {
    const raws = rows.map(([raw]) => raw);
    const fragment = fc.oneof(
      fc.constantFrom(...raws),
      fc.tuple(fc.constantFrom(...raws), fc.nat(150)).map(([raw, end]) => raw.slice(0, end)),
      fc.tuple(fc.constantFrom(...raws), fc.nat(150)).map(([raw, start]) => raw.slice(start)),
      fc.constantFrom(...family.controls, ' ', '\n', '😀', 'é', '\\', '"', '<', '{', ']', ','),
    );
    const options = fc.constantFrom(...rows.map((row) => row[2]));
    const sizes = fc.array(fc.integer({ min: 1, max: 12 }), { minLength: 1 });
    fc.assert(
      fc.property(fc.array(fragment, { maxLength: 6 }), sizes, options, (fragments, cuts, chosen) => {
        const pieces = piecesOf(family, fragments.join(''));
        expect(parse(family, cutUp(pieces, cuts), chosen)).toEqual(parse(family, pieces, chosen));
      }),
      { seed: 5, numRuns: 600 },
    );
  });

  test('an unknown control token and the text behind it are never lost, wherever they fall', () => {
    // A call's `type` and `id` are framing, whatever they hold.
    for (const [raw, , options] of rows.filter(([text]) => !/"(type|id)": "/.test(text))) {
      const pieces = byCharacter(piecesOf(family, raw));
      for (let at = 0; at <= pieces.length; at++) {
        const output = pieces.toSpliced(at, 0, { control: '[ODD]' }, 'behind');
        expect(JSON.stringify(parse(family, output, options)), `${raw} at ${at}`).toContain('[ODD]behind');
      }
    }
  });

  test('text without markers is never lost', () => {
    const word = fc.constantFrom('to=', 'to', ' ', '\n', '<', '<tool', '</th', '😀', 'a', '{', '"', '<function', '<|');
    fc.assert(
      fc.property(fc.array(word), (words) => {
        const text = `Say ${words.join('')}.`;
        expect(parse(family, [...text])).toEqual({ content: text });
      }),
      { seed: 6, numRuns: 100 },
    );
  });
});

describe('typing of raw values', () => {
  test.each([
    ['string', '007', '"007"'],
    ['string', 'true', '"true"'],
    ['string', ' a ', '" a "'],
    ['integer', '-14', '-14'],
    ['integer', '+6', '6'],
    ['integer', ' 007 ', '7'],
    ['integer', '123456789012345678901234567890', '123456789012345678901234567890'],
    ['integer', '4.0', '"4.0"'],
    ['integer', '2_500', '"2_500"'],
    ['integer', ' ten ', '" ten "'],
    ['number', '.5', '0.5'],
    ['number', '2e3', '2000'],
    ['number', 'NaN', '"NaN"'],
    ['number', 'Infinity', '"Infinity"'],
    ['number', '9e999', '"9e999"'],
    ['boolean', 'TRUE', 'true'],
    ['boolean', 'false', 'false'],
    ['boolean', '0', '"0"'],
    ['boolean', 'yes', '"yes"'],
    ...['array', 'object', undefined].flatMap((type) => [
      [type, '[3,"x"]', '[3,"x"]'],
      [type, '8', '8'],
      [type, 'null', 'null'],
      [type, '{oops', '"{oops"'],
      [type, '[9e999]', '"[9e999]"'],
      [type, 'plain words', '"plain words"'],
      [type, '["\\u00e9"]', '["é"]'],
    ]),
  ])('%j: %j', (type, raw, json) => {
    const tools = [{ name: 'book', parameters: { properties: { x: { type } } } }];
    const expected = { calls: [['book', `{"x":${json}}`]] };
    expect(parse(families.muse, invoke(parameter('x', raw)), { tools })).toEqual(expected);
    expect(
      parse(families.qwen, [...`<function=book><parameter=x>\n${raw}\n</parameter></function>`], { tools }),
    ).toEqual(expected);
  });

  const optional = (schema: object) => ({ anyOf: [schema, { type: 'null' }] });
  const [string, integer, boolean] = ['string', 'integer', 'boolean'].map((type) => ({ type }));
  const list = { type: 'array', items: string };
  const $defs = { Zip: string, Count: integer, Flag: optional(boolean), Loop: { anyOf: [{ $ref: '#/$defs/Loop' }] } };
  const long = '1234567890123456789012';

  function expectTyped(parameters: object, raw: string, json: string) {
    for (const strict of [false, true]) {
      const tools = [{ name: 'book', parameters, strict }];
      const expected = { calls: [['book', `{"x":${json}}`]] };
      expect(parse(families.muse, invoke(parameter('x', raw)), { tools })).toEqual(expected);
      const qwen = [...`<function=book><parameter=x>\n${raw}\n</parameter></function>`];
      expect(parse(families.qwen, qwen, { tools })).toEqual(expected);
    }
  }

  test.each([
    [optional(string), '90210', '"90210"'],
    [optional(string), 'True', '"True"'],
    [optional(string), '["a", "b"]', String.raw`"[\"a\", \"b\"]"`],
    [optional(string), 'None', 'null'],
    [optional(string), 'None of them', '"None of them"'],
    [{ type: ['string', 'null'] }, 'null', 'null'],
    [{ type: 'string', nullable: true }, '1.10', '"1.10"'],
    [string, 'None', '"None"'],
    [optional({ enum: ['None', 'All'] }), 'None', '"None"'],
    [{ enum: ['1', '2'] }, '1', '"1"'],
    [{ enum: ['1', 2] }, '1', '"1"'],
    [{ enum: ['1', 2] }, '2', '2'],
    [{ type: 'number', enum: [1, 2] }, '1.0', '1'],
    [optional(boolean), 'True', 'true'],
    [optional(boolean), 'None', 'null'],
    [optional(integer), '+7', '7'],
    [optional(integer), long, long],
    [optional({ type: 'number' }), long, long],
    [{ type: ['integer', 'string'] }, long, long],
    [{ type: ['integer', 'string'] }, '007', '"007"'],
    [{ type: ['integer', 'string'] }, '3.10', '"3.10"'],
    [{ type: ['integer', 'string'] }, 'true', '"true"'],
    [
      optional(list),
      String.raw`['a', "it's", 'é\'\n\xe9\d', 'None, (x)',]`,
      String.raw`["a", "it's", "é'\né\\d", "None, (x)"]`,
    ],
    [optional(list), "('a',)", '["a"]'],
    [optional(list), "['a", '"[\'a"'],
    [{ anyOf: [list, string] }, "['a']", '["a"]'],
    [{ anyOf: [list, string] }, '(1, 2)', '"(1, 2)"'],
    [optional({ type: 'object' }), `{'a': True, 'b': [None, ${long}]}`, `{"a": true, "b": [null, ${long}]}`],
    [{}, 'False', 'false'],
    [{}, "'a'", '"\'a\'"'],
    [{ $ref: '#/$defs/Zip' }, '90210', '"90210"'],
    [optional({ $ref: '#/$defs/Count' }), '007', '7'],
    [{ allOf: [{ $ref: '#/$defs/Flag' }], description: 'On?' }, 'FALSE', 'false'],
    [{ allOf: [{ type: ['string', 'integer'] }, string] }, '5', '"5"'],
    [{ oneOf: [{ const: 'auto' }, integer] }, '5', '5'],
    [{ $ref: '#/$defs/Loop' }, '5', '5'],
    [{ $ref: '#/$defs/Missing' }, '5', '5'],
  ])('by the whole schema %j: %j', (x, raw, json) => {
    expectTyped({ properties: { x }, $defs }, raw, json);
  });

  test.each([
    { $ref: '#/$defs/Arguments', $defs: { Arguments: { properties: { x: string } } } },
    { allOf: [{ properties: { y: integer } }, { properties: { x: string } }] },
    { anyOf: [{ properties: { y: integer } }, { properties: { x: optional(string) } }] },
    { additionalProperties: string },
  ])('a parameter is found in %j', (parameters) => {
    expectTyped(parameters, '90210', '"90210"');
  });

  test('options that multiply without end are left undecided', () => {
    const allOf = Array.from({ length: 60 }, () => ({ anyOf: [{}, {}, {}] }));
    expectTyped({ properties: { x: { allOf, type: 'string' } } }, '5', '"5"');
  });

  test("Gemma follows the whole schema, and reads Python's words", () => {
    const row = { prefixItems: [{ $ref: '#/$defs/Zip' }, { $ref: '#/$defs/Flag' }], items: optional(integer) };
    const tools = [{ name: 'book', parameters: { properties: { row: optional({ type: 'array', ...row }) }, $defs } }];
    const raw = `<|tool_call>call:book{row:[90210,True,None,‹"›${long}‹"›]}<tool_call|>`;
    expect(parse(families.gemma, raw, { tools }).calls).toEqual([['book', `{"row":["90210",true,null,${long}]}`]]);
  });

  test('Gemma follows properties and items', () => {
    const items = { properties: { id: { type: ['null', 'string'] }, on: { type: 'boolean' } } };
    const tools = [{ name: 'book', parameters: { properties: { rows: { items } } } }];
    const raw = '<|tool_call>call:book{rows:[{id:7,on:‹"›TRUE‹"›},{id:null}]}<tool_call|>';
    expect(parse(families.gemma, raw, { tools }).calls).toEqual([
      ['book', '{"rows":[{"id":"7","on":true},{"id":null}]}'],
    ]);
  });
});

describe('streaming', () => {
  test.each([
    ['muse', ' to=self‹message›Hm.‹eom›NEXT to=book‹message›<atem:invoke name="book"><atem:parameter name="room">Lo'],
    ['harmony', '‹channel›analysis‹message›Hm.‹end›NEXT‹channel›commentary to=functions.book‹message›{"room":"Lo'],
    ['think', '<think>Hm.</think><tool_call>{"name":"book","arguments":{"room":"Lo'],
    ['qwen', '<think>Hm.</think><tool_call><function=book><parameter=room>\nLo'],
    ['gemma', '<|channel>thought\nHm.<channel|><|tool_call>call:book{room:‹"›Lo'],
    ['mistral', '[THINK]Hm.[/THINK][TOOL_CALLS]book[ARGS]{"room":"Lo'],
  ])('%s sends reasoning and arguments before the end', (name, raw) => {
    const { streamed } = eventsOf(families[name], piecesOf(families[name], raw));
    expect(collect(streamed)).toEqual({ reasoning: 'Hm.', calls: [['book', '{"room":"Lo']] });
  });

  test.each([
    ['[TOOL_CALLS]book[CALL_ID]a1B2c3D4e[ARGS]{}[TOOL_CALLS]book[CALL_ID]too-odd[ARGS]{}', ['a1B2c3D4e', '']],
    ['[TOOL_CALLS][{"name": "book"}, {"name": "book", "arguments": {}, "id": "a1B2c3D4e"}]', ['', 'a1B2c3D4e']],
    ['[THINK]Go.[TOOL_CALLS][{"id": "a1B2c3D4e", "name": "book"}]', ['a1B2c3D4e']],
  ])('the ids that the model wrote are kept from %s', (raw, ids) => {
    expect(eventsOf(families.mistral, byCharacter(piecesOf(families.mistral, raw))).writtenIds).toEqual(ids);
  });

  test.each(['```python\nprint(1', '```json\n{"title": "A', '{"name": "Ada', '[1, 2'])(
    'hermes sends %j before the end, since it can be no call',
    (text) => expect(collect(eventsOf(families.hermes, [...text]).streamed)).toEqual({ content: text }),
  );

  test('Harmony marks its phases and the gap between them', () => {
    const raw = '‹channel›commentary‹message›A‹end›NEXT‹channel›final‹message›B';
    expect(eventsOf(families.harmony, piecesOf(families.harmony, raw)).streamed).toEqual([
      { kind: 'content', text: 'A', phase: 'commentary' },
      { kind: 'content', text: '\n\n', phase: 'final', separator: true },
      { kind: 'content', text: 'B', phase: 'final' },
    ]);
  });

  test.each([
    ['muse', 'A<|eom|><|start|>assistant to=self<|message|>B'],
    ['harmony', 'A<|end|><|start|>assistant<|channel|>analysis<|message|>B'],
    ['gemma', '<|channel>thought\nA<channel|><|tool_call>call:book{}<tool_call|>'],
    ['thinkControls', '<think>A</think><tool_call>{"name":"book"}</tool_call><|im_start|>B'],
    ['mistral', '[THINK]A[/THINK][TOOL_CALLS]book[ARGS]{}'],
  ])('%s takes the spelling of a control token for text', (name, text) => {
    expect(parse(families[name], [text])).toEqual({ content: text });
  });

  // What is held back or nested here is as long as the output.
  test.each([
    ['hermes', '<tool_call>{"arguments":{"room":"', '<tool_call>{'],
    ['hermes', '<tool_call>{"name":"book","arguments":', '[{'],
    ['hermes', 'a', ' \n'],
    ['hermes', '```json\n', '{"name":"book","arguments":{}}'],
    ['think', '<think>', '<tool_call>{"name":"book"}</tool_call>'],
    ['qwen', '<function=book><parameter=x>[', '</parameter> x'],
    ['muse', '', 'to=a.'],
    ['gemma', '<|tool_call>call:book{a:', '[['],
    ['mistralText', '[THINK]', '[TOOL_CALLS]book[ARGS]{}'],
  ])('%s reads 250 kB after %j', (name, start, unit) => {
    const count = Math.ceil(2.5e5 / unit.length);
    const opening = piecesOf(families[name], start);
    const inPieces = parse(families[name], [...opening, ...Array(Math.ceil(count / 20)).fill(unit.repeat(20))]);
    const whole = parse(families[name], [...opening, unit.repeat(20 * Math.ceil(count / 20))]);
    expect(JSON.stringify(whole) === JSON.stringify(inPieces)).toBe(true);
    expect(JSON.stringify(whole).length).toBeGreaterThan(count);
  });
});
