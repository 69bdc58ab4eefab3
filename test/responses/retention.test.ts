import { join } from 'node:path';
import Sqlite from 'libsql';
import { expect, it, onTestFinished } from 'vitest';
import { databaseBytes } from '../support/hosted-tools.js';
import { serveScripted } from '../support/server/scripted-worker.js';
import { eventually, scratchFolder } from '../support/server/serve.js';

const statusOf = async ({ url }, path: string) => (await fetch(`${url}/v1/${path}`)).status;

it('deletes old responses only with --keep-responses, and keeps what a newer one builds on', async () => {
  const state = scratchFolder();
  onTestFinished(state.remove);
  const start = (...flags: string[]) => serveScripted(['--state-dir', state.path, ...flags]);
  const first = await start();
  const create = async (body: object) => (await first.client.responses.create(body)).id;
  const { id: conversation } = await first.client.conversations.create();
  const parent = await create({ input: 'Needed later.' });
  const child = await create({ input: 'Recent.', previous_response_id: parent });
  const joined = await create({ input: 'In a conversation.', conversation });
  const alone = [];
  while (alone.length < 60) alone.push(await create({ input: 'Obsolete.' }));
  await first.stop();
  const database = new Sqlite(join(state.path, 'responses.sqlite'));
  database
    .prepare('UPDATE responses SET created_at = created_at - (CASE id WHEN ? THEN 29 ELSE 31 END) * 86400')
    .run(child);
  database.close();

  const keeping = await start();
  expect(await statusOf(keeping, `responses/${alone[0]}`).finally(keeping.stop)).toBe(200);

  const expiring = await start('--keep-responses', '30');
  try {
    await eventually(() => expect(expiring.log('responses_expired')).toMatchObject([{ deleted: 62 }]));
    const statuses = [parent, joined, alone[59], child].map((id) => statusOf(expiring, `responses/${id}`));
    expect(await Promise.all(statuses)).toEqual([404, 404, 404, 200]);
    expect((await expiring.client.conversations.items.list(conversation)).data).toHaveLength(2);
    await expiring.client.responses.create({ input: 'On.', previous_response_id: child });
    expect(expiring.worker.prompt).toContain('Needed later.');
  } finally {
    await expiring.stop();
  }
  expect(databaseBytes({ stateFolder: state.path })).not.toContain('Obsolete.');
});

it('drops the events of the oldest background responses past --background-memory, and not the responses', async () => {
  const server = await serveScripted(['--background-memory', '82KiB']);
  onTestFinished(server.stop);
  const ids = [];
  const run = async (text: string) => {
    server.worker.say({ text, bundle: 5000 });
    const events = await (await server.post('/v1/responses', { input: 'Hi', background: true, stream: true })).text();
    ids.push(/resp_\w+/.exec(events)[0]);
  };
  const statuses = (query = '') => Promise.all(ids.map((id) => statusOf(server, `responses/${id}${query}`)));
  while (ids.length < 4) await run('a'.repeat(3000));
  expect(await statuses('?stream=true')).toEqual([400, 400, 200, 200]);
  await run('a'.repeat(30_000));
  expect(await statuses('?stream=true')).toEqual([400, 400, 400, 400, 200]);
  expect(await statuses()).toEqual(Array(5).fill(200));
});
