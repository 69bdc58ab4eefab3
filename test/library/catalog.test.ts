import { mkdirSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished } from 'vitest';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { Catalog } from '../../src/library/catalog.js';
import { describeEntry } from '../../src/library/details.js';
import { namesOf } from '../../src/library/entry.js';
import { matchName, nearestNames } from '../../src/library/names.js';
import { SERVE_DEFAULTS } from '../../src/settings/flags.js';
import { duration } from '../../src/settings/values.js';
import { scratchFolder } from '../support/server/serve.js';
import { encodeGguf } from '../support/tiny/encode.js';
import { tinyGguf } from '../support/tiny/network.js';
import { tinyChatTemplate, writeFiles } from '../support/tiny-model.js';
import { addManifest, addSnapshot, folderFiles, gguf, homeVariables, sha256 } from './stores.js';

const model = gguf(1);

const WIDTH = tinyGguf({}).metadata['llama.embedding_length'];

function projector(type = 'idefics3', width = WIDTH) {
  const metadata = { 'general.architecture': 'clip', 'clip.projector_type': type, 'clip.vision.projection_dim': width };
  return encodeGguf({ metadata, tensors: [] });
}

function machine() {
  const { path: home, remove } = scratchFolder();
  onTestFinished(remove);
  const scan = (flags = {}, env = {}, main?: object) => {
    const catalog = new Catalog({ ...SERVE_DEFAULTS, ...flags }, { ...homeVariables(home), ...env });
    catalog.main = main;
    const found = catalog.scan();
    const find = (name: string) => matchName(name, found.entries, namesOf);
    return {
      ...found,
      find,
      names: found.entries.map(({ name }) => name),
      settings: (name: string) => catalog.settingsOf(find(name)),
      details: (name: string) => describeEntry(find(name), catalog.settingsOf(find(name))),
    };
  };
  const withFile = (content: unknown, flags = {}) => {
    writeFiles(home, { 'models.json': content, 'loose/a.gguf': model, 'loose/b.gguf': model });
    return scan({ models: join(home, 'models.json'), modelsDir: [join(home, 'loose')], ...flags });
  };
  return { home, scan, withFile, hub: join(home, '.cache/huggingface/hub'), ollama: join(home, '.ollama/models') };
}

describe('stores', () => {
  it("name Hugging Face's models by repository and quant, over all snapshots, with the files beside the link", () => {
    const { hub, scan } = machine();
    addSnapshot(hub, 'org/Repo-GGUF', { 'm-Q8_0.gguf': gguf(2), 'm-Q4_K_M.gguf': gguf(3) }, 'b'.repeat(40));
    const main = addSnapshot(hub, 'org/Repo-GGUF', { 'm-Q4_K_M.gguf': model, 'mmproj-F16.gguf': projector() });
    addSnapshot(hub, 'org/Folder', folderFiles(1));
    addSnapshot(hub, 'org/Only-A-Tokenizer', { 'tokenizer.json': Buffer.from('{}') });
    addSnapshot(hub, 'org/Cut', { 'Q6_K/m-Q6_K-00001-of-00002.gguf': model });
    const { names, find, details } = scan();
    expect(names).toEqual(['org/Folder', 'org/Repo-GGUF:Q4_K_M', 'org/Repo-GGUF:Q8_0', 'org/Cut:Q6_K']);
    for (const name of ['ORG/repo-gguf', 'repo-gguf:q4_k_m', 'hf.co/org/Repo-GGUF:latest']) {
      expect(find(name).path).toBe(join(main, 'm-Q4_K_M.gguf'));
    }
    expect(find('org/Cut').problem).toBe('its part m-Q6_K-00002-of-00002.gguf is missing');
    const parameterCount = tinyGguf({}).tensors.reduce((sum, { shape }) => sum + shape.reduce((a, b) => a * b), 0);
    expect(details('org/Repo-GGUF')).toMatchObject({
      ...{ format: 'gguf', family: 'llama', quantization: 'Q4_K_M', bytes: model.length, parameterCount },
      ...{ template: tinyChatTemplate, problem: undefined, capabilities: expect.arrayContaining(['tools', 'vision']) },
    });
    expect(details('org/Folder')).toMatchObject({ format: 'safetensors', quantization: 'Q8_0', parameterCount });
    expect(details('org/Repo-GGUF').keys).not.toHaveProperty(['tokenizer.ggml.tokens']);
  });

  it.each([
    ['its own', projector(), true],
    ["a wider model's", projector('idefics3', 2 * WIDTH), false],
    ['an unsupported', projector('mlp'), false],
    ['a damaged', Buffer.from('x'), false],
  ])('say whether a model sees, with %s projector beside it', (_, content, sees) => {
    const { home, scan } = machine();
    writeFiles(home, { 'mine/m.gguf': model, 'mine/mmproj-F16.gguf': content });
    const { capabilities, problem } = scan({ modelsDir: [join(home, 'mine')] }).details('m');
    expect([capabilities.includes('vision'), problem]).toEqual([sees, undefined]);
  });

  it("serve an Ollama model without a projector that cannot be used, but not without the operator's", () => {
    const { home, ollama, withFile } = machine();
    addManifest(ollama, 'registry.ollama.ai/library/sees/latest', { model, projector: projector() });
    addManifest(ollama, 'registry.ollama.ai/library/llava/latest', { model, projector: projector('mlp') });
    writeFiles(home, { 'mlp.gguf': projector('mlp') });
    const { details } = withFile({ a: { 'mmproj-path': 'mlp.gguf' } });
    const [sees, llava] = [details('sees'), details('llava')];
    expect([sees.capabilities.includes('vision'), sees.visionNote]).toEqual([true, undefined]);
    expect([llava.capabilities.includes('vision'), llava.problem]).toEqual([false, undefined]);
    expect(llava.visionNote).toMatch(/takes no images: .*mlp.* is not supported/);
    expect(details('a').problem).toMatch(/mmproj-path .*mlp.* is not supported/);
  });

  it('name a repository of our cache that cannot be read, and it hides no other model', () => {
    const { home, scan } = machine();
    writeFiles(home, { '.cache/rekindle/hub/v1/a/b/picks': 'no folder', '.cache/llama.cpp/m.gguf': model });
    const { names, problems } = scan();
    expect([names, problems]).toEqual([['m'], [expect.stringMatching(/v1\/a\/b: ENOTDIR/)]]);
  });

  it('are found where their variables and the pointer say', () => {
    const { home, scan } = machine();
    addSnapshot(join(home, 'hf/hub'), 'a/home', { 'm.gguf': model });
    addSnapshot(join(home, 'hub'), 'a/cache', { 'm.gguf': model });
    addSnapshot(join(home, 'llama'), 'a/llama', { 'm-Q4_0.gguf': model });
    addManifest(join(home, 'other'), 'registry.ollama.ai/library/moved/1b', { model });
    writeFiles(home, {
      '.cache/llama.cpp/a_old_m.gguf': model,
      '.lmstudio-home-pointer': `${join(home, 'studio')}\r\n`,
      'studio/models/a/studio/m-Q5_K_M.gguf': model,
      '.cache/lm-studio/models/a/early/m-F16.gguf': model,
    });
    const studio = ['a/studio:Q5_K_M', 'a/early:F16'];
    expect(scan({}, { HF_HOME: join(home, 'hf') }).names).toEqual(['a/home', 'a_old_m', ...studio]);
    const env = { HF_HOME: 'hf', HF_HUB_CACHE: 'hub', LLAMA_CACHE: 'llama', OLLAMA_MODELS: 'other' };
    const { names } = scan({}, Object.fromEntries(Object.entries(env).map(([name, path]) => [name, join(home, path)])));
    expect(names).toEqual(['a/cache', 'a/llama:Q4_0', ...studio, 'moved:1b']);
  });

  it("keep Ollama's defaults apart, and a damaged manifest is named and hides no other", () => {
    const { ollama, scan } = machine();
    const own = 'registry.ollama.ai/library';
    const manifest = addManifest(ollama, `${own}/base/latest`, { model, template: '{{ .Prompt }}' });
    addManifest(ollama, `${own}/base/small`, { model });
    addManifest(ollama, 'registry.ollama.ai/me/pirate/v1', {
      model,
      system: 'Arr.',
      params: '{"top_k":5,"num_ctx":9}',
    });
    addManifest(ollama, 'hf.co/org/repo/Q4_0', { model: gguf(2), projector: 'p' });
    addManifest(ollama, `${own}/lora/latest`, { model, adapter: 'x' });
    addManifest(ollama, `${own}/cloud/latest`, {});
    addManifest(ollama, `${own}/hot/latest`, { model, params: '{"temperature":"hot"}' });
    addManifest(ollama, `${own}/gone/latest`, { model: 'gone' });
    rmSync(join(ollama, 'blobs', `sha256-${sha256('gone')}`));
    writeFiles(join(ollama, 'manifests', own), {
      'cut/latest': manifest.slice(0, 50),
      'stray/latest': manifest.replace(sha256(model), '../../outside'),
    });
    const { entries, find } = scan();
    expect(entries.map(({ name, problem }) => [name, problem])).toEqual([
      ['org/repo:Q4_0', undefined],
      ['base:latest', undefined],
      ['me/pirate:v1', undefined],
      ['cloud:latest', 'it has no weights on this machine'],
      ['cut:latest', expect.stringMatching(/library\/cut\/latest is not valid JSON/)],
      ['gone:latest', expect.stringMatching(/blobs\/sha256-\w+ is missing/)],
      ['hot:latest', expect.stringMatching(/library\/hot\/latest has a bad temperature/)],
      ['lora:latest', expect.stringContaining('adapter')],
      ['stray:latest', expect.stringMatching(/library\/stray\/latest has a bad layers.0.digest/)],
    ]);
    expect(find('BASE')).toMatchObject({ digest: sha256(manifest), system: undefined });
    expect(find('base:small')).toBe(find('base'));
    expect(find('pirate:v1')).toMatchObject({ system: 'Arr.', params: { top_k: 5, num_ctx: 9 } });
    expect(find('hf.co/org/repo:Q4_0').projector).toBe(join(ollama, 'blobs', `sha256-${sha256('p')}`));
  });

  it('merge what has one real path, and the earlier store wins a name', () => {
    const { home, hub, scan } = machine();
    const snapshot = addSnapshot(hub, 'org/repo', { 'm-Q4_0.gguf': model });
    writeFiles(home, {
      '.lmstudio/models/org/Repo/m-Q4_0.gguf': gguf(2),
      'mine/Loose-Q8_0.gguf': model,
      'mine/broken.gguf': 'nonsense',
      'mine/deep/part-00001-of-00001.gguf': model,
    });
    writeFiles(join(home, 'mine/tuned'), folderFiles(1));
    mkdirSync(join(home, 'mine/circle'));
    symlinkSync(join(home, 'mine'), join(home, 'mine/circle/back'));
    symlinkSync(join(snapshot, 'm-Q4_0.gguf'), join(home, 'mine/linked.gguf'));
    const { names, hidden, find, details } = scan({ modelsDir: [join(home, 'mine')] });
    expect(names.sort()).toEqual(['Loose-Q8_0', 'broken', 'org/repo:Q4_0', 'part', 'tuned']);
    for (const name of ['linked', 'org/Repo:Q4_0']) expect(find(name).source).toBe('huggingface');
    expect(hidden).toMatchObject([{ source: 'lmstudio', problem: `its name is taken by ${snapshot}/m-Q4_0.gguf` }]);
    expect(details('broken').problem).toContain('broken.gguf is not a GGUF file');
    expect(find(join(home, 'mine/Loose-Q8_0.gguf'))).toBeUndefined();
    expect(() => scan({ modelsDir: [join(home, 'none')] })).toThrow(/--models-dir .*none is not a folder/);
  });
});

describe('the settings file', () => {
  it('wins over `*`, which wins over the flags, and its paths start at its folder', () => {
    const file = {
      '*': { 'max-context': '4k', 'kv-type': 'Q8_0', 'no-think': true },
      A: { 'max-context': 99, 'keep-alive': '1h30m', aliases: ['fast'], 'chat-template': 't.jinja', threads: null },
      long: { path: 'loose/b.gguf', pin: true, 'kv-memory': '1GiB', 'chat-template-kwargs': { mood: 'calm' } },
      cold: { path: 'a', temperature: 0 },
    };
    const { home, withFile } = machine();
    const text = Buffer.from(`\uFEFF${JSON.stringify(file, null, 1).replaceAll('\n', '\r\n')}`, 'utf16le');
    const { names, problems, find, settings } = withFile(text, { maxContext: 7, threads: 3, quantize: 'q4_0' });
    expect([names, problems]).toEqual([['long', 'cold', 'a'], []]);
    expect(settings('fast')).toMatchObject({
      ...{
        maxContext: 99,
        kvType: 'q8_0',
        think: false,
        keepAlive: 5_400_000,
        threads: undefined,
        quantize: undefined,
      },
      chatTemplate: join(home, 't.jinja'),
    });
    expect(settings('b')).toMatchObject({ maxContext: 4096, threads: 3, chatTemplateKwargs: '{"mood":"calm"}' });
    expect(find('long')).toMatchObject({ isPinned: true, problem: undefined });
    expect(find('cold')).toMatchObject({ path: find('a').path, settings: { temperature: 0 } });
  });

  it('takes the sizes of cards, which bound a pinned model and do not follow one to the CPU', () => {
    const forAll = { 'gpu-memory': ['2GiB', '1GiB'], 'no-spill': true };
    const { settings, details } = machine().withFile({ '*': forAll, a: { pin: true }, b: { device: 'cpu' } });
    expect(settings('a')).toMatchObject({ gpuMemory: [2 ** 31, 2 ** 30], spill: false });
    expect([details('a').problem, details('b').problem]).toEqual([undefined, undefined]);
  });

  it.each([
    [{ 'max-contxt': 5 }, /"max-contxt" of "a" in .*models.json.*nearest is "max-context"/],
    [{ temperature: 9 }, /"temperature" of "a".*from 0 to 2/],
    [{ 'kv-disk': '1GiB' }, /"kv-disk".*only be given on the command line/],
    [{ speculate: 'no' }, /true or false/],
    [{ aliases: 'x' }, /list of names/],
    [{ pin: true }, /pinned in .*models.json, so it needs kv-memory/],
    [{ 'gpu-memory': 16 }, /"gpu-memory" of "a".*a size for each card/],
    [{ 'gpu-memory': '8GiB', device: 'cpu' }, /--gpu-memory is for a GPU/],
    [{ path: 'nowhere.gguf' }, /path of "a" in .*models.json.*nowhere.gguf/],
    [5, /"a" in .*models.json is not an object/],
  ])('names the fault in %j, and the other model is served', (section, words) => {
    const { details } = machine().withFile({ a: section, b: { threads: 2 } });
    expect([details('a').problem, details('b').problem]).toEqual([expect.stringMatching(words), undefined]);
  });

  it.each([
    ['{"a": {', /models.json is not valid JSON/],
    [{ '*': { pin: true } }, /"pin" of "\*".*section of one model/],
    [{ c: {} }, /models.json: "c" has no path, and no model has that name/],
  ])('names the fault in %j, and hides no model', (content, words) => {
    expect(machine().withFile(content)).toMatchObject({ names: ['a', 'b'], problems: [expect.stringMatching(words)] });
  });
});

it("gives MODEL alone the flags that fit one checkpoint, and keeps its store's name", () => {
  const { home, scan } = machine();
  writeFiles(home, { 'a.gguf': model, 'b.gguf': model });
  const flags = { modelsDir: [home], modelId: ['main', 'second'], toolParser: 'qwen', threads: 2 };
  const { entries, settings } = scan(flags, {}, { name: 'B' });
  expect(entries).toMatchObject([{ name: 'main', aliases: ['second'], source: 'command' }, { name: 'a' }]);
  expect([settings('b'), settings('a')]).toMatchObject([{ toolParser: 'qwen' }, { toolParser: undefined, threads: 2 }]);
});

it('takes a name without its owner only if it fits one model, and knows the nearest', () => {
  const names = ['one/qwen:Q4_0', 'two/qwen:Q4_0', 'one/Granite-4', 'gpt-oss:20b'];
  const match = (name: string) => matchName(name, names, (each) => [each]);
  expect(['granite-4', 'qwen:q4_0', 'three/granite-4'].map(match)).toEqual(['one/Granite-4', undefined, undefined]);
  expect(nearestNames('qwen', names).slice(0, 2)).toEqual(names.slice(0, 2));
  expect(nearestNames('gptoss:20b', names)[0]).toBe('gpt-oss:20b');
});

it('reads times', () => {
  expect(['90', '0', '1h30m', '.5s', '250ms', '-1', '-1s'].map(duration)).toEqual([
    9e4,
    0,
    54e5,
    500,
    250,
    Infinity,
    Infinity,
  ]);
  for (const text of ['', 'm', '5 minutes', '1h30', '1d']) expect(() => duration(text)).toThrow();
});

describe("Ollama's own files", () => {
  const opened = (contents: object) => {
    const { spec, tokenizerJson, stopTokenIds } = openCheckpoint(
      join(writeFiles(machine().home, { blob: encodeGguf(contents) }), 'blob'),
    );
    // A tensor is known by its place in the data, since the two headers differ in names and length.
    const start = spec.embedding.offset;
    const neutral = (key: string, value) =>
      key === 'name' || key === 'file' ? undefined : key === 'offset' ? value - start : value;
    return { spec: JSON.stringify(spec, neutral), tokenizerJson, stopTokenIds };
  };

  it('of gpt-oss give the same network and tokenizer', () => {
    const { metadata, tensors } = tinyGguf({ family: 'gpt_oss' });
    const yarn = { 'gpt-oss.rope.scaling.factor': 4, 'gpt-oss.rope.scaling.original_context_length': 64 };
    const usual = { ...metadata, ...yarn, 'gpt-oss.rope.scaling.type': 'yarn', 'tokenizer.ggml.pre': 'gpt-4o' };
    const absent = { 'gpt-oss.rope.scaling.type': undefined, 'gpt-oss.expert_feed_forward_length': undefined };
    const keys = Object.entries({
      ...usual,
      ...absent,
      'general.architecture': 'gptoss',
      'tokenizer.ggml.pre': 'default',
    });
    const spelled = (name: string) =>
      name
        .replace('attn_output', 'attn_out')
        .replace('attn_sinks.weight', 'attn_sinks')
        .replace('post_attention_norm', 'ffn_norm');
    const ollamas = {
      metadata: Object.fromEntries(keys.map(([key, value]) => [key.replace('gpt-oss.', 'gptoss.'), value])),
      tensors: tensors.map((tensor) => ({ ...tensor, name: spelled(tensor.name) })),
    };
    expect(opened(ollamas)).toEqual(opened({ metadata: usual, tensors }));
  });

  it('of Llama 3 get their split, and no other model does', async () => {
    const { withoutOllamaSpellings } = await import('../../src/checkpoint/gguf/ollama.js');
    const { Settings } = await import('../../models/settings.js');
    const splitOf = (tokens: string[]) => {
      const keys = { 'general.architecture': 'llama', 'tokenizer.ggml.model': 'gpt2', 'tokenizer.ggml.tokens': tokens };
      return withoutOllamaSpellings({ metadata: Settings.of('', keys), tensors: [] }).metadata.text(
        'tokenizer.ggml.pre',
      );
    };
    expect([splitOf([...Array(128_009).fill('a'), '<|eot_id|>']), splitOf(['a'])]).toEqual(['llama-bpe', undefined]);
  });
});
