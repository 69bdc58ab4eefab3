import fc from 'fast-check';
import { expect, it } from 'vitest';
import { canonicalJson, measureJson, readValidJson, tryReadJson, writeJson } from '../../src/turn/json.js';

const depthOf = (value: unknown): number =>
  typeof value === 'object' && value !== null ? 1 + Math.max(0, ...Object.values(value).map(depthOf)) : 0;

it('reads and measures what JSON.parse reads, at any spacing', () => {
  const property = fc.property(fc.jsonValue({ stringUnit: 'binary-ascii' }), fc.nat(2), (value, indent) => {
    const text = JSON.stringify(value, null, indent);
    expect(JSON.parse(writeJson(readValidJson(text)))).toEqual(JSON.parse(text));
    expect(measureJson(text).depth).toBe(depthOf(value));
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});

it('keeps number spelling and key order', () => {
  const text = '{"b": [1.0, -0, 1E+3], "2": 12345678901234567890, "__proto__": "é\\\\"}';
  expect(writeJson(readValidJson(text))).toBe(text);
});

it('compares values, not their spelling, but long integers digit for digit', () => {
  const canonical = (text: string) => canonicalJson(readValidJson(text));
  expect(canonical('{"a":1.0,"b":"\\u00e9"}')).toBe(canonical('{ "b": "é", "a": 1 }'));
  expect(canonical('12345678901234567890')).not.toBe(canonical('12345678901234567891'));
  expect(canonical('[1,2]')).not.toBe(canonical('[2,1]'));
});

it('takes broken or endlessly nested text as no JSON', () => {
  for (const text of ['{"a":', '"', `${'['.repeat(50_000)}${']'.repeat(50_000)}`]) {
    expect(tryReadJson(text)).toBeUndefined();
  }
});
