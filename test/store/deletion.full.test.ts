import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { Database } from '../../src/store/database.js';
import { ItemLists } from '../../src/store/items.js';
import { serveScripted } from '../support/server/scripted-worker.js';
import { eventually, scratchFolder } from '../support/server/serve.js';

it('removes the KV after the next start, if the worker was down', async () => {
  const state = scratchFolder();
  onTestFinished(state.remove);
  const first = await serveScripted(['--state-dir', state.path], { savedKv: { folder: state.path, vocabulary: '' } });
  const { id } = await first.client.responses.create({ input: 'regretted' });
  first.worker.close();
  await first.client.responses.delete(id).finally(first.stop);
  expect(first.log('deletion_postponed')).toHaveLength(1);
  const second = await serveScripted(['--state-dir', state.path]);
  onTestFinished(second.stop);
  await eventually(() => expect(second.worker.journal).toEqual([`forget ${id}`]));
});

it('leaves no copy of a row that has moved between pages', async () => {
  const state = scratchFolder();
  onTestFinished(state.remove);
  const path = join(state.path, 'responses.sqlite');
  const database = new Database(path);
  const items = new ItemLists(database);
  let seed = 1;
  const random = () => {
    seed = (seed * 48271) % 2147483647;
    return seed / 2147483647;
  };
  const live = Array.from({ length: 3000 }, (_, at) => `${at}`);
  const entries = live.map((id) => ({ item: { id, text: `<${id}>`.repeat(5 + random() ** 3 * 300) } }));
  await database.write(() => items.append('list', entries));
  await database.write(() => {
    while (live.length > 1000) items.remove('list', live.splice(random() * live.length, 1)[0]);
  });
  const found = () => new Set(readFileSync(path, 'latin1').match(/(?<=<)\d+(?=><)/g));
  await database.scrub();
  expect(found().size).toBeGreaterThan(live.length);
  await database.write(() => database.askForRebuild());
  await database.scrub();
  expect(found()).toEqual(new Set(live));
});
