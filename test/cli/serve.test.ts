import { once } from 'node:events';
import { existsSync, readdirSync, statSync } from 'node:fs';
import { createServer } from 'node:net';
import { dirname, join } from 'node:path';
import { afterAll, describe, expect, it, onTestFinished } from 'vitest';
import { byteSize } from '../../src/settings/values.js';
import { gate, serveScripted } from '../support/server/scripted-worker.js';
import { eventsOf, eventually, launch, scratchFolder, serve, user } from '../support/server/serve.js';
import { tinyIds, tinyModel } from '../support/tiny-model.js';

const folder = scratchFolder();
afterAll(folder.remove);
const messages = [user('Hi')];

async function scripted(...args: Parameters<typeof serveScripted>) {
  const server = await serveScripted(...args);
  onTestFinished(() => server.stop());
  return server;
}

describe("the worker's arguments", () => {
  it("start in a fixed order, with the model's own ids, and the socket is in a private folder", async () => {
    const args = (await scripted()).workerArguments();
    const socket = args[args.indexOf('--socket') + 1];
    expect(args.join(' ')).toBe(
      `--model_path ${tinyModel()} --tokenizer_path ${tinyModel()}/tokenizer.json --max_sessions 64 ` +
        `--warm_resume=true --bos_id ${tinyIds.endOfText} --eos_id ${tinyIds.imEnd} --artifact_mode auto ` +
        '--dflash_block_length 0 --dflash_n_draft 0 --dflash_draft_argmax=true --cuda_graph=true ' +
        `--max_image_bytes 20971520 --socket ${socket} --device auto --max_waiting 256 --speculate=true`,
    );
    expect(statSync(dirname(socket)).mode & 0o777).toBe(0o700);
  });

  it('carry every flag', async () => {
    const flags =
      '--no-speculate --max-context 99 --kv-memory 2GiB --kv-type q8_0 --quantize q4_0 --threads 3 --device cpu --pos-embed-path p.bin ' +
      '--max-image-bytes 5 --data-path ./d/x.bin --no-cuda-graph --no-dflash-draft-argmax --dflash-n-draft 3 ' +
      '--dflash-block-length 4 --artifact-mode dflash --eos-id 200001 --bos-id 200000 --no-warm-resume ' +
      '--max-sessions 2 --tokenizer-path t.json --num-runners 1 --chunk-tokens 96';
    const args = (await scripted(flags.split(' '))).workerArguments();
    expect(
      args
        .slice(2)
        .join(' ')
        .replace(/--socket \S+/, '--socket S'),
    ).toBe(
      '--tokenizer_path t.json --max_sessions 2 --warm_resume=false --bos_id 200000 --eos_id 200001 ' +
        '--artifact_mode dflash --dflash_block_length 4 --dflash_n_draft 3 --dflash_draft_argmax=false ' +
        '--cuda_graph=false --data_path ./d/x.bin --max_image_bytes 5 --pos_embed_path p.bin --socket S --device cpu ' +
        '--threads 3 --quantize q4_0 --kv_memory 2147483648 --kv_type q8_0 --max_context 99 ' +
        '--max_waiting 256 --speculate=false --chunk_tokens 96',
    );
  });
});

it('--quantize applies to the folder draft of a GGUF model', async () => {
  const weightsWith = async (type: string) => {
    const server = await serve([tinyModel({ format: 'gguf' }), '--draft-path', tinyModel(), '--quantize', type]);
    await server.stop();
    return Number(/([\d.]+) MiB/.exec(server.stdout.find((line) => line.startsWith('Weights')))[1]);
  };
  expect(await weightsWith('none')).toBeGreaterThan(await weightsWith('Q4_0'));
});

describe('a launch that cannot work ends with one line', () => {
  const spawned = join(folder.path, 'spawned');
  const tripwire = folder.file('tripwire', `#!/bin/sh\ntouch ${spawned}\n`, 0o755);

  async function failure(...args: string[]) {
    const { status, stdout, stderr } = await launch(['serve', '--port', '0', '--worker-bin', tripwire, ...args]).exited;
    expect({ status, stdout, lines: stderr.length }).toEqual({ status: 1, stdout: [], lines: 1 });
    expect(existsSync(spawned)).toBe(false);
    return stderr[0];
  }

  it.each([
    [['--num-runners', '2'], /--num-runners.*must be 1/],
    [['--tool-parser', 'yaml'], /--tool-parser.*atem, harmony/],
    [['--kv-memory', 'lots'], /--kv-memory.*size/],
    [['--kv-type', 'q4_0'], /--kv-type.*f16, q8_0/],
    [['--model-path', 'other'], /different models/],
    [['--uds', 'a.sock'], /--uds.*--port/],
    [['--chat-template', 'missing.jinja'], /--chat-template.*missing.jinja/],
    [['--worker-bin', './missing'], /missing cannot be run/],
  ])('%j', async (flags, words) => {
    expect(await failure(tinyModel(), ...flags)).toMatch(words);
  });

  it('for a format that does not load, and for --quantize with a GGUF', async () => {
    expect(await failure(folder.file('model.pte', ''))).toMatch(/gguf/i);
    expect(await failure(tinyModel({ format: 'gguf' }), '--quantize', 'q4_0')).toContain('--quantize');
    const gguf = tinyModel({ format: 'gguf' });
    expect(await failure(gguf, '--draft-path', gguf, '--quantize', 'none')).toContain('--quantize');
  });

  it('for a port in use, before the model is looked at', async () => {
    const taken = createServer().listen(0, '127.0.0.1');
    onTestFinished(() => void taken.close());
    await once(taken, 'listening');
    expect(await failure('./no-model.gguf', '--port', String(taken.address().port))).toMatch(/port \d+.*in use/);
  });

  it.each([
    ['echo loading >&2; echo "rekindle worker: the file is cut" >&2; exit 3', 'rekindle: the file is cut'],
    ['echo "--bos_id is not in a/--eos_id" >&2; exit 1', 'rekindle: --bos-id is not in a/--eos_id'],
    ['exit 0', 'rekindle: the worker exited with status 0'],
    ['kill -9 $$', 'rekindle: the worker was ended by SIGKILL, perhaps for lack of memory'],
  ])('for a worker that does: %s', async (script, line) => {
    expect(await failure(tinyModel(), '--worker-bin', folder.file('dies', `#!/bin/sh\n${script}\n`, 0o755))).toBe(line);
  });

  it.each([
    ['--bos-id 999999', '--bos-id 999999 is outside'],
    ['--no-dflash-draft-argmax', '--no-dflash-draft-argmax needs a DFlash draft: name one with --draft-path'],
    ['--kv-memory 1 --max-context 100', 'and --kv-memory is'],
  ])('for %s, which the worker or the engine refuses, and the line names the flag as typed', async (flags, words) => {
    const { stderr } = await launch(['serve', tinyModel(), '--port', '0', ...flags.split(' ')]).exited;
    expect(stderr).toEqual([expect.stringContaining(words)]);
  });

  it('for a template that does not parse', async () => {
    const started = serveScripted(['--chat-template', folder.file('bad.jinja', '{% if %}')]);
    await expect(started).rejects.toThrow(/did not start: rekindle: the chat template cannot be used: [^\n]+$/);
  });
});

it('reads sizes', () => {
  expect(['7', '1.5KiB', '2m', '3GB', '4 GiB'].map(byteSize)).toEqual([7, 1536, 2 ** 21, 3e9, 2 ** 32]);
  for (const text of ['', '0', '-1', 'GiB', '1e3', '1 PiB']) expect(() => byteSize(text)).toThrow();
});

it('prints a summary, and takes a template file as Windows saves it', async () => {
  const template = folder.file('windows.jinja', '\uFEFF{% for m in messages %}\r\n{{ m.content }}\r\n{% endfor %}\r\n');
  const server = await scripted(['--chat-template', template], { device: 'cpu (test)', notes: ['A note.'] });
  expect(server.stdout.join('\n')).toMatch(/org\/model.*cpu \(test\).*4096 tokens.*A note\..*Listening on http:/s);
  await server.chat({ messages });
  expect(server.worker.prompt).toBe('Hi\n');
});

it('asks for the API key on every route but /health', async () => {
  const server = await scripted([], {}, { REKINDLE_API_KEY: 'sesame' });
  const status = async (path: string, headers = {}) => (await fetch(server.url + path, { headers })).status;
  expect(await server.refusal({ messages })).toMatchObject({ status: 401, code: 'invalid_api_key' });
  expect(await status('/v1/models', { authorization: 'Bearer sesam' })).toBe(401);
  expect(await status('/v1/models', { authorization: 'Bearer sesame' })).toBe(200);
  expect(await status('/v1/models', { 'x-api-key': 'sesame' })).toBe(200);
  expect(await status('/health')).toBe(200);
});

it('fails the requests of a worker that dies, says so on /health, and restarts it', async () => {
  const server = await scripted();
  server.worker.say({ hold: true });
  const running = await server.post('/v1/chat/completions', { messages, stream: true, session_id: 's' });
  const { worker_pid: pid } = await eventually(() => server.log('server_ready')[0] ?? Promise.reject());
  server.worker.isBroken = true;
  process.kill(pid, 'SIGKILL');
  expect((await eventsOf(running)).slice(-2)).toMatchObject([{ error: { type: 'server_error' } }, '[DONE]']);
  await eventually(() => expect(server.log('worker_down').length).toBeGreaterThan(1));
  expect(server.log('worker_down').slice(0, 2)).toMatchObject([{ restart_in_ms: 250 }, { restart_in_ms: 500 }]);
  const health = await fetch(`${server.url}/health`);
  expect([health.status, await health.json()]).toEqual([503, { status: 'unavailable' }]);
  expect(await server.refusal({ messages })).toMatchObject({ status: 503, type: 'server_error' });

  server.worker.isBroken = false;
  await eventually(async () => expect(await (await fetch(`${server.url}/health`)).json()).toEqual({ status: 'ok' }));
  expect((await server.chat({ messages, session_id: 's' })).choices[0].message.content).toBe('ok');
});

it('lets a running request end at shutdown, and leaves nothing behind', async () => {
  const server = await scripted();
  const end = gate();
  server.worker.say({ text: 'Bye', hold: end.opened });
  const running = await server.post('/v1/chat/completions', { messages, stream: true });
  server.child.kill('SIGINT');
  await eventually(async () => expect((await fetch(`${server.url}/health`).catch(() => {}))?.status).not.toBe(200));
  end.open();
  expect((await eventsOf(running)).at(-2).choices[0].finish_reason).toBe('stop');
  expect((await server.exited).status).toBe(0);
  expect(() => process.kill(server.log('server_ready')[0].worker_pid, 0)).toThrow('ESRCH');
  expect(readdirSync(server.temporary)).toEqual([]);
});
