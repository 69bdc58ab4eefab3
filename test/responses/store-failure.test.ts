import { join } from 'node:path';
import Sqlite from 'libsql';
import { expect, it, onTestFinished } from 'vitest';
import { serveScripted } from '../support/server/scripted-worker.js';
import { eventually } from '../support/server/serve.js';

it('shows a response whose end could not be stored as failed, and stores that once it can', async () => {
  const server = await serveScripted();
  const database = new Sqlite(join(server.stateFolder, 'responses.sqlite'));
  onTestFinished(() => server.stop().finally(() => database.close()));
  database.exec(`PRAGMA busy_timeout = 5000;
    CREATE TRIGGER full_disk BEFORE UPDATE ON responses BEGIN SELECT RAISE(ABORT, 'the disk is full'); END`);
  const stored = () => database.prepare("SELECT object ->> 'status' FROM responses").pluck().all();

  expect(await server.refusal({ input: 'Hi' }, {}, '/v1/responses')).toMatchObject({ code: 'store_failed' });
  const id = await eventually(() => server.log('store_failed')[0].id);
  const failed = { status: 'failed', error: { message: expect.stringContaining('the disk is full') } };
  expect(await server.client.responses.retrieve(id)).toMatchObject(failed);
  expect(stored()).toEqual(['in_progress']);

  database.exec('DROP TRIGGER full_disk');
  await eventually(() => expect(stored()).toEqual(['failed']));
  expect(await server.client.responses.retrieve(id)).toMatchObject(failed);
});
