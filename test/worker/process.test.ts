import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { Closing_Finish, Refusal_Kind } from '../../proto/generated/worker.js';
import { tinyModel } from '../support/tiny-model.js';
import { promptOf, tokenIds } from './segments.js';
import { newSocketPath, SpawnedWorker, scratchFolder, startWorker, workerArguments } from './spawned-worker.js';

const model = tinyModel();
const prompt = promptOf(tokenIds([4, 8, 6]));
const stalled = { env: { REKINDLE_ADDON: join(import.meta.dirname, 'stalled-addon.cjs') } };
const patient = { timeout: 60_000 };

function scratchFile(name: string, content: string | Buffer): string {
  const path = join(scratchFolder, name);
  writeFileSync(path, content);
  return path;
}

async function expectFailure(worker: SpawnedWorker, cause: string) {
  const { status, stderr } = await worker.exit;
  expect(stderr).toMatch(/^rekindle worker: .+\n$/);
  expect(stderr).toContain(cause);
  expect(status).toBe(1);
}

describe('flags', () => {
  it('are taken as the control plane gives them', async () => {
    const gguf = tinyModel({ format: 'gguf' });
    const flags =
      '--max_sessions 64 --warm_resume=true --bos_id -1 --eos_id -1 --artifact_mode auto --dflash_block_length 0 ' +
      '--dflash_n_draft 0 --dflash_draft_argmax=true --cuda_graph=true --max_image_bytes 20971520 --speculate=false ' +
      '--kv_memory 8388608 --max_context 100';
    const worker = await startWorker(gguf, ['--tokenizer_path', gguf, ...flags.split(' ')]);
    const facts = await worker.describe();
    expect(facts.maxContext).toBe(100);
    expect(facts.kvBytes).toBeLessThanOrEqual(8388608);
    expect((await worker.countTokens({ ...prompt, addBos: true })).tokens).toBe(3);
  });

  it('can name a first token and one more that ends a turn', async () => {
    const worker = await startWorker(model, ['--bos_id', '40', '--eos_id', '41']);
    const request = { prompt: { ...prompt, addBos: true }, echo: true, sampling: { logitBias: { 41: 100 } } };
    const { echoed, closing } = await worker.generate(request);
    expect(echoed.map((token) => token.id)).toEqual([40, 4, 8, 6]);
    expect(closing).toMatchObject({ finish: Closing_Finish.STOP, stopTokenId: 41 });
    expect((await worker.describe()).stopTokenIds.length).toBeGreaterThan(1);
  });
});

describe('a bad start', () => {
  it.each([
    ['--artifact_mode dflash', '--artifact_mode dflash needs a DFlash draft: name one with --draft_path'],
    ['--dflash_block_length 16', '--dflash_block_length'],
    ['--dflash_n_draft 3', '--dflash_n_draft'],
    ['--dflash_draft_argmax=false', '--dflash_draft_argmax=false needs'],
    ['--pos_embed_path table.bin', '--pos_embed_path needs a vision model'],
    ['--warm_resume=yes', 'true or false'],
    ['--threads 0', '--threads'],
    ['--max_session 3', '--max_session'],
    ['--eos_id 999999', '--eos_id 999999 is outside the vocabulary'],
    ['--kv_memory 1', 'KV'],
    ['--kv_memory 1 --max_context 100', 'and --kv_memory is'],
    ['--model_path no-such-model.gguf', 'no-such-model.gguf'],
    ['--socket no-such-folder/worker.sock', 'no-such-folder'],
    [`--socket ${'s'.repeat(120)}`, 'must be under'],
  ])('with %s is one line', (flags, cause) => expectFailure(new SpawnedWorker(model, flags.split(' ')), cause));

  it('with a file whose name holds a flag names that file', () =>
    expectFailure(new SpawnedWorker('my --kv-type test.gguf'), 'my --kv-type test.gguf'));

  it('with a cut checkpoint is one line', () => {
    const cut = scratchFile('cut.gguf', readFileSync(tinyModel({ format: 'gguf' })).subarray(0, -1000));
    return expectFailure(new SpawnedWorker(cut), 'cut.gguf');
  });

  it('with a tokenizer that fails while the engine loads is one line', () => {
    const definition = JSON.parse(readFileSync(join(model, 'tokenizer.json'), 'utf8'));
    const broken = scratchFile('tokenizer.json', JSON.stringify({ ...definition, normalizer: { type: 'Unheard' } }));
    return expectFailure(new SpawnedWorker(model, ['--tokenizer_path', broken]), 'the tokenizer cannot be loaded');
  });

  it('without the addon says how to build it', () =>
    expectFailure(
      new SpawnedWorker(model, [], { env: { REKINDLE_ADDON: join(scratchFolder, 'none.node') } }),
      'npm run build',
    ));

  it('leaves a file at the socket path alone', async () => {
    const socket = scratchFile('notes.txt', 'keep');
    await expectFailure(new SpawnedWorker(model, [], { socket }), 'not a socket');
    expect(readFileSync(socket, 'utf8')).toBe('keep');
  });
});

it('has a private socket, which a second worker takes over only after its death', async () => {
  const first = await startWorker(model);
  const { socket } = first;
  expect(statSync(socket).mode & 0o077).toBe(0);
  await expectFailure(new SpawnedWorker(model, [], { socket }), 'in use');
  first.child.kill('SIGKILL');
  await first.exit;
  const second = await startWorker(model, [], { socket });
  expect((await second.generate({ prompt, maxTokens: 1 })).closing?.completionTokens).toBe(1);
});

it('refuses the 257th waiting request, until one leaves', async () => {
  const worker = await startWorker(model, [], stalled);
  const streams = Array.from({ length: 256 }, (_, index) => worker.open({ prompt, requestId: String(index) }));
  await Promise.all(streams.map((stream) => stream.until('admission')));
  const { refusal } = await worker.generate({ prompt });
  expect(refusal).toMatchObject({
    kind: Refusal_Kind.QUEUE_FULL,
    message: expect.stringMatching(/256.*--max_waiting/),
  });
  await worker.cancel('7');
  await streams[7]?.reply;
  streams.push(await worker.open({ prompt }).until('admission'));
  worker.child.kill('SIGTERM');
  await Promise.all(streams.map((stream) => stream.reply));
});

describe('the worker exits', () => {
  it('on SIGTERM, after closing what runs, but leaves Ctrl-C to its parent', async () => {
    const worker = await startWorker(tinyModel({ context: 400_000 }));
    worker.child.kill('SIGINT');
    const stream = await worker.open({ prompt, ignoreEos: true }).until('piece');
    worker.child.kill('SIGTERM');
    expect((await stream.reply).closing).toMatchObject({
      finish: Closing_Finish.FAILED,
      error: 'the worker is stopping',
    });
    expect(await worker.exit).toEqual({ status: 0, stderr: '' });
    expect(existsSync(worker.socket)).toBe(false);
  });

  it('on Ctrl-C when it is run by hand, with no standard input', async () => {
    const worker = await startWorker(model, [], { stdin: 'ignore' });
    expect((await worker.generate({ prompt, maxTokens: 1 })).closing?.completionTokens).toBe(1);
    worker.child.kill('SIGINT');
    expect(await worker.exit).toEqual({ status: 0, stderr: '' });
  });

  it('when its parent is killed', async () => {
    const socket = newSocketPath();
    const script = `require('child_process').spawn(process.execPath, process.argv.slice(1), { stdio: ['pipe', 1, 2] })`;
    const parent = spawn(process.execPath, ['-e', script, ...workerArguments(model, socket)]);
    const closed = once(parent, 'close');
    let stderr = '';
    parent.stderr.on('data', (data) => {
      stderr += data;
    });
    try {
      // A worker that cannot start never listens, and its parent exits with it.
      await expect.poll(() => existsSync(socket) || parent.exitCode !== null, patient).toBe(true);
    } finally {
      parent.kill('SIGKILL');
    }
    // The worker shares the parent's output pipes, so they close only when it is gone too.
    await closed;
    expect({ stderr, signal: parent.signalCode }).toEqual({ stderr: '', signal: 'SIGKILL' });
    expect(existsSync(socket)).toBe(false);
  });

  it('when its parent goes before it is ready', async () => {
    const worker = new SpawnedWorker(model);
    worker.child.stdin?.end();
    expect(await worker.exit).toEqual({ status: 0, stderr: '' });
  });

  it('when the device fails for good', async () => {
    const worker = await startWorker(model, [], stalled);
    const { closing } = await worker.generate({ prompt, sessionId: 'fatal' });
    expect(closing).toMatchObject({ finish: Closing_Finish.FAILED, error: 'the device is lost' });
    await expectFailure(worker, 'the device is lost');
  });
});
