import { expect, it } from 'vitest';
import { BINARY_NOTE, withoutBinary } from '../../src/tools/binary.js';

const LINE = 'QUJD'.repeat(19);
const START = `iVBORw0KGgo${LINE}`;
const LINES = 400_000;

it.each([
  ['in one line', () => `${START}${LINE.repeat(LINES)}`],
  ['in a data URL', () => `data:image/x-other;base64,${LINE.repeat(LINES)}`],
  ['in wrapped lines', () => `${START}\n${`${LINE}\n`.repeat(LINES)}${START}\r\nQQ==`],
])('leaves out 30 MB of base64 %s, and keeps the text around it', (_, image) => {
  const kept = withoutBinary(`Here: ${image()}\nThanks\nAnd ${START}.`);
  expect(kept.slice(0, 200)).toBe(`Here: ${BINARY_NOTE}\nThanks\nAnd ${BINARY_NOTE}.`);
});

it('keeps JSON text JSON', () => {
  const text = JSON.stringify({ b64_json: LINE.repeat(LINES), quote: `"${START}\n${LINE}"` });
  expect(JSON.parse(withoutBinary(text))).toEqual({ b64_json: BINARY_NOTE, quote: `"${BINARY_NOTE}"` });
});
