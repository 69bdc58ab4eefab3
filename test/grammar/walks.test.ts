/** Seeded random walks under the masks: whatever finishes must parse, and must satisfy ajv. */
import { afterAll, describe, expect, test } from 'vitest';
import type { ConstraintRequest } from '../../src/dialects/contract.js';
import { createGrammars } from '../../src/worker/grammar/index.js';
import { families, type Parsed, parse } from '../dialects/support.js';
import { booking, schemas } from './schemas.js';
import { complaints, grammarOf, vocabulary, walk } from './support.js';

const walksPerCase = process.env.REKINDLE_FULL ? 50 : 4;
const grammars = createGrammars(() => vocabulary, { compileMs: 100_000 });
afterAll(() => grammars.close());

async function replies(name: string, request: Partial<ConstraintRequest>): Promise<Parsed[]> {
  const grammar = grammarOf(families[name], request);
  const finished: Parsed[] = [];
  for (let seed = 0; finished.length < walksPerCase && seed < 4 * walksPerCase; seed++) {
    const pieces = await walk(await grammars.open(grammar), seed);
    if (pieces)
      finished.push(
        parse(families[name], pieces, { tools: [...(request.tools ?? [])], preamble: request.preamble ?? '' }),
      );
  }
  expect(finished).toHaveLength(walksPerCase);
  return finished;
}

function expectCalls(reply: Parsed, schema: object): void {
  expect(reply.cut).toBeUndefined();
  for (const [, json] of reply.calls ?? []) expect(complaints(schema, json)).toBeUndefined();
}

describe.each(Object.entries(schemas))('the schema %s', (_name, schema) => {
  test('as a response format', async () => {
    for (const { content } of await replies('hermes', {
      responseFormat: { type: 'json_schema', schema, strict: true },
    })) {
      expect(complaints(schema, content)).toBeUndefined();
    }
  });

  test.each(['muse', 'qwen', 'gemma'])('as a strict tool in %s', async (name) => {
    const tools = [{ name: 'book', parameters: schema, strict: true }];
    for (const reply of await replies(name, { tools, toolChoice: { name: 'book' } })) {
      expect(reply.calls).toHaveLength(1);
      expectCalls(reply, schema);
    }
  });
});

describe.each(Object.keys(families))('%s', (name) => {
  const tools = ['book', '2.book'].map((tool) => ({ name: tool, parameters: booking }));

  test('a required call is all that is visible', async () => {
    for (const reply of await replies(name, { tools, toolChoice: 'required' })) {
      expect(reply.calls?.length).toBeGreaterThan(0);
      expect(reply.content).toBeUndefined();
      expectCalls(reply, booking);
    }
  });

  test('without parallel calls there is one', async () => {
    for (const reply of await replies(name, { tools, toolChoice: 'required', parallelToolCalls: false })) {
      expect(reply.calls).toHaveLength(1);
    }
  });

  test('json_object gives an object', async () => {
    for (const { content } of await replies(name, { responseFormat: { type: 'json_object' } })) {
      expect(complaints({ type: 'object' }, content)).toBeUndefined();
    }
  });

  test('under auto, any call of a strict tool fits', async () => {
    const strict = tools.map((tool) => ({ ...tool, strict: true }));
    for (const reply of await replies(name, { tools: strict })) expectCalls(reply, booking);
  });
});

test.each([
  ['think', '<think>\n'],
  ['thinkControls', '<think>\n'],
  ['gemma', '<|channel>thought\n'],
])('%s reasons freely after an open preamble, and then keeps to the format', async (name, preamble) => {
  const all = await replies(name, { preamble, responseFormat: { type: 'json_schema', schema: booking } });
  expect(all.some(({ reasoning }) => reasoning)).toBe(true);
  for (const { content } of all) expect(complaints(booking, content)).toBeUndefined();
});
