/** Keywords in seeded random combinations: a strict tool is refused or kept to, and any other is kept to or reported. */
import { Ajv2020 } from 'ajv/dist/2020.js';
import fc from 'fast-check';
import { afterAll, expect, test } from 'vitest';
import { ConstraintError } from '../../src/dialects/contract.js';
import { createGrammars } from '../../src/worker/grammar/index.js';
import { families, parse } from '../dialects/support.js';
import { grammarOf, vocabulary, walk } from './support.js';

const grammars = createGrammars(() => vocabulary, { compileMs: 100_000 });
afterAll(() => grammars.close());

const key = fc.constantFrom('a', 'b', 'c d');
const count = fc.nat(3);
const bound = fc.constantFrom(-2, 0, 0.5, 3, 1e21);
const value = fc.constantFrom(null, true, 0, 2.5, '', 'a', '1', 'null', [], [1], {}, { a: 1 });
const type = fc.constantFrom('object', 'array', 'string', 'number', 'integer', 'boolean', 'null');

const { schema } = fc.letrec((tie) => {
  const inner = tie('schema');
  const list = fc.array(inner, { minLength: 1, maxLength: 3 });
  const keyword = (names: string, of: fc.Arbitrary<unknown>) => fc.tuple(fc.constantFrom(...names.split(' ')), of);
  const flat = [
    keyword('type', type),
    keyword('type', fc.uniqueArray(type, { minLength: 1, maxLength: 2 })),
    keyword('minLength maxLength minItems maxItems minProperties maxProperties', count),
    keyword('minimum maximum exclusiveMinimum exclusiveMaximum', bound),
    keyword('enum', fc.array(value, { minLength: 1, maxLength: 3 })),
    keyword('const', value),
    keyword('required', fc.uniqueArray(key, { maxLength: 2 })),
    keyword('pattern', fc.constantFrom('^a', '^$', '\\d')),
  ];
  const nested = [
    keyword('properties', fc.dictionary(key, inner, { maxKeys: 2 })),
    keyword('patternProperties', fc.dictionary(fc.constant('^a'), inner, { maxKeys: 1 })),
    keyword('items additionalProperties propertyNames unevaluatedProperties', inner),
    keyword('anyOf oneOf allOf prefixItems', list),
    keyword('items additionalProperties', fc.constant({ $ref: '#/properties/x' })),
  ];
  const of = (keywords: fc.Arbitrary<[string, unknown]>[]) =>
    fc.array(fc.oneof(...keywords), { maxLength: 4 }).map(Object.fromEntries);
  return { schema: fc.oneof({ maxDepth: 3 }, of(flat), of([...flat, ...nested]), of(nested), fc.boolean()) };
});

const examples = [
  { propertyNames: { type: 'object' } },
  { properties: { a: {} }, required: ['a'], propertyNames: false },
  { properties: { a: {} }, required: ['a'], anyOf: [{ unevaluatedProperties: { type: 'null' } }] },
  { items: {}, minItems: 1, allOf: [{ unevaluatedItems: { type: 'null' } }] },
].map((each) => [each]);

async function argumentsUnder(name: string, parameters: object, strict: boolean): Promise<unknown[]> {
  let isReported = false;
  const tools = [{ name: 'book', parameters, strict }];
  const grammar = grammarOf(families[name], { tools, toolChoice: { name: 'book' } }, () => {
    isReported = true;
  });
  const written = [];
  for (const seed of [1, 2]) {
    const pieces = await walk(await grammars.open(grammar), seed, 400);
    if (pieces) written.push(JSON.parse(parse(families[name], pieces, { tools }).calls[0][1]));
  }
  return isReported && !strict ? [] : written;
}

test.each(['hermes', 'qwen', 'gemma'])('random schemas in %s', async (name) => {
  let checked = 0;
  const property = fc.asyncProperty(schema, async (x) => {
    const parameters = { type: 'object', properties: { x }, required: ['x'] };
    const lenient = await argumentsUnder(name, parameters, false);
    const written = await argumentsUnder(name, parameters, true).catch((error) => {
      if (error instanceof ConstraintError) return [];
      throw error;
    });
    const fits = new Ajv2020({ strict: false, validateSchema: false }).compile(parameters);
    expect([...lenient, ...written].filter((each) => !fits(each))).toEqual([]);
    checked += written.length;
  });
  const numRuns = process.env.REKINDLE_FULL ? 300 : 15;
  await fc.assert(property, { seed: 7, numRuns, examples });
  expect(checked).toBeGreaterThan(numRuns / 2);
});
