import { expect, it } from 'vitest';
import { RecentOutput } from '../../src/api/responses/state/recent.js';

it('drops the least recently used output past its budget', () => {
  const recent = new RecentOutput(25_000);
  const item = (id: string) => ({ type: 'message', id, role: 'assistant', content: 'x'.repeat(10_000) });
  const known = (...ids: string[]) => recent.recall(ids.map(item), undefined).map((entry) => entry?.item.id);
  for (const id of ['a', 'b']) recent.remember([], [{ item: item(id) }], undefined);
  expect(known('a')).toEqual(['a']);
  recent.remember([], [{ item: item('c') }], undefined);
  expect(known('a', 'b', 'c')).toEqual(['a', undefined, 'c']);
});
