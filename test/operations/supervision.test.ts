import { copyFileSync, cpSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, describe, expect, it, onTestFinished } from 'vitest';
import { program as mcpServer } from '../support/mcp-server.mjs';
import { serveScripted } from '../support/server/scripted-worker.js';
import { eventually, launch, scratchFolder } from '../support/server/serve.js';
import { tinyModel } from '../support/tiny-model.js';
import { commandOf, descendantsOf, health, serveForTest, workerPid } from './support.js';

const folder = scratchFolder();
afterAll(folder.remove);
const troubled = (load = '') => ({ REKINDLE_ADDON: join(import.meta.dirname, 'troubled-addon.cjs'), LOAD: load });
const impatient = [tinyModel(), '--hang-timeout', '0.8', '--max-restart-delay', '0.01'];
const completion = (session_id?: string) => ({ prompt: 'Hello', max_tokens: 1, session_id });

it('restarts a worker that is stopped, blocked or stuck, and not one that is slow', async () => {
  const server = await serveForTest(impatient, troubled());
  expect((await server.post('/v1/completions', completion('slow'))).status).toBe(200);

  for (const [restarts, trouble] of ['stopped', 'blocked', 'stuck'].entries()) {
    const pid = await workerPid(server, restarts);
    if (trouble === 'stopped') process.kill(pid, 'SIGSTOP');
    const refusal = await server.refusal(completion(trouble), {}, '/v1/completions');
    expect(refusal).toMatchObject({ status: 503, code: 'worker_unavailable' });
    expect(await health(server)).toBe(503);
    await eventually(() => expect(commandOf(pid)).toBe(''));
  }

  await workerPid(server, 3);
  expect(await health(server)).toBe(200);
  expect(server.log('worker_down').map(({ cause }) => cause)).toEqual(
    ['did not answer', 'did not answer', 'made no progress with its requests'].map(
      (symptom) => `the worker ${symptom} for 0.8 s (--hang-timeout), and was killed`,
    ),
  );
});

it('fails the requests of a hung worker that outlives SIGKILL, and restarts it once it has gone', async () => {
  const deaf = folder.file(
    'deaf.cjs',
    `const { prototype } = require('node:child_process').ChildProcess, { kill } = prototype;
     prototype.kill = function (signal) { return signal === 'SIGKILL' || kill.call(this, signal); };`,
  );
  const server = await serveForTest(impatient, { NODE_OPTIONS: `--require ${deaf}` });
  const pid = await workerPid(server);
  process.kill(pid, 'SIGSTOP');
  try {
    expect((await server.post('/v1/completions', completion())).status).toBe(503);
    await eventually(() => expect(server.log('worker_down')[0].cause).toContain('did not answer'));
    expect(await health(server)).toBe(503);
    expect(descendantsOf(server.child.pid).filter((each) => commandOf(each).includes('main.cjs worker'))).toEqual([
      pid,
    ]);
  } finally {
    process.kill(pid, 'SIGKILL');
  }
  await workerPid(server, 1);
  expect(await health(server)).toBe(200);
});

it('restarts a worker that lives on but fails every call, though nobody asks for its health', async () => {
  const server = await serveScripted(['--hang-timeout', '3']);
  onTestFinished(server.stop);
  server.worker.close();
  expect((await server.post('/v1/completions', completion())).status).toBe(503);
  await eventually(() => expect(server.log('worker_down')[0].cause).toContain('did not answer'));
});

it('hears from inside a step of the engine', async () => {
  const server = await serveForTest([tinyModel(), '--threads', '1']);
  const before = await server.workerStats();
  await server.post('/v1/completions', completion());
  const after = await server.workerStats();
  expect(after.heartbeats - before.heartbeats).toBeGreaterThan(4 * (after.steps - before.steps));
});

it('refuses a restarted worker whose model is another one', async () => {
  const model = join(folder.path, 'model');
  cpSync(tinyModel(), model, { recursive: true });
  const server = await serveForTest([model, '--max-restart-delay', '0.01']);
  const config = 'tokenizer_config.json';
  copyFileSync(join(tinyModel({ chatTemplate: '{{ messages[0].content }}' }), config), join(model, config));
  process.kill(await workerPid(server), 'SIGKILL');
  await eventually(() => expect(server.log('worker_down')[1].cause).toContain('has changed since the server started'));
  expect(await health(server)).toBe(503);
});

describe.runIf(process.platform === 'linux')('on Linux', () => {
  it('gives up on a load that uses no CPU', async () => {
    const { status, stderr } = await launch(['serve', '--port', '0', ...impatient], troubled('stuck')).exited;
    expect([status, ...stderr]).toEqual([1, expect.stringContaining('made no progress with its load for 0.8 s')]);
  });

  it('waits for a load that is slow', async () => {
    expect(await health(await serveForTest(impatient, troubled('slow')))).toBe(200);
  });

  async function expectNothingLeft(server: { child: { pid: number } }, temporary: string, ...commands: string[]) {
    const family = descendantsOf(server.child.pid);
    for (const command of commands) expect(family.map(commandOf).join()).toContain(command);
    process.kill(server.child.pid, 'SIGKILL');
    await eventually(() => expect(family.map(commandOf).filter(Boolean)).toEqual([]));
    expect(readdirSync(temporary)).toEqual([]);
  }

  it('a killed server leaves nothing of a stopped worker, or of an MCP server that will not go', async () => {
    const script = `trap '' TERM; sleep 613 & "${process.execPath}" "${mcpServer}"; wait`;
    const servers = [{ name: 'stubborn', protocol: 'stdio', command: 'sh', args: ['-c', script], required: true }];
    const config = folder.file('mcp.yaml', JSON.stringify({ servers }));
    const server = await serveForTest([tinyModel(), '--mcp-config-path', config]);
    process.kill(await workerPid(server), 'SIGSTOP');
    await expectNothingLeft(server, server.temporary, 'main.cjs worker', 'sleep 613');
  });

  it('a killed server leaves nothing of a worker that is blocked in its load', async () => {
    const temporary = scratchFolder();
    const env = { ...troubled('blocked'), TMPDIR: temporary.path };
    const server = launch(['serve', tinyModel(), '--port', '0', '--stop-timeout', '0.3'], env);
    await eventually(() => expect(descendantsOf(server.child.pid).map(commandOf).join()).toContain('blocked-worker'));
    await expectNothingLeft(server, temporary.path).finally(temporary.remove);
  });
});
