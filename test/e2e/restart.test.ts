/** Saved KV, through real servers that are stopped and started again. */
import { readdirSync, readFileSync, statSync, truncateSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, expect, it } from 'vitest';
import { scratchFolders } from '../checkpoint/scratch.js';
import { dataUrl, imagePart, noisy, png, textPart } from '../images/pictures.js';
import { eventually, type Server, serve, user } from '../support/server/serve.js';
import { tinyDraftFiles } from '../support/tiny-draft.js';
import { tinyModel, tinyTokens } from '../support/tiny-model.js';
import { tinyVisionGgufs } from '../support/tiny-vision.js';

const scratch = scratchFolders();
const servers: Server[] = [];
afterEach(() => Promise.all(servers.splice(0).map((server) => server.stop())));

async function start(model: string, state: string, flags: string[] = [], env: object = {}) {
  const threads = flags.includes('--threads') ? [] : ['--threads', '1'];
  const server = await serve([model, '--device', 'cpu', '--state-dir', state, ...threads, ...flags], env);
  servers.push(server);
  return server;
}

const lettersOnly = Object.fromEntries([...'vwxyz'].map((letter) => [tinyTokens.indexOf(letter), 100]));
const prose = { max_tokens: 40, logit_bias: lettersOnly, temperature: 2, seed: 1, logprobs: true, top_logprobs: 3 };
const story = (name: string) => [user(`The tale of ${name}. `.repeat(12))];
const ask = (server: Server, messages: object[], more: object = {}) => server.chat({ messages, ...prose, ...more });
const saved = (server: Server) => eventually(async () => expect((await server.workerStats()).disk.saving).toBe(false));

function filesUnder(state: string) {
  const paths = readdirSync(join(state, 'kv'), { recursive: true }).map((path) => join(state, 'kv', path));
  return paths.filter((path) => statSync(path).isFile());
}
const pagesUnder = (state: string) => filesUnder(state).filter((path) => /\.\d$/.test(path));

const copyOfTinyModel = () =>
  scratch(Object.fromEntries(readdirSync(tinyModel()).map((name) => [name, readFileSync(join(tinyModel(), name))])));

const picture = imagePart(dataUrl(await png(noisy(140, 84))));
it.each([
  ['a draft model', () => tinyModel(), ['--draft-path', tinyModel({ family: 'qwen2' })], []],
  ['windows and 8-bit KV', () => tinyModel({ family: 'gpt_oss' }), ['--kv-type', 'q8_0'], []],
  [
    'windows, an image and a DFlash draft',
    () => scratch({ ...tinyVisionGgufs('muse'), ...tinyDraftFiles({ layout: 'gguf' }) }),
    [],
    [picture],
  ],
])('restores a turn with %s, with the bits and guesses of a cold one', async (_, makeModel, more, parts) => {
  const [model, state, flags] = [makeModel(), scratch({}), [...more, '--draft-length', '3']];
  const [first, cold] = await Promise.all([
    start(model, state, flags),
    start(model, state, [...flags, '--no-warm-resume']),
  ]);
  const messages: object[] = [user([...parts, textPart('A long story. '.repeat(20))])];
  const { choices, usage } = await ask(first, messages);
  messages.push(choices[0].message, user('And then?'));
  await first.stop();

  const second = await start(model, state, [...flags, '--threads', '2']);
  const [reply, expected] = await Promise.all([ask(second, messages), ask(cold, messages)]);
  expect(expected.timings.cached_tokens).toBe(0);
  expect(reply.timings.reuse_reason).toBe('restored');
  expect(reply.timings.restored_tokens).toBeGreaterThanOrEqual(usage.prompt_tokens);
  expect(reply.choices).toEqual(expected.choices);
  expect(reply.timings.accepted_tokens).toBe(expected.timings.accepted_tokens);
  expect((await second.workerStats()).encodedPictures).toBe(0);
  expect((await ask(second, messages)).timings.reuse_reason).toBe('equal');
});

it("splices a session's replies after a restart, and deletes what it alone has saved", async () => {
  const state = scratch({});
  const first = await start(tinyModel(), state);
  // Random bytes are no text, so only the generated ids give the same prompt again.
  const session = { session_id: 's', logit_bias: {}, ignore_eos: true };
  const { choices, usage } = await ask(first, story('Ann'), session);
  await ask(first, story('Bo'));
  await first.stop();
  for (const path of readdirSync(state, { recursive: true })) expect(statSync(join(state, path)).mode & 0o077).toBe(0);

  const second = await start(tinyModel(), state);
  const { timings } = await ask(second, [...story('Ann'), choices[0].message, user('More.')], session);
  expect(timings).toMatchObject({ reuse_reason: 'restored', restored_tokens: usage.total_tokens - 1 });
  await second.stop();

  const third = await start(tinyModel(), state);
  await fetch(`${third.url}/v1/sessions/s`, { method: 'DELETE' });
  expect(readdirSync(join(state, 'kv', 'transcripts'))).toEqual([]);
  expect((await ask(third, story('Ann'))).timings.cached_tokens).toBeLessThan(32);
  expect((await ask(third, story('Bo'))).timings.prefill_tokens).toBe(1);
});

it('sets damaged files aside with a reason, runs cold, and saves them anew', async () => {
  const state = scratch({});
  const first = await start(tinyModel(), state);
  const expected = await ask(first, story('Cy'), { session_id: 's' });
  await first.stop();
  for (const path of pagesUnder(state)) {
    const bytes = readFileSync(path);
    bytes[1000] ^= 1;
    writeFileSync(path, bytes);
  }
  truncateSync(
    filesUnder(state).find((path) => path.includes('transcripts')),
    200,
  );

  const second = await start(tinyModel(), state);
  const reply = await ask(second, story('Cy'), { session_id: 's' });
  expect(reply.timings).toMatchObject({ reuse_reason: 'new', cached_tokens: 0 });
  expect(reply.choices).toEqual(expected.choices);
  await eventually(() => expect(second.log('worker_output')[0].line).toMatch(/set aside.*does not match its checksum/));
  expect(second.log('transcript_set_aside')[0].reason).toMatch(/checksum/);
  expect(readdirSync(join(state, 'kv', 'set-aside'))[0]).toMatch(/\.damaged$/);
  await second.stop();

  expect((await ask(await start(tinyModel(), state), story('Cy'))).timings.prefill_tokens).toBe(1);
});

it('shares a folder between running servers, but only KV with the same bits', async () => {
  const state = scratch({});
  const model = copyOfTinyModel();
  const [writer, same, ...others] = await Promise.all([
    start(model, state),
    start(model, state, ['--max-context', '1000', '--quantize', 'q8_0']),
    start(model, state, ['--quantize', 'q4_0']),
    start(model, state, [], { REKINDLE_CPU: 'portable-rounded' }),
    start(model, state, ['--kv-type', 'q8_0']),
    start(model, state, ['--kv-disk', '0']),
  ]);
  await ask(writer, story('Di'));
  await saved(writer);
  const { disk } = await writer.workerStats();
  expect(disk.savedPages).toBe(pagesUnder(state).length);
  expect((await ask(same, story('Di'))).timings).toMatchObject({ reuse_reason: 'restored', prefill_tokens: 1 });
  for (const other of others) expect((await ask(other, story('Di'))).timings.cached_tokens).toBe(0);
});

it('runs cold when the weights or their configuration have changed, and keeps the transcript', async () => {
  const [state, model] = [scratch({}), copyOfTinyModel()];
  const [weights, config] = [join(model, 'model.safetensors'), join(model, 'config.json')];
  const turn = async () => {
    const server = await start(model, state);
    const { timings } = await ask(server, story('Flo'), { session_id: 's' });
    await server.stop();
    return { cached: timings.cached_tokens, lines: server.log('worker_output').map(({ line }) => line) };
  };
  utimesSync(weights, 1, 1);
  await turn();
  // As an image builder leaves a file that it has replaced. Here no weight differs, so no probe could tell.
  writeFileSync(weights, readFileSync(weights));
  utimesSync(weights, 1, 1);
  expect(await turn()).toEqual({ cached: 0, lines: [] });
  writeFileSync(config, JSON.stringify({ ...JSON.parse(readFileSync(config, 'utf8')), rope_theta: 20_000.001 }));
  expect(await turn()).toEqual({ cached: 0, lines: [expect.stringMatching(/computed again.*other arithmetic/)] });

  // Every release must look for this session's transcript under this name.
  const transcripts = filesUnder(state).filter((path) => path.includes('transcripts'));
  const name = '043a718774c572bd8a25adbeb1bfcd5c/994fb1fbc5b33010204a3ad020da8e00';
  expect(transcripts).toEqual([join(state, 'kv', 'transcripts', name)]);
});

it('serves on when nothing can be saved', async () => {
  const state = scratch({ kv: 'a file in the way' });
  const server = await start(tinyModel(), state);
  await ask(server, story('Ed'), { session_id: 's' });
  await saved(server);
  await eventually(() => expect(server.log('worker_output')[0].line).toMatch(/KV cannot be saved/));
  expect(server.log('transcript_file_failed')).toHaveLength(1);
  expect((await ask(server, story('Ed'), { session_id: 's' })).timings.reuse_reason).toBe('equal');
});
