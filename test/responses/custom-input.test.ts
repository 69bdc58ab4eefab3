import fc from 'fast-check';
import { expect, it } from 'vitest';
import { CustomInput } from '../../src/api/openai/custom-tools.js';

function read(pieces: string[]): string[] {
  const input = new CustomInput();
  return [...pieces.map((piece) => input.push(piece)), input.end()];
}

it('decodes what JSON.parse does, in whole characters, wherever the text is cut', () => {
  const escaped = (json: string) =>
    json.replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);
  const text = fc.string({ unit: fc.constantFrom('a', 'u', '"', '\\', '\n', 'é', '😀', '}') });
  fc.assert(
    fc.property(text, fc.boolean(), fc.integer({ min: 1, max: 9 }), (input, isAscii, size) => {
      const json = JSON.stringify({ input, more: 'x' });
      const deltas = read((isAscii ? escaped(json) : json).match(new RegExp(`.{1,${size}}`, 'gu')));
      expect(deltas.join('')).toBe(input);
      expect(deltas.every((delta) => delta.isWellFormed())).toBe(true);
    }),
    { seed: 1, numRuns: 300 },
  );
});

it.each([
  ['{"patch": "text"}', 'text'],
  ['{"a": 1, "input": "text"}', 'text'],
  ['{"a": 1}', '{"a": 1}'],
  ['plain', 'plain'],
  ['{"input": "cut\\', 'cut\\'],
])('loses nothing of %s', (written, input) => expect(read([written]).join('')).toBe(input));
