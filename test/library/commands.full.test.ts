import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { resolveModel } from '../../src/checkpoint/resolve.js';
import { Problems } from '../../src/library/stores/findings.js';
import { ownCacheEntries } from '../../src/library/stores/own-cache.js';
import { startMockHub } from '../checkpoint/mock-hub.js';
import { launch, scratchFolder } from '../support/server/serve.js';
import { writeFiles } from '../support/tiny-model.js';
import { addManifest, gguf, homeVariables, sha256, stateOf } from './stores.js';

async function machine() {
  const { path: home, remove } = scratchFolder();
  onTestFinished(remove);
  const hub = await startMockHub({ 'm-Q4_K_M.gguf': gguf(1), 'm-Q8_0.gguf': gguf(2) });
  const env = { ...homeVariables(home), HF_ENDPOINT: hub.url };
  for (const name of ['acme/tiny', 'acme/tiny:q4_k_m', 'acme/tiny:Q8_0']) await resolveModel(name, { env });
  writeFiles(home, { '.lmstudio/models/a/b/m-F16.gguf': gguf(3), 'mine/odd\u001b[2J.gguf': 'nonsense' });
  const repository = join(home, '.cache/rekindle/hub/v1/acme/tiny');
  return { home, env, repository, run: (...args: string[]) => launch(args, env).exited };
}

it('list shows each model once, with its size, and why one cannot be served', async () => {
  const { home, run } = await machine();
  const { status, stdout } = await run('list', '--models-dir', join(home, 'mine'));
  const size = `${(gguf(1).length / 1e6).toFixed(1)} MB`;
  expect([status, ...stdout.map((line) => line.split(/ {2,}/))]).toEqual([
    0,
    ['NAME', 'SIZE', 'WEIGHTS', 'CONTEXT', 'STORE', 'NOTE'],
    ['acme/tiny:Q4_K_M', size, 'Q4_K_M', expect.stringMatching(/^\d+$/), 'rekindle'],
    ['acme/tiny:Q8_0', size, 'Q8_0', expect.any(String), 'rekindle'],
    ['a/b:F16', size, 'F16', expect.any(String), 'lmstudio'],
    ['odd\\u001b[2J', '0.0 MB', 'folder', expect.stringMatching(/^cannot be served: .* is not a GGUF file/)],
  ]);
});

it('rm removes only from our cache, and only what no other model needs', async () => {
  const { home, repository, run } = await machine();
  const before = stateOf(home);
  expect(await run('rm', 'acme/tiny:Q8_0', 'a/b')).toMatchObject({
    status: 1,
    stderr: [expect.stringContaining('another program')],
  });
  expect(stateOf(home)).toEqual(before);
  const freed = `${(gguf(1).length / 1e6).toFixed(1)} MB`;
  expect((await run('rm', 'acme/tiny')).stdout).toEqual([`Removed acme/tiny:Q4_K_M, which frees ${freed}`]);
  expect(readdirSync(join(repository, 'blobs'))).toEqual([sha256(gguf(2))]);
  await run('rm', 'TINY:q8_0');
  expect(existsSync(repository)).toBe(false);
});

it("rm takes no model of ours for another store's name, and does not guess a quant", async () => {
  const { home, repository, run } = await machine();
  addManifest(join(home, '.ollama/models'), 'registry.ollama.ai/library/tiny/latest', { model: gguf(3) });
  rmSync(join(repository, 'picks/model.json'));
  const before = stateOf(home);
  expect((await run('rm', 'tiny')).stderr).toEqual([expect.stringContaining('another program')]);
  expect((await run('rm', 'acme/tiny')).stderr).toEqual([
    'rekindle: acme/tiny fits several models, so name one: acme/tiny:Q4_K_M, acme/tiny:Q8_0',
  ]);
  expect(stateOf(home)).toEqual(before);
});

it('names a pick that an earlier release wrote, and one whose file is gone', async () => {
  const { env, repository } = await machine();
  for (const file of readdirSync(join(repository, 'picks')).map((name) => join(repository, 'picks', name))) {
    writeFileSync(file, JSON.stringify({ ...JSON.parse(readFileSync(file, 'utf8')), name: undefined }));
  }
  rmSync(join(repository, 'blobs', sha256(gguf(2))));
  expect(ownCacheEntries(env, new Problems()).map(({ name, problem }) => [name, problem])).toEqual([
    ['acme/tiny:Q4_K_M', undefined],
    ['acme/tiny:Q4_K_M', undefined],
    ['acme/tiny:q8_0', 'its files are incomplete: pull it again'],
  ]);
});

it("kv shows the saved KV, and clears it without the user's own files", async () => {
  const { path, remove } = scratchFolder();
  onTestFinished(remove);
  const model = 'ab'.repeat(16);
  writeFiles(join(path, 'kv'), {
    [`${model}/00/page`]: Buffer.alloc(2e6),
    'transcripts/a/b': Buffer.alloc(5e5),
    'mine/x': 'x',
  });
  const { stdout } = await launch(['kv', '--state-dir', path]).exited;
  expect(stdout.join('\n')).toMatch(new RegExp(`^${model} +2.0 MB +1 .*^2.5 MB in ${path}/kv$`, 'ms'));
  expect((await launch(['kv', '--clear', '--state-dir', path]).exited).stdout).toEqual([
    `Removed 2.5 MB from ${path}/kv`,
  ]);
  expect(readdirSync(join(path, 'kv'))).toEqual(['mine']);
});

it.each([
  [['--keep-alive', '5m'], 'rekindle: --keep-alive needs --library'],
  [['--library', '--chat-template', 'a'], expect.stringContaining('--chat-template is for one model')],
])('serve refuses %j, which would have no effect', async (flags, line) => {
  expect(await launch(['serve', '--port', '0', ...flags]).exited).toMatchObject({ status: 1, stderr: [line] });
});
