import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { findDrafts } from '../../src/checkpoint/draft.js';
import { chooseGguf } from '../../src/checkpoint/gguf/choose.js';
import { cacheRoot } from '../../src/checkpoint/hub/cache.js';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { progressPrinter, resolveChatTemplates, resolveModel } from '../../src/checkpoint/resolve.js';
import { openVision } from '../../src/checkpoint/vision.js';
import { tinyConfig, tinyFolder } from '../support/tiny/network.js';
import { tinyChatTemplate, tinyModel, writeFiles } from '../support/tiny-model.js';
import { tinyVisionGgufs } from '../support/tiny-vision.js';
import { type MockHub, startMockHub } from './mock-hub.js';
import { scratchFolders, splitGguf } from './scratch.js';

const scratch = scratchFolders();

async function setUp(files: MockHub['files']) {
  const hub = await startMockHub(files);
  return {
    hub,
    options: {
      env: { HF_ENDPOINT: `${hub.url}/`, REKINDLE_CACHE: scratch(), HOME: scratch(), REKINDLE_RETRY_SECONDS: '0' },
    },
  };
}

describe('a local path', () => {
  test('resolves to the model that it stands for', async () => {
    const folder = { path: tinyModel(), name: 'tiny-llama', format: 'folder' };
    expect(await resolveModel(`${tinyModel()}/`)).toEqual(folder);
    expect(await resolveModel(join(tinyModel(), 'model.safetensors'))).toEqual(folder);
    const holder = scratch({ 'a.gguf': '', 'mmproj-a.gguf': '' });
    expect(await resolveModel(holder)).toEqual({ path: join(holder, 'a.gguf'), name: 'a', format: 'gguf' });
    await expect(resolveModel(scratch({ 'a.gguf': '', 'b.gguf': '' }))).rejects.toThrow('name one of a.gguf, b.gguf');
    const snapshot = 'models--acme--tiny/snapshots/abc123';
    expect((await resolveModel(join(scratch({ [`${snapshot}/config.json`]: {} }), snapshot))).name).toBe('acme/tiny');
  });

  test.each([
    ['./acme/tiny', /^\.\/acme\/tiny: no such file or folder$/],
    ['weights/tiny.gguf', /^weights\/tiny\.gguf: no such file or folder$/],
    ['tiny', /no such file or folder, and a hub name looks like owner\/repo/],
    ['acme/../tiny', /no such file or folder/],
    ['test/checkpoint/tiny.gguf', /^test\/checkpoint\/tiny\.gguf: no such file or folder$/],
    ['acme/tiny@../up', /no such file or folder/],
    ['acme/tiny:../up.gguf', /no such file or folder/],
    ['https://example.org/acme/tiny', /is not on the hub/],
    ['https://huggingface.co/acme/tiny/blob/main/README.md', /names neither a repository nor a model's file/],
    ['acme/model.pte', /\.pte files do not load; give a GGUF file, a Hugging Face folder/],
    ['model.ONNX', /\.ONNX files do not load/],
    ['', /empty/],
  ])('%j is refused without asking the hub', async (name, message) => {
    const { hub, options } = await setUp({});
    await expect(resolveModel(name, options)).rejects.toThrow(message);
    expect(hub.requests).toEqual([]);
  });
});

describe('among GGUF files', () => {
  const paths = ['mmproj-Q8_0.gguf', 'm-BF16.gguf', 'm-F16.gguf', 'm.q8_0.gguf', 'Q4_K_M/m-00002-of-00002.gguf'];
  const parts = ['Q4_K_M/m-00001-of-00002.gguf', 'Q4_K_M/m-00002-of-00002.gguf'];

  test('a quant matches as a whole word, in any case', () => {
    expect(chooseGguf(paths, 'f16')).toEqual(['m-F16.gguf']);
    expect(chooseGguf(paths, 'Q8_0')).toEqual(['m.q8_0.gguf']);
    expect(() => chooseGguf([...paths, parts[0]], 'Q4_K')).toThrow('the choices are BF16, F16, q8_0, Q4_K_M');
    expect(() => chooseGguf(['config.json'], 'Q8_0')).toThrow('has no GGUF model');
  });

  test.each([
    ['Q8_0', 'model_q8_0.gguf'],
    ['f16', 'model_f16.gguf'],
    ['Q4_0', 'model_Q4_0_v2.gguf'],
    ['Q4_K_M', 'X-MTP-Q4_K_M.gguf'],
    ['UD-Q4_K_M', 'X-UD-Q4_K_M.gguf'],
  ])('%s is %s', (quant, file) => {
    const others = ['mtp-X-Q4_K_M.gguf', 'X-UD-Q4_K_M.gguf', 'model_bf16.gguf', 'X-F16-Q2_K.gguf', 'X-Q4_0_4_4.gguf'];
    expect(chooseGguf([...others, file], quant)).toEqual([file]);
  });

  test.each(['UD-Q4_K_XL', 'q4_k_s', 'IQ4_XS', 'MXFP4_MOE', 'Q4_0', 'Q4_1'])('the default may be %s', (quant) => {
    const files = ['BF16', 'Q2_K', 'Q8_0', 'Q5_K_M', 'Q4_0_4_4', quant].map((each) => `m-${each}.gguf`);
    expect(chooseGguf(files, undefined)).toEqual([`m-${quant}.gguf`]);
  });

  test('the default is Q4_K_M, then a wider quant, then the first', () => {
    expect(chooseGguf([...paths, parts[0]], undefined)).toEqual(parts);
    expect(chooseGguf(paths, undefined)).toEqual(['m.q8_0.gguf']);
    expect(chooseGguf(paths.slice(0, 3), undefined)).toEqual(['m-BF16.gguf']);
  });
});

describe('a hub name', () => {
  const [plain, named] = ['m-Q4_0.gguf', 'Q8_0/m Q8_0.gguf'];

  test.each([
    ['hf.co/acme/tiny', 'main', plain, undefined],
    ['huggingface.co/acme/tiny:q8_0', 'main', named, undefined],
    ['acme/tiny@v1.5', 'v1.5', plain, undefined],
    ['acme/tiny@refs/pr/7:Q8_0', 'refs/pr/7', named, undefined],
    ['acme/tiny:m q8_0.gguf', 'main', named, undefined],
    [`acme/tiny/${named}`, 'main', named, undefined],
    [`hf://acme/tiny@v2/${named}`, 'v2', named, `acme/tiny@v2:${named}`],
    ['https://huggingface.co/acme/tiny/', 'main', plain, 'acme/tiny'],
    ['https://huggingface.co/acme/tiny/tree/refs%2Fpr%2F7/Q8_0', 'refs/pr/7', named, 'acme/tiny@refs/pr/7:Q8_0'],
    ['https://hf.co/acme/tiny/resolve/main/Q8_0/m%20Q8_0.gguf?download=true', 'main', named, `acme/tiny:${named}`],
    ['https://huggingface.co/acme/tiny?show_file_info=Q8_0%2Fm+Q8_0.gguf', 'main', named, `acme/tiny:${named}`],
    ['MIRROR/acme/tiny/blob/v2/Q8_0/m%20Q8_0.gguf', 'v2', named, `acme/tiny@v2:${named}`],
  ])('may be %s', async (typed, revision, file, name) => {
    const model = readFileSync(tinyModel({ format: 'gguf' }));
    const { hub, options } = await setUp({ [plain]: model, [named]: model });
    hub.revision = revision;
    const found = await resolveModel(typed.replace('MIRROR', hub.url), options);
    expect([found.path.split(`${hub.commit}/tiny/`)[1], found.name]).toEqual([file, name ?? typed]);
    hub.close();
    expect(await resolveModel(found.name, options)).toEqual(found);
  });

  test('with a revision or a file is cached apart from the plain name', async () => {
    const { hub, options } = await setUp({ ...tinyFolder(), [plain]: readFileSync(tinyModel({ format: 'gguf' })) });
    await resolveModel('acme/tiny', options);
    await expect(resolveModel('acme/tiny@v2', options)).rejects.toThrow('404');
    await expect(resolveModel('acme/tiny:x.gguf', options)).rejects.toThrow(
      `no file "x.gguf"; the choices are ${plain}`,
    );
    expect(hub.downloads()).toEqual([plain]);
    expect((await resolveModel('acme/tiny:model.safetensors', options)).format).toBe('folder');
  });

  test('opens what the first release left in the cache', async () => {
    const { hub, options } = await setUp({});
    const pick = { revision: 'abc/tiny', entry: 'm.gguf', files: [{ path: 'm.gguf', size: 4, checksum: 'c' }] };
    const files = { 'picks/model-q8_0.json': pick, 'revisions/abc/tiny/m.gguf': 'GGUF' };
    const folder = writeFiles(join(options.env.REKINDLE_CACHE, 'hub/v1/acme/tiny'), files);
    expect((await resolveModel('Acme/Tiny:Q8_0', options)).path).toBe(join(folder, 'revisions/abc/tiny/m.gguf'));
    expect(hub.requests).toEqual([]);
  });

  test('leaves the projector out on request, and fetches it when it is wanted', async () => {
    const { hub, options } = await setUp(tinyVisionGgufs('muse'));
    const { path } = await resolveModel('acme/tiny', { ...options, textOnly: true });
    expect(hub.downloads()).toEqual(['tiny-F32.gguf']);
    await resolveModel('acme/tiny', options);
    expect(hub.downloads()).toEqual(['tiny-F32.gguf', 'mmproj-tiny-F32.gguf']);
    expect(openVision(path, openCheckpoint(path))).toBeDefined();
    expect(openVision(path, openCheckpoint(path), { textOnly: true })).toBeUndefined();
  });

  test.each([
    [{ family: 'qwen3_5', mtp: false }, ['mtp-X-Q4_K_M.gguf']],
    [{ family: 'qwen3_5', mtp: true }, []],
    [{ family: 'llama' }, []],
  ])('for %j brings the MTP files %j', async (network, heads) => {
    const model = readFileSync(tinyModel({ ...network, format: 'gguf' }));
    const { hub, options } = await setUp({ 'mtp-X-Q4_K_M.gguf': Buffer.alloc(9), 'X-MTP-Q4_K_M.gguf': model });
    await resolveModel('acme/tiny', options);
    expect(hub.downloads()).toEqual(['X-MTP-Q4_K_M.gguf', ...heads]);
  });

  test('fetches what a folder needs, and then needs no network', async () => {
    const { hub, options } = await setUp({ ...tinyFolder(), 'README.md': 'a', 'onnx/model.onnx': Buffer.alloc(9) });
    const model = await resolveModel('acme/tiny', options);
    expect(model).toMatchObject({ name: 'acme/tiny', format: 'folder' });
    expect(openCheckpoint(model.path)).toMatchObject({ name: 'tiny', chatTemplate: tinyChatTemplate });
    expect(hub.downloads().sort()).toEqual(Object.keys(tinyFolder()).sort());
    hub.requests = [];
    expect(await resolveModel('acme/tiny', options)).toEqual(model);
    expect(hub.requests).toEqual([]);
  });

  test('fetches the shards that the index names', async () => {
    const { 'model.safetensors': shard, ...small } = tinyFolder();
    const index = { 'model.safetensors.index.json': { weight_map: { a: 'one #1.safetensors' } } };
    const { hub, options } = await setUp({
      ...small,
      ...index,
      'one #1.safetensors': shard,
      'other.safetensors': shard,
    });
    expect(openCheckpoint((await resolveModel('acme/tiny', options)).path).spec.layers).toHaveLength(2);
    expect(hub.downloads()).not.toContain('other.safetensors');
  });

  test('brings the projector that is nearest to its GGUF model', async () => {
    const { 'tiny-F32.gguf': model, 'mmproj-tiny-F32.gguf': projector } = tinyVisionGgufs('muse');
    const files = { 'tiny-Q4_K_M.gguf': model, 'mmproj-tiny-Q4_K_M.gguf': projector };
    const { hub, options } = await setUp({ 'mmproj-tiny-BF16.gguf': Buffer.alloc(9), ...files });
    const { path } = await resolveModel('acme/tiny', options);
    expect(hub.downloads()).toEqual(Object.keys(files));
    expect(openVision(path, openCheckpoint(path))?.name).toBe('mmproj-tiny-Q4_K_M');
  });

  test('brings the draft and the projector from the top of a repository to a model in a folder', async () => {
    const { 'tiny-F32.gguf': model, 'mmproj-tiny-F32.gguf': projector } = tinyVisionGgufs('muse');
    const files = { 'Q8_0/tiny-Q8_0.gguf': model, 'dflash-tiny.gguf': Buffer.alloc(9), 'mmproj-F32.gguf': projector };
    const { hub, options } = await setUp({ 'Q4_0/mmproj-Q8_0.gguf': Buffer.alloc(8), ...files });
    const { path } = await resolveModel('acme/tiny', options);
    expect(hub.downloads()).toEqual(Object.keys(files));
    expect(findDrafts(path)).toEqual([join(dirname(path), 'dflash-tiny.gguf')]);
    expect(openVision(path, openCheckpoint(path))?.name).toBe('mmproj-F32');
    hub.close();
    expect((await resolveModel('acme/tiny', options)).path).toBe(path);
  });

  test('fetches all parts of a split GGUF, and no other quant', async () => {
    const parts = splitGguf('Q8_0/tiny-Q8_0', 2);
    const { hub, options } = await setUp({ 'tiny-Q4_K_M.gguf': Buffer.alloc(9), ...parts });
    expect(openCheckpoint((await resolveModel('acme/tiny:q8_0', options)).path).name).toBe('tiny-Q8_0');
    expect(hub.downloads()).toEqual(Object.keys(parts));
  });

  test.each([
    ['"mamba" is not supported', { 'config.json': { ...tinyConfig(), model_type: 'mamba' } }],
    ['no Mamba layers', { 'config.json': { model_type: 'granitemoehybrid', layer_types: ['mamba'] } }],
    ['no tokenizer.json', { 'tokenizer.json': undefined }],
  ])('that cannot run is refused before its weights are fetched: %s', async (cause, files) => {
    const listed = Object.entries({ ...tinyFolder(), ...files }).filter(([, content]) => content);
    const { hub, options } = await setUp(Object.fromEntries(listed));
    await expect(resolveModel('acme/tiny', { ...options, needsTokenizer: true })).rejects.toThrow(cause);
    expect(hub.downloads()).toEqual(['config.json']);
  });

  test('never takes a path that leaves its folder', async () => {
    const odd = ['../../../../a.gguf', '/b.gguf', 'c/../../d.gguf', 'e\\f.gguf', 'g\n.gguf'];
    const { options } = await setUp(Object.fromEntries(odd.map((path) => [path, Buffer.alloc(9)])));
    await expect(resolveModel('acme/tiny', options)).rejects.toThrow('neither a GGUF model nor safetensors');
    expect(readdirSync(options.env.REKINDLE_CACHE)).toEqual([]);
  });

  test('gives its template without its weights', async () => {
    const { hub, options } = await setUp(tinyFolder());
    for (const name of ['acme/tiny', 'acme/tiny', tinyModel(), tinyModel({ format: 'gguf' })]) {
      expect(await resolveChatTemplates(name, options)).toEqual({ chatTemplate: tinyChatTemplate });
    }
    expect(hub.downloads()).toEqual(['tokenizer_config.json']);
    await expect(resolveChatTemplates(tinyModel({ chatTemplate: null }))).rejects.toThrow('has no chat template');
  });

  test('that fails says that it is no local path either, and what the hub said', async () => {
    const { hub, options } = await setUp({});
    const lead = 'acme/typo is not a local file or folder, and the';
    const failure = (message: string) =>
      expect(resolveModel('acme/typo', options)).rejects.toThrow(`${lead} ${message}`);
    await failure('hub answered 404 "Repository not found"');
    hub.refusal = [401, ''];
    await failure('hub answered 401; if the model is private or gated, set HF_TOKEN');
    hub.refusal = [200, '<html>'];
    await failure(`answer from ${hub.url} is not JSON`);
    hub.refusal = [200, '{"sha":"../up"}'];
    await failure(`answer from ${hub.url} names no commit`);
    hub.close();
    await failure(`hub at ${hub.url} is out of reach (`);
  });
});

test('the cache follows REKINDLE_CACHE, then XDG_CACHE_HOME, then HOME', () => {
  expect(cacheRoot({ REKINDLE_CACHE: '/a', XDG_CACHE_HOME: '/b', HOME: '/c' })).toBe('/a');
  expect(cacheRoot({ XDG_CACHE_HOME: '/b', HOME: '/c' })).toBe('/b/rekindle');
  expect(cacheRoot({ XDG_CACHE_HOME: '', HOME: '/c' })).toBe('/c/.cache/rekindle');
});

test('progress in a log is a few plain lines', () => {
  const lines: string[] = [];
  const print = progressPrinter({ write: (text) => lines.push(text) });
  for (let step = 0; step < 100; step++)
    print({ file: 'a', phase: 'downloading', receivedBytes: step * 2e7, totalBytes: 2e9 });
  print({ file: 'a', phase: 'done', receivedBytes: 2e9, totalBytes: 2e9 });
  print({ file: 'config.json', phase: 'done', receivedBytes: 9, totalBytes: 9 });
  expect(lines).toEqual(['a: 0% of 2.00 GB\n', 'a: 2.00 GB, verified\n']);
});
