/** Sixteen clients, three models and real workers, with cancels, idle unloads and kills. */
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, it, onTestFinished } from 'vitest';
import { commandOf, descendantsOf, serveForTest } from '../operations/support.js';
import { eventsOf, eventually, scratchFolder } from '../support/server/serve.js';
import { writeFiles } from '../support/tiny-model.js';
import { gguf, homeVariables } from './stores.js';

const MODELS = ['a', 'b', 'c'];
const PROMPTS = ['One day', 'The sea and the sky. '.repeat(8)];
const SEED = Number(process.env.REKINDLE_FUZZ_SEED ?? 1);
/** The patience, and a minute for the loads ahead on a busy machine. */
const LONGEST_WAIT_MS = 90_000;

const step = fc.record({
  model: fc.constantFrom(...MODELS),
  prompt: fc.constantFrom(...PROMPTS),
  stream: fc.boolean(),
  cancelAfter: fc.option(fc.integer({ min: 0, max: 3000 }), { freq: 2 }),
  pause: fc.integer({ min: 0, max: 600 }),
});

it.each([1, 2])('with --max-loaded %i, every request ends with its own answer', { timeout: 600_000 }, async (most) => {
  const home = scratchFolder();
  onTestFinished(home.remove);
  writeFiles(home.path, {
    ...Object.fromEntries(MODELS.map((name, at) => [`models/${name}.gguf`, gguf(at + 1)])),
    'models.json': { c: { 'keep-alive': '100ms' }, b: { 'keep-alive': 1 } },
  });
  const places = ['--models-dir', join(home.path, 'models'), '--models', join(home.path, 'models.json')];
  const flags = ['--max-loaded', `${most}`, '--threads', '1', '--kv-memory', '64MiB'];
  const server = await serveForTest([...places, ...flags], homeVariables(home.path));

  /** A whole reply's text, or the error. */
  const ask = async ({ model, prompt, stream = false }, signal?: AbortSignal) => {
    const body = { model, prompt, stream, temperature: 0, max_tokens: 96, ignore_eos: true };
    const response = await server.post('/v1/completions', body, { signal });
    const chunks = stream && response.ok ? (await eventsOf(response)).slice(0, -1) : [await response.json()];
    const error = chunks.find((chunk) => chunk.error)?.error;
    if (error) return { error };
    expect(new Set(chunks.map((chunk) => chunk.model))).toEqual(new Set([model]));
    return { text: chunks.map((chunk) => chunk.choices[0]?.text ?? '').join('') };
  };
  const expected = new Map<string, string>();
  for (const model of MODELS) {
    for (const prompt of PROMPTS) expected.set(model + prompt, (await ask({ model, prompt })).text);
  }
  expect(new Set(expected.values()).size).toBe(MODELS.length * PROMPTS.length);

  const seen = new Set<number>();
  const kills: { model: string; at: number }[] = [];
  const workers = () => [...server.log('model_loaded'), ...server.log('worker_restarted')];
  let isRunning = true;
  const killer = (async () => {
    // Every third worker is killed as it starts on its requests.
    for (let known = workers().length; isRunning; await sleep(10)) {
      if (server.stderr.length === 0 || workers().length === known) continue;
      known = workers().length;
      const { model, worker_pid: pid } = workers()
        .sort((a, b) => a.time - b.time)
        .at(-1);
      const family = descendantsOf(server.child.pid);
      for (const each of family) seen.add(each);
      if (known % 3 !== 0 || !family.includes(pid)) continue;
      kills.push({ model, at: Date.now() });
      process.kill(pid, 'SIGKILL');
    }
  })();

  const tally = { answered: 0, cancelled: 0, killed: 0 };
  const scripts = fc.sample(fc.array(step, { minLength: 6, maxLength: 6 }), {
    seed: SEED,
    numRuns: 16,
    unbiased: true,
  });
  const run = async (script) => {
    for (const { cancelAfter, pause, ...request } of script) {
      const sentAt = Date.now();
      const signal = AbortSignal.timeout(cancelAfter ?? LONGEST_WAIT_MS);
      const { text, error } = await ask(request, signal).catch((cause) => {
        if (cancelAfter === null || !signal.aborted) throw cause;
        return {};
      });
      if (error) {
        // Only a kill may fail a request, so a model that was stopped under its lease would show here.
        expect(error.code).toBe('worker_unavailable');
        expect(kills.filter(({ model, at }) => model === request.model && at > sentAt - 10_000)).not.toEqual([]);
      } else if (text !== undefined) expect(text).toBe(expected.get(request.model + request.prompt));
      tally[error ? 'killed' : text === undefined ? 'cancelled' : 'answered']++;
      await sleep(pause);
    }
  };
  await Promise.all(scripts.map(run)).finally(() => {
    isRunning = false;
  });
  await killer;
  console.log({ ...tally, loads: server.log('model_loaded').length, kills: kills.length });
  expect(Math.min(tally.answered, tally.cancelled, kills.length)).toBeGreaterThan(0);
  expect(server.log('model_unloaded').map(({ reason }) => reason)).toContain('idle');
  expect(server.log('request_failed')).toEqual([]);
  await eventually(async () => {
    const { models, waiting_for_model: waiting } = await (await fetch(`${server.url}/v1/activity`)).json();
    expect([waiting, ...models.map(({ requests }) => requests)].filter(Boolean)).toEqual([]);
  });

  for (const pid of descendantsOf(server.child.pid)) seen.add(pid);
  await server.stop();
  await eventually(() => expect([...seen].filter(commandOf)).toEqual([]));
});
