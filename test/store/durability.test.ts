import { copyFileSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import Sqlite from 'libsql';
import { expect, it, onTestFinished } from 'vitest';
import { packageRoot } from '../../src/paths.js';
import { databaseBytes } from '../support/hosted-tools.js';
import { responsesOf } from '../support/responses.js';
import { gate, serveScripted } from '../support/server/scripted-worker.js';
import { eventually, launch, scratchFolder } from '../support/server/serve.js';
import { tinyModel } from '../support/tiny-model.js';

function stateFolder() {
  const folder = scratchFolder();
  onTestFinished(folder.remove);
  const start = async (facts = {}) => {
    const server = await serveScripted(['--state-dir', folder.path], facts);
    onTestFinished(server.stop);
    return { ...server, api: responsesOf(server) };
  };
  return { ...folder, start, database: join(folder.path, 'responses.sqlite') };
}

it('keeps every acknowledged response through kill -9, and leaves none in progress', async () => {
  const state = stateFolder();
  const [first, bystander] = await Promise.all([state.start(), state.start({ tokenCount: 7 })]);
  for (const server of [first, bystander]) server.worker.say({ text: 'never', hold: true });
  const interrupted = await first.api.whole({ input: 'wait', background: true });
  const elsewhere = await bystander.api.whole({ input: 'wait', background: true });
  const { id: conversation } = await first.api.client.conversations.create({});

  const acknowledged = [];
  first.worker.improvise = () => ({ text: '<think>hm</think>ok', bundle: 99 });
  const writers = Array.from({ length: 8 }, async (_, writer) => {
    for (;;)
      acknowledged.push(await first.api.whole({ input: 'x', conversation: writer === 0 ? conversation : undefined }));
  });
  const ended = Promise.allSettled(writers);
  await eventually(() => expect(acknowledged.length).toBeGreaterThan(40));
  first.child.kill('SIGKILL');
  await ended;

  const second = await state.start();
  const { responses, conversations } = second.api.client;
  const database = new Sqlite(state.database);
  const unfinished = database
    .prepare("SELECT id FROM responses WHERE object ->> 'status' IN ('queued', 'in_progress')")
    .all();
  expect(unfinished).toEqual([{ id: elsewhere.id }]);
  expect(database.prepare('PRAGMA integrity_check').all()).toEqual([{ integrity_check: 'ok' }]);
  for (const response of acknowledged) expect(await responses.retrieve(response.id)).toEqual(response);
  expect(await responses.retrieve(interrupted.id)).toMatchObject({ status: 'failed', error: { code: 'server_error' } });
  const { data } = await conversations.items.list(conversation, { limit: 100 });
  expect(data.length % 3).toBe(0);
  expect(data.length).toBeGreaterThanOrEqual(3 * acknowledged.filter((response) => response.conversation).length);

  // The tokens come back after the restart, but not for a model with another vocabulary.
  const { id } = acknowledged.findLast((response) => !response.conversation);
  for (const server of [second, bystander]) await server.api.whole({ input: 'more', previous_response_id: id });
  expect(second.worker.prompt).toContain('assistant\n⟦<think>hm</think>ok⟧');
  expect(bystander.worker.prompt).toContain('assistant\nok');

  bystander.child.kill('SIGKILL');
  await bystander.exited;
  expect(await responses.retrieve(elsewhere.id)).toMatchObject({ status: 'failed' });
});

it('keeps the file private, and leaves nothing of a deleted chain or a refused request', async () => {
  const state = stateFolder();
  const { api, worker, stop } = await state.start();
  const first = await api.whole({ input: 'one' });
  const second = await api.whole({ input: 'two', previous_response_id: first.id });
  for (const { id } of [first, second]) await api.client.responses.delete(id);
  expect(await api.refusal({ input: 'x'.repeat(5000) })).toMatchObject({ code: 'context_length_exceeded' });
  const rows = (table: string) => new Sqlite(state.database).prepare(`SELECT * FROM ${table}`).all();
  expect([...rows('responses'), ...rows('items')]).toEqual([]);

  worker.say({ text: 'Half', hold: true });
  await api.whole({ input: 'wait', background: true });
  await stop();
  expect(JSON.parse(rows('responses')[0].object)).toMatchObject({ status: 'failed' });
  expect(statSync(state.database).mode & 0o077).toBe(0);
  expect(readdirSync(join(state.path, 'servers'))).toEqual([]);
});

it('leaves all in the one file when it stops, and no trace of what was deleted', async () => {
  const state = stateFolder();
  const { api, stop } = await state.start();
  const { id } = await api.whole({ input: 'stays' });
  await api.client.responses.delete((await api.whole({ input: 'regretted' })).id);
  await stop();
  const copy = stateFolder();
  copyFileSync(state.database, copy.database);
  expect(new Sqlite(copy.database).prepare('SELECT id FROM responses').all()).toEqual([{ id }]);
  expect(databaseBytes({ stateFolder: state.path })).not.toContain('regretted');
});

it('answers /health while another process holds the lock, and writes once it is free', async () => {
  const state = stateFolder();
  const { api, url, worker } = await state.start();
  const { open, opened } = gate();
  worker.say({ text: 'Held', hold: opened });
  const ending = api.whole({ input: 'ends' });
  await eventually(() => expect(worker.requests).toHaveLength(1));
  const other = new Sqlite(state.database);
  other.exec('PRAGMA busy_timeout = 5000; BEGIN IMMEDIATE');
  open();
  const writes = [ending, api.whole({ input: 'begins' }), api.client.conversations.create({})];
  let settled = 0;
  for (const write of writes) void write.finally(() => settled++);
  await api.whole({ input: 'reads only', store: false });
  for (const _ of [1, 2, 3]) expect((await sleep(30).then(() => fetch(`${url}/health`))).status).toBe(200);
  expect(settled).toBe(0);
  other.exec('ROLLBACK');
  expect(await Promise.all(writes)).toMatchObject([{ output_text: 'Held' }, { output_text: 'ok' }, {}]);
});

it('opens a store of version 1 whole, and can delete from it', async () => {
  const state = stateFolder();
  new Sqlite(state.database).exec(readFileSync(join(packageRoot, 'test/fixtures/store/version-1.sql'), 'utf8'));
  const { api, worker } = await state.start();
  const { responses, conversations } = api.client;
  expect(await responses.retrieve('resp_2')).toMatchObject({ previous_response_id: 'resp_1', output_text: 'Second.' });
  await api.whole({ input: 'three', previous_response_id: 'resp_2' });
  expect(worker.prompt).toMatch(/one.*First\..*two.*Second\..*three/s);
  expect(worker.last.sessionId).toBe('resp_1');
  expect((await conversations.items.list('conv_1')).data).toHaveLength(2);

  await conversations.delete('conv_1');
  await expect(responses.retrieve('resp_3')).rejects.toMatchObject({ status: 404 });
  expect(worker.journal.at(-1)).toBe('forget conv_1');
  expect(databaseBytes({ stateFolder: state.path })).not.toContain('Joined.');
});

it('waits for another server that is making the file, and names the cause when a write fails', async () => {
  const state = stateFolder();
  const other = new Sqlite(state.database);
  other.exec('BEGIN IMMEDIATE');
  const [{ api }] = await Promise.all([state.start(), sleep(2500).then(() => other.exec('ROLLBACK'))]);
  // The server may still be in the write with which it starts.
  other.exec('PRAGMA busy_timeout = 10000');
  other.exec("CREATE TRIGGER full BEFORE INSERT ON items BEGIN SELECT RAISE(ABORT, 'no room'); END");
  expect(await api.refusal({ input: 'x' })).toMatchObject({ status: 500, message: expect.stringContaining('no room') });
  expect(await api.whole({ input: 'x', store: false })).toMatchObject({ status: 'completed' });
});

it('stores in memory, and says so, if the default folder cannot be made; a folder that was asked for must work', async () => {
  const blocked = stateFolder().file('a-file', '');
  const server = await serveScripted([], {}, { XDG_STATE_HOME: blocked });
  onTestFinished(server.stop);
  expect(server.stdout).toContainEqual(expect.stringMatching(/^Note .*only in memory.*ENOTDIR.*--state-dir/));
  const api = responsesOf(server);
  const { id } = await api.whole({ input: 'one' });
  await api.whole({ input: 'two', previous_response_id: id });
  expect(server.worker.prompt).toMatch(/one.*two/s);

  const { status, stderr } = await launch(['serve', tinyModel(), '--port', '0', '--state-dir', join(blocked, 'state')])
    .exited;
  expect({ status, stderr }).toEqual({ status: 1, stderr: [expect.stringContaining('ENOTDIR')] });
});

it.each([
  [
    'a newer format',
    (path) => new Sqlite(path).exec('PRAGMA user_version = 3'),
    /format is version 3.*up to version 2/,
  ],
  ['a file that is no database', (_, state) => state.file('responses.sqlite', 'notes '.repeat(99)), /not a database/],
])('refuses %s, and leaves it as it is', async (_, write, cause) => {
  const state = stateFolder();
  write(state.database, state);
  const before = readFileSync(state.database);
  const { status, stderr } = await launch(['serve', tinyModel(), '--port', '0', '--state-dir', state.path]).exited;
  expect({ status, stderr }).toEqual({ status: 1, stderr: [expect.stringMatching(cause)] });
  expect(readFileSync(state.database)).toEqual(before);
});
