import { join } from 'node:path';
import Sqlite from 'libsql';
import { expect, it, onTestFinished, vi } from 'vitest';
import { Database, IN_MEMORY, REBUILD } from '../../src/store/database.js';
import { scratchFolder } from '../support/server/serve.js';

it('rebuilds once for a burst of deletions', async () => {
  const database = new Database(IN_MEMORY);
  const exec = vi.spyOn(Sqlite.prototype, 'exec');
  onTestFinished(() => exec.mockRestore());
  await Promise.all(
    Array.from({ length: 20 }, () => [database.write(() => database.askForRebuild()), database.scrub()]).flat(),
  );
  expect(exec.mock.calls.filter(([sql]) => sql === REBUILD)).toHaveLength(1);
});

it('rebuilds a large store at the stop, unless the time runs out', async () => {
  const state = scratchFolder();
  onTestFinished(state.remove);
  const database = new Database(join(state.path, 'responses.sqlite'));
  await database.write(() => {
    database.run("INSERT INTO settings VALUES ('large', hex(zeroblob(5000000)))");
    database.askForRebuild();
  });
  await database.scrub();
  const names = () => database.all('SELECT name FROM settings ORDER BY name').map(({ name }) => name);
  database.finish(20);
  expect(names()).toEqual(['large', 'needs_rebuild', 'secret']);
  database.finish(60_000);
  expect(names()).toEqual(['large', 'secret']);
});
