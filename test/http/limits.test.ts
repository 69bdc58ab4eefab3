/** Every limit at its default, but for the two times, on a real worker. */
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { GRAMMAR_SECONDS, LIMIT_CASES, overfillQueue, SPINNING_TEMPLATE, send } from '../../bench/limits/cases.js';
import { scratchFolder, serve, user } from '../support/server/serve.js';
import { writeFiles } from '../support/tiny-model.js';
import { tinyVisionFolder } from '../support/tiny-vision.js';

const folder = scratchFolder();
const model = writeFiles(join(folder.path, 'model'), tinyVisionFolder('smolvlm'));
const start = (...flags: string[]) =>
  serve([model, '--threads', '1', '--chat-template', folder.file('spin.jinja', SPINNING_TEMPLATE), ...flags]);

let server: Awaited<ReturnType<typeof serve>>;
beforeAll(async () => {
  server = await start('--template-timeout', '1', '--grammar-timeout', GRAMMAR_SECONDS);
});
afterAll(() => server.stop().finally(folder.remove));

it.each(LIMIT_CASES)('$flag refuses $name', async (each) => {
  const { status, message } = await send(server.url, each);
  expect(message).toContain(`(${each.flag})`);
  expect([400, 413]).toContain(status);
  expect(message).toMatch(/limit of \d|\d-byte limit/);
});

it('goes on serving after them', async () => {
  expect((await server.chat({ messages: [user('Hi')], max_tokens: 2 })).usage.completion_tokens).toBeGreaterThan(0);
});

it('--max-waiting refuses one more', async () => {
  const patient = await start('--template-timeout', '100', '--stop-timeout', '1');
  const answer = await overfillQueue(patient.url).finally(() => patient.stop());
  expect(answer).toMatchObject({ status: 429, message: expect.stringMatching(/256.*--max-waiting/) });
});
