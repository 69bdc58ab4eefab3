import fc from 'fast-check';
import { expect, it } from 'vitest';
import { StopStrings } from '../../src/turn/stop-strings.js';

const text = (minLength: number, maxLength: number) =>
  fc.string({ unit: fc.constantFrom('a', 'b', '😀'), minLength, maxLength });

it('cuts at the earliest stop string, however the text is split', () => {
  const property = fc.property(fc.array(text(0, 4)), fc.array(text(1, 5), { maxLength: 3 }), (pieces, stops) => {
    const whole = pieces.join('');
    const starts = stops.map((stop) => whole.indexOf(stop)).filter((start) => start >= 0);
    const cutter = new StopStrings(stops);
    const shown = pieces.map((piece) => cutter.push(piece)).join('') + cutter.flush();
    expect(shown).toBe(whole.slice(0, Math.min(...starts)));
    expect(cutter.hit !== undefined).toBe(starts.length > 0);
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
});

it('holds back no more than it must', () => {
  const cutter = new StopStrings(['HALT']);
  expect(['go HA', 'L', 'L on'].map((piece) => cutter.push(piece))).toEqual(['go ', '', 'HALL on']);
});
