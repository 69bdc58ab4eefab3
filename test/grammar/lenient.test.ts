/** Without `strict`, a schema is enforced as far as it can be, and the rest is reported. */
import fc from 'fast-check';
import { afterAll, expect, test } from 'vitest';
import type { ConstraintRequest } from '../../src/dialects/contract.js';
import { createGrammars } from '../../src/worker/grammar/index.js';
import { families } from '../dialects/support.js';
import { admits, grammarOf, vocabulary } from './support.js';

const grammars = createGrammars(() => vocabulary, { compileMs: 100_000 });
afterAll(() => grammars.close());

const format = (schema: unknown, strict = false) =>
  ({ responseFormat: { type: 'json_schema', schema, strict } }) as const;
const object = (properties: object, more = {}) => ({
  type: 'object',
  properties,
  required: Object.keys(properties),
  ...more,
});
const string = (more: object) => ({ type: 'string', ...more });
const set = { type: 'array', items: { type: 'integer' }, uniqueItems: true };

function compile(request: Partial<ConstraintRequest>, name = 'hermes') {
  const leftOut: string[] = [];
  const grammar = grammarOf(families[name], request, ({ tool, path, keyword }) =>
    leftOut.push([tool ?? [], path, keyword].flat().join(' ')),
  );
  return { leftOut, allows: async (text: string) => admits(await grammars.open(grammar), [text]) };
}

test.each([
  [set, ['$ uniqueItems'], ['[1, 1]'], ['["a"]']],
  [string({ format: 'path', maxLength: 2 }), ['$ format'], ['"/a"'], ['"/ab"']],
  [
    string({ format: 'uri', minLength: 1, maxLength: 2083 }),
    ['$ maxLength'],
    ['"https://a.b/c"'],
    ['"a"', '"ftp://a"'],
  ],
  [string({ format: 'uri' }), [], ['"s3://a"', '"http://127.0.0.1:80"'], ['"http://a.1"']],
  [string({ format: 'date', pattern: '(a)\\1' }), ['$ pattern'], ['"2024-02-29"'], ['"aa"']],
  [string({ pattern: '\\bword', minLength: 2 }), ['$ pattern'], ['"ab"'], ['"a"']],
  [string({ pattern: '^(?!^[-+.]*$)[+-]?0*\\d*\\.?\\d*$' }), [], ['"-1.50"', '".5"'], ['"-."', '""', '"1e3"']],
  [string({}), [], ['"\\ud83d\\ude00\\ud7ff\\u00e9"'], ['"\\ud83d"', '"\\ude00"']],
  [{ type: 'number', multipleOf: 0.1 }, [], ['0.3', '-12', '7.0'], ['0.25', '1e-3']],
  [{ type: 'number', multipleOf: 0.37, minimum: 0 }, ['$ multipleOf'], ['0.5'], ['-1']],
  [string({ pattern: '^P(T(?=\\d)\\d*H?)?$' }), [], ['"P"', '"PT1H"'], ['"PT"', '"PTH"']],
  [{ properties: { a: {}, b: {} }, propertyNames: { enum: ['a'] } }, [], ['{"a": 1}'], ['{"b": 1}']],
  [{ enum: [{ toString: 1 }] }, [], ['{"toString": 1}'], ['{}']],
  [string({ pattern: { toString: 1 } }), ['$ pattern'], ['"a"'], ['1']],
  [{ enum: [0.3, 0.35], multipleOf: 0.1 }, [], ['0.3'], ['0.35']],
  [{ oneOf: [{ type: 'number' }, { type: 'integer' }] }, ['$ oneOf'], ['1'], ['"a"']],
  [
    object({
      a: { type: 'string', enum: Array.from({ length: 5000 }, (_none, index) => `value ${index}`) },
      b: { const: 1 },
    }),
    ['$.a enum'],
    ['{"a": "x", "b": 1}'],
    ['{"a": 1, "b": 1}', '{"a": "x", "b": 2}'],
  ],
])('what is left out, and what is still enforced (%#)', async (schema, expected, good, bad) => {
  const { leftOut, allows } = compile(format(schema));
  expect(leftOut).toEqual(expected);
  for (const text of good) expect(await allows(text), text).toBe(true);
  for (const text of bad) expect(await allows(text), text).toBe(false);
});

const reference = { $ref: '#/$defs/Tagged' };
const nested = object(
  {
    home: reference,
    'all rows': { type: 'array', items: reference },
    pair: { prefixItems: [{}, set] },
    byName: { additionalProperties: set },
  },
  { $defs: { Tagged: object({ tags: set }) } },
);

test('each use of a definition is reported at its own path', () => {
  const paths = ['$.home.tags', '$["all rows"][*].tags', '$.pair[1]', '$.byName.*'];
  expect(compile(format(nested)).leftOut).toEqual(paths.map((path) => `${path} uniqueItems`));
});

test('under strict a refusal names the path, and an unknown format is still only a label', () => {
  expect(() => compile(format(nested, true))).toThrow('response_format: the keyword "uniqueItems" at $.home.tags');
  const never = object({ a: object({ fine: {}, b: { type: 'integer', minimum: 2, maximum: 1 } }) });
  for (const strict of [true, false])
    expect(() => compile(format(never, strict))).toThrow(/fits the schema at \$\.a\.b$/);
  expect(compile(format(object({ file: string({ format: 'path' }) }), true)).leftOut).toEqual(['$.file format']);
});

test('a tool reports what is left out wherever its schema is followed', () => {
  const tools = [
    { name: 'tag', parameters: object({ tags: set, id: string({ pattern: '^a$' }) }) },
    { name: 'never', parameters: object({ x: false }) },
  ];
  expect(compile({ tools, toolChoice: 'required' }).leftOut).toEqual(['tag $.tags uniqueItems', 'never $ *']);
  expect(compile({ tools }, 'prompted').leftOut).toEqual(['tag $.tags uniqueItems', 'never $ *']);
  expect(compile({ tools, toolChoice: { name: 'tag' } }, 'qwen').leftOut).toEqual([
    'tag $.tags uniqueItems',
    'tag $.id pattern',
  ]);
});

test('what lies too deep is any value, and a list of omissions has an end', () => {
  const deep = (depth: number): object => (depth === 0 ? {} : { type: 'array', items: deep(depth - 1) });
  expect(compile(format(deep(300))).leftOut).toEqual([`$${'[*]'.repeat(201)} *`]);
  const level = (n: number) => object({ a: { $ref: `#/$defs/${n + 1}` }, b: { $ref: `#/$defs/${n + 1}` } });
  const $defs = { ...Array.from({ length: 40 }, (_none, n) => level(n)), 40: set };
  const { leftOut } = compile(format({ $ref: '#/$defs/0', $defs }));
  expect([leftOut.length, leftOut.at(-1)]).toEqual([101, '$ *']);
});

test('a number is allowed exactly if it is a multiple within the bounds', async () => {
  const hundredths = fc.integer({ min: -3000, max: 3000 });
  const steps = fc.constantFrom(1, 5, 10, 25, 30, 150, 200, 700, 1200);
  const property = fc.asyncProperty(
    steps,
    hundredths,
    fc.nat(9000),
    fc.array(hundredths),
    async (step, low, span, values) => {
      const high = low + step + span;
      const schema = { type: 'number', multipleOf: step / 100, minimum: low / 100, maximum: high / 100 };
      const { allows } = compile(format(schema, true));
      for (const value of values.flatMap((each) => [each, each - (each % step)])) {
        expect(await allows(String(value / 100)), `${value}`).toBe(value % step === 0 && low <= value && value <= high);
      }
    },
  );
  await fc.assert(property, { seed: 4, numRuns: process.env.REKINDLE_FULL ? 300 : 20 });
});
