import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { databaseBytes } from '../support/hosted-tools.js';
import { eventually, serve, user } from '../support/server/serve.js';
import { tinyModel } from '../support/tiny-model.js';

it("removes a deletion's text, responses, pages and transcripts, and leaves the others", async () => {
  const server = await serve([tinyModel()]);
  onTestFinished(server.stop);
  const { responses, conversations } = server.client;
  // Each text has a system prompt of its own, so that it shares no page with another.
  const ask = (name: string, more = {}) =>
    responses.create({
      instructions: name.repeat(9),
      input: name.repeat(9),
      temperature: 0,
      max_output_tokens: 4,
      ...more,
    });
  const saved = () =>
    readdirSync(join(server.stateFolder, 'kv'), { recursive: true, withFileTypes: true })
      .filter((entry) => entry.isFile())
      .map((entry) => join(entry.parentPath, entry.name))
      .sort();
  /** In whole pages, because all prompts start with the same few tokens. */
  const cachedPages = async (name: string) =>
    (await ask(name, { store: false })).usage.input_tokens_details.cached_tokens >> 5;
  const whenSaved = async (count: number) => {
    await eventually(() => expect(saved().filter((file) => !file.includes('~')).length).toBeGreaterThanOrEqual(count));
    return saved();
  };
  const pagesOf = ({ usage }) => Math.ceil((usage.total_tokens - 1) / 32);

  const kept = await ask('kept ');
  const others = await whenSaved(pagesOf(kept));
  const first = await ask('chained ');
  const second = await ask('chained ', { previous_response_id: first.id });
  const resent = await ask('chained ', { input: [user('chained '.repeat(9)), ...first.output, user('again')] });
  const { id: conversation } = await conversations.create({});
  const joined = await ask('joined ', { conversation });
  const named = await ask('named ', { session_id: 'mine' });
  await whenSaved(others.length + pagesOf(second) + pagesOf(joined) + pagesOf(named) + 1);
  const texts = /chained|joined|named/g;
  expect(new Set(databaseBytes(server).match(texts)).size).toBe(3);

  for (const { id } of [first, second, resent, named]) await responses.delete(id);
  await conversations.delete(conversation);
  expect(databaseBytes(server).match(texts)).toBeNull();
  expect(saved()).toEqual(others);
  await expect(responses.retrieve(joined.id)).rejects.toMatchObject({ status: 404 });
  for (const name of ['chained ', 'joined ', 'named ']) expect(await cachedPages(name)).toBe(0);
  expect(await cachedPages('kept ')).toBeGreaterThan(0);
});
