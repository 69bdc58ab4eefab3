import { afterEach, expect, test, vi } from 'vitest';
import { GrammarError, type GrammarLimits, type Grammars } from '../../src/worker/grammar/contract.js';
import { createGrammars } from '../../src/worker/grammar/index.js';
import { admits, allowed, encode, vocabulary } from './support.js';

const tag = (format: object) => JSON.stringify({ type: 'structural_tag', format });
const exactly = (value: string) => tag({ type: 'const_string', value });
/** XGrammar's analysis is quadratic in the number of rules: this takes minutes. */
const endless = tag({
  type: 'grammar',
  grammar: `root ::= r0\n${Array.from({ length: 200_000 }, (_none, at) => `r${at} ::= "a" r${at + 1} | "b"\n`).join('')}r200000 ::= "c"`,
});

let grammars: Grammars;
function start(limits?: GrammarLimits, load = () => vocabulary) {
  grammars = createGrammars(load, { compileMs: 100_000, ...limits });
}
afterEach(() => {
  vi.useRealTimers();
  return grammars.close();
});

test('the vocabulary is read once, at the first grammar', async () => {
  const load = vi.fn(() => vocabulary);
  start({}, load);
  expect(load).not.toHaveBeenCalled();
  expect(await admits(await grammars.open(exactly('a')), ['a'])).toBe(true);
  expect(await admits(await grammars.open(exactly('b')), ['a'])).toBe(false);
  expect(load).toHaveBeenCalledOnce();
});

test('a matcher rolls back, also over stop tokens, and refuses a forbidden token', async () => {
  start();
  const matcher = await grammars.open(exactly('xyz'));
  const [x, y, z] = encode(['xyz']);
  expect(allowed(await matcher.nextMask([x, y]))).toEqual([z]);
  matcher.rollBack(2);
  expect(allowed(await matcher.nextMask([]))).toEqual([x]);
  expect(allowed(await matcher.nextMask([x, y, z, 0, 0]))).toEqual([0]);
  matcher.rollBack(3);
  expect(allowed(await matcher.nextMask([]))).toEqual([z]);
  await expect(matcher.nextMask([x])).rejects.toThrow(`does not allow token ${x}`);
});

test.each([
  ['', ['x']],
  ['xy', ['x', 'y', 'z']],
  ['xaz', ['x', 'y']],
  ['a', ['x']],
])('the draft %j gets a mask for each row that the grammar can reach, and is taken back', async (draft, rows) => {
  start();
  const matcher = await grammars.open(exactly('wxyz'));
  const masks = await matcher.masksAlong(encode(['w']), encode([draft]));
  expect(masks.map(allowed)).toEqual(rows.map((letter) => encode([letter])));
  expect(allowed(await matcher.nextMask([]))).toEqual(encode(['x']));
});

test('a compilation is killed at its limit, while a running request goes on', async () => {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  start({ compileMs: 10_000 });
  const running = await grammars.open(exactly('xy'));
  const [x, y] = encode(['xy']);
  let outcome: unknown;
  grammars.open(endless).catch((error) => {
    outcome = error;
  });
  while (outcome === undefined) {
    expect(allowed(await running.nextMask([]))).toEqual([x]);
    vi.advanceTimersByTime(10);
  }
  expect(outcome).toBeInstanceOf(GrammarError);
  expect(String(outcome)).toContain('more than 10 s');
  expect(allowed(await running.nextMask([x]))).toEqual([y]);
  expect(await admits(await grammars.open(exactly('b')), ['b'])).toBe(true);
});

test('bad grammars are refused with their cause, and leave no damage', async () => {
  start();
  const bad = ['{', tag({ type: 'nonsense' }), tag({ type: 'grammar', grammar: 'root ::= missing' })];
  // About twenty failures would break one instance of XGrammar for good.
  const rounds = process.env.REKINDLE_FULL ? 24 : 3;
  for (let round = 0; round < rounds; round++)
    await expect(grammars.open(bad[round % 3])).rejects.toThrow(GrammarError);
  await expect(grammars.open(bad[2])).rejects.toThrow(/missing/);
  expect(await admits(await grammars.open(exactly('a')), ['a'])).toBe(true);
});

test('with every thread in use, a cached grammar opens at once and a new one waits or is aborted', async () => {
  start({ threads: 1 });
  const first = await grammars.open(exactly('a'));
  const abort = new AbortController();
  const abandoned = grammars.open(exactly('c'), abort.signal);
  const opened = vi.fn((matcher) => matcher);
  const waiting = grammars.open(exactly('b')).then(opened);
  expect(await admits(await grammars.open(exactly('a')), ['a'])).toBe(true);
  abort.abort(new Error('gone'));
  await expect(abandoned).rejects.toThrow('gone');
  expect(opened).not.toHaveBeenCalled();
  first.release();
  expect(await admits(await waiting, ['b'])).toBe(true);
});

test('a grammar that has left the cache is compiled again', async () => {
  start({ threads: 1 });
  for (const value of [...Array(40).keys(), 0]) {
    expect(await admits(await grammars.open(exactly(`${value}`)), [`${value}`])).toBe(true);
  }
});

test('closing fails what is waiting', async () => {
  start();
  const refused = expect(grammars.open(endless)).rejects.toThrow('closed');
  await grammars.close();
  await refused;
});
