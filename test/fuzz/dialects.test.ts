/** Model output that is damaged character by character, read with tools whose schemas are damaged too. */
import { expect, it } from 'vitest';
import { type Draw, seeded } from '../../bench/soak/jobs.js';
import { examples } from '../dialects/examples.js';
import { book, byCharacter, type Family, families, parse, piecesOf } from '../dialects/support.js';
import { pick, withOddValue } from './damage.js';

const FIRST_SEED = Number(process.env.FUZZ_SEED ?? 0);
const CASES = Number(process.env.FUZZ_CASES ?? (process.env.REKINDLE_FULL ? 1000 : 200));

const everyOutput: string[] = Object.values(examples).flatMap((rows) => rows.map(([raw]) => raw));
const SCRAPS = [
  ...'{}[]<>":,=\\/|\' \n\r\t\0-.e0é😀\u2028\ufeff',
  ...['\\u', '\\ud800', '\\udc00', '1e999', 'null', '__proto__', 'constructor', '"name":', '"arguments":', '```'],
];

function damagedOutput(draw: Draw, own: string[], { controls }: Family): string {
  const characters = [...pick(draw, own), ...(draw(3) === 0 ? pick(draw, own) : '')];
  const slice = (from: string[]) => from.slice(draw(from.length + 1)).slice(0, 1 + draw(30));
  for (let left = 1 + draw(4); left > 0; left--) {
    const inserted = pick(draw, [
      () => [],
      () => [pick(draw, SCRAPS)],
      () => [pick(draw, controls)],
      () => slice(characters),
      () => slice([...pick(draw, everyOutput)]),
      () => [pick(draw, SCRAPS).repeat(draw(300))],
    ])();
    characters.splice(draw(characters.length + 1), pick(draw, [0, 0, 1, 1, draw(20)]), ...inserted);
  }
  return characters.join('');
}

it.each(Object.entries(families))('%s reads any output, and the same however it is cut', (name, family) => {
  const rows = examples[name] ?? examples.hermes;
  const outputs = rows.map(([raw]) => raw);
  let calls = 0;
  for (let seed = FIRST_SEED; seed < FIRST_SEED + CASES; seed++) {
    const draw = seeded(seed);
    const pieces = piecesOf(family, damagedOutput(draw, outputs, family));
    const tools = [{ name: 'book', parameters: withOddValue(draw, book.parameters) }];
    const options = { ...pick(draw, rows)[2], ...(draw(2) && { tools }) };
    // `parse` throws on events that are out of order, are empty or split a character.
    const whole = parse(family, pieces, options);
    expect(parse(family, byCharacter(pieces), options), `seed ${seed}: ${JSON.stringify(pieces)}`).toEqual(whole);
    calls += whole.calls?.length ?? 0;
  }
  expect(calls).toBeGreaterThan(CASES / 50);
});
