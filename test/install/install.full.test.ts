/** Installs the last commit outside the checkout, and serves a model. REKINDLE_ALL_INSTALLS=1 takes all eight ways. */
import { execFile, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync, realpathSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { createInterface } from 'node:readline';
import { promisify } from 'node:util';
import { afterAll, afterEach, beforeAll, expect, it } from 'vitest';
import { packageRoot } from '../../src/paths.js';
import { scratchFolder } from '../support/server/serve.js';
import { tinyModel, tinyTokens } from '../support/tiny-model.js';

const BUILD_MS = 900_000;
const scratch = scratchFolder();
const clone = join(scratch.path, 'clone');
/** Always the same path, so that ccache pays for one build alone. */
const home = join(scratch.path, 'home');
const linked = join(home, 'linked.txt');
const sources = { tarball: '', git: `git+file://${clone}` };
let packed: string[];

const which = (name: string) => spawnSync('sh', ['-c', `command -v ${name}`], { encoding: 'utf8' }).stdout.trim();

const environment = {
  ...(which('ccache') && { CMAKE_CXX_COMPILER_LAUNCHER: 'ccache' }),
  ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^(npm_|REKINDLE_|INIT_CWD)/.test(name))),
  // `npm test` puts the checkout's own tools on the PATH.
  PATH: process.env.PATH.split(delimiter)
    .filter((folder) => !folder.includes('node_modules'))
    .join(delimiter),
  CCACHE_BASEDIR: scratch.path,
  CCACHE_NOHASHDIR: '1',
  CMAKE_CXX_LINKER_LAUNCHER: scratch.file('note-link', `#!/bin/sh\necho "$@" >> ${linked}\nexec "$@"\n`, 0o755),
  REKINDLE_CUDA: '0',
  ONNXRUNTIME_NODE_INSTALL: 'skip',
  XDG_STATE_HOME: join(home, 'state'),
  npm_config_prefer_offline: 'true',
  npm_config_audit: 'false',
  npm_config_loglevel: 'error',
};

const run = (program: string, args: string[], cwd: string, env = {}) =>
  promisify(execFile)(program, args, { cwd, env: { ...environment, ...env }, maxBuffer: 2 ** 26 });

const npmFolder = (version: number) => join(scratch.path, `npm${version}`);

function npm(version: number, args: string[], cwd: string, env = {}) {
  const bin = join(npmFolder(version), 'node_modules', '.bin');
  return run(join(bin, 'npm'), args, cwd, { PATH: bin + delimiter + environment.PATH, ...env });
}

/** Gives the path of the command. */
async function install(version: number, source: string, scope: string, flags: string[] = [], env = {}) {
  mkdirSync(home, { recursive: true });
  if (scope === 'local') writeFileSync(join(home, 'package.json'), '{}');
  const where = scope === 'local' ? [] : ['-g', '--prefix', home];
  await npm(version, ['install', ...where, ...flags, sources[source]], home, env);
  return join(home, scope === 'local' ? 'node_modules/.bin' : 'bin', 'rekindle');
}

const addonsLinked = () =>
  existsSync(linked) ? readFileSync(linked, 'utf8').match(/-o \S*rekindle\.node/g).length : 0;

/** From the model's own folder, so that nothing can depend on the working directory. */
async function expectToServe(command: string, env = {}) {
  const child = spawn(command, ['serve', '.', '--port', '0'], { cwd: tinyModel(), env: { ...environment, ...env } });
  const exited = once(child, 'close');
  let log = '';
  child.stderr.on('data', (text) => (log += text));
  try {
    let url = '';
    for await (const line of createInterface({ input: child.stdout })) {
      url = line.match(/^Listening on (.*)/)?.[1];
      if (url) break;
    }
    expect(url, log).toBeTruthy();
    // A schema brings in the template's thread and the grammar's too.
    const response_format = { type: 'json_schema', json_schema: { name: 'x', schema: { const: 'installed' } } };
    // Random weights would never stop thinking.
    const logit_bias = Object.fromEntries(['<think>', '<'].map((token) => [tinyTokens.indexOf(token), -100]));
    const sampling = { temperature: 0, logit_bias, max_tokens: 60 };
    const body = JSON.stringify({ messages: [{ role: 'user', content: 'Hello' }], response_format, ...sampling });
    const reply = await (await fetch(`${url}/v1/chat/completions`, { method: 'POST', body })).json();
    expect(reply).toMatchObject({ choices: [{ message: { content: expect.stringContaining('"installed"') } }] });
    for (const path of [
      '',
      'page/main.js',
      'page/base.css',
      'page/vendor/markdown-it.js',
      'page/vendor/highlight.js',
      'page/vendor/idb.js',
    ])
      expect((await fetch(`${url}/${path}`)).status).toBe(200);
  } finally {
    child.kill('SIGTERM');
    await exited;
  }
  return log;
}

beforeAll(async () => {
  for (const version of [10, 11]) {
    await run('npm', ['install', '--prefix', npmFolder(version), `npm@${version}`], scratch.path);
  }
  await run('git', ['clone', '--quiet', packageRoot, clone], scratch.path);
  const { stdout } = await npm(11, ['pack', '--json', '--pack-destination', scratch.path], clone);
  const [{ filename, files }] = JSON.parse(stdout);
  sources.tarball = join(scratch.path, filename);
  packed = files.map((file) => file.path);
});
afterEach(() => rmSync(home, { recursive: true, force: true }));
afterAll(scratch.remove);

it('packs all of the engine, and no test, benchmark or build', async () => {
  const tracked = (await run('git', ['ls-files', 'native', ':!native/test', 'deploy'], clone)).stdout
    .trim()
    .split('\n');
  expect(packed).toEqual(expect.arrayContaining(tracked));
  const own = packed.filter((path) => !path.startsWith('node_modules/'));
  expect(own.filter((path) => /(^|\/)test\/|^(dist\/)?bench\/|^build\/|\.(ts|map|stamp)$/.test(path))).toEqual([]);
});

const ways = [10, 11].flatMap((version) =>
  ['tarball', 'git'].flatMap((source) => ['local', 'global'].map((scope) => [version, source, scope] as const)),
);

/** Any two choices meet in one of these four. */
const pairs = ['10,tarball,local', '10,git,global', '11,tarball,global', '11,git,local'];

it.each(ways.filter((way) => process.env.REKINDLE_ALL_INSTALLS || pairs.includes(way.join())))(
  'npm %i, %s, %s: builds once and serves',
  async (version, source, scope) => {
    const command = await install(version, source, scope);
    expect(realpathSync(command).startsWith(realpathSync(home))).toBe(true);
    expect(addonsLinked()).toBe(1);
    await expectToServe(command);
    expect(addonsLinked()).toBe(1);
  },
  BUILD_MS,
);

it(
  'with scripts off, says which tool is missing, and then builds on the first run',
  async () => {
    const command = await install(11, 'tarball', 'global', ['--ignore-scripts']);
    expect(addonsLinked()).toBe(0);

    const bin = join(home, 'few-tools');
    mkdirSync(bin);
    const add = (name: string) => symlinkSync(which(name), join(bin, name));
    const complaint = () =>
      run(command, ['doctor'], home, { PATH: bin, CXX: '' }).then(
        () => 'none',
        (error) => error.stderr,
      );
    add('node');
    expect((await run(command, ['serve', '--help'], home, { PATH: bin })).stdout).toContain('--port');
    expect(await complaint()).toMatch(/^rekindle: no C\+\+ compiler was found: install GCC.*apt install g\+\+.*\n$/);
    add('c++');
    expect(await complaint()).toMatch(/^rekindle: CMake was not found: install.*apt install.*cmake.*\n$/);
    add('cmake');
    expect(await complaint()).toMatch(/^rekindle: neither make nor Ninja was found: install.*\n$/);

    expect(await expectToServe(command)).toContain('building the engine');
    expect(addonsLinked()).toBe(1);
  },
  BUILD_MS,
);

it(
  "serves when onnxruntime-node's install script fails, as it does offline",
  async () => {
    const command = await install(10, 'tarball', 'local', [], { ONNXRUNTIME_NODE_INSTALL: 'unknown' });
    expect(existsSync(join(home, 'node_modules', 'onnxruntime-node'))).toBe(false);
    await expectToServe(command);
  },
  BUILD_MS,
);

it('fails to install without a compiler, and says what to install', async () => {
  const attempt = install(11, 'tarball', 'local', ['--omit=optional'], { CXX: 'no-such-compiler' });
  await expect(attempt).rejects.toThrow(/rekindle: no C\+\+ compiler was found: install GCC/);
});
