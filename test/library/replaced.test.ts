import { pino } from 'pino';
import { expect, it, vi } from 'vitest';
import { newEntry } from '../../src/library/entry.js';
import { Library } from '../../src/library/library.js';
import { SERVE_DEFAULTS } from '../../src/settings/flags.js';

const journal = vi.hoisted(() => []);
vi.mock('../../src/turn/service.js', () => ({ closeTurnService: async ({ path }) => journal.push(`stop ${path}`) }));

it('stops a pinned model whose name has come to mean another file, but never under a lease', async () => {
  let path = 'first';
  const library = new Library({
    ...{ swaps: false, maxLoaded: 1, maxWaiting: 8, log: pino({ level: 'silent' }) },
    scan: () => [newEntry('ollama', 'x', path, { isPinned: true })],
    settingsOf: () => SERVE_DEFAULTS,
    async open(entry) {
      journal.push(`load ${entry.path}`);
      return { path: entry.path, supervisor: { isUp: true }, facts: {} };
    },
  });
  const leaseOf = (file: string) => {
    path = file;
    library.rescan();
    return library.lease('x', new AbortController().signal);
  };
  (await leaseOf('first')).release();
  const second = await leaseOf('second');
  (await leaseOf('third')).release();
  expect(journal).toEqual(['load first', 'stop first', 'load second', 'load third']);
  second.release();
  await library.unload('x');
  expect([journal.at(-1), library.loaded.map(({ entry }) => entry.path)]).toEqual(['stop second', ['third']]);
});
