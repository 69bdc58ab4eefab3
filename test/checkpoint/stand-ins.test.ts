import { readdirSync, readFileSync, statSync } from 'node:fs';
import { expect, test } from 'vitest';
import { listQuants } from '../../src/checkpoint/hub/pull.js';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { resolveModel } from '../../src/checkpoint/resolve.js';
import { encodeGguf, encodeSafetensors, type StoredTensor } from '../support/tiny/encode.js';
import { tinyFolder, tinyFolderTensors, tinyGguf } from '../support/tiny/network.js';
import { HugeFile, type MockHub, startMockHub } from './mock-hub.js';
import { scratchFolders, splitGguf } from './scratch.js';

const scratch = scratchFolders();

async function setUp(files: MockHub['files']) {
  const hub = await startMockHub(files);
  const env = { HF_ENDPOINT: hub.url, REKINDLE_CACHE: scratch(), HOME: scratch() };
  return { hub, env, options: { env, headersIn: scratch() } };
}

const specOf = (path: string) =>
  JSON.stringify(openCheckpoint(path).spec, (key, value) => (key === 'file' ? undefined : value));

/** As compressed-tensors saves 4-bit codes. `groupOf` gives a column's group. */
function packedFolder(groupOf: (column: number) => number) {
  const tensors = tinyFolderTensors({ layers: 3 }).flatMap((tensor): StoredTensor[] => {
    const { name, shape } = tensor;
    if (!name.endsWith('_proj.weight')) return [tensor];
    const [rows, columns] = shape;
    const groups = Int32Array.from({ length: columns }, (_, column) => groupOf(column));
    return [
      { name: `${name}_packed`, type: 'I32', shape: [rows, columns / 8], data: Buffer.alloc((rows * columns) / 2) },
      { name: `${name}_shape`, type: 'I64', shape: [2], data: Buffer.from(BigInt64Array.from(shape, BigInt).buffer) },
      { name: `${name}_scale`, type: 'F32', shape: [rows, columns / 32], data: Buffer.alloc((rows * columns) / 8) },
      { name: `${name}_g_idx`, type: 'I32', shape: [columns], data: Buffer.from(groups.buffer) },
    ];
  });
  const files = tinyFolder({ layers: 3 });
  const quantization = { quant_method: 'compressed-tensors', config_groups: { all: { weights: { group_size: 32 } } } };
  return {
    ...files,
    'config.json': { ...files['config.json'], quantization_config: quantization },
    'model.safetensors': encodeSafetensors(tensors),
  };
}

function shardedFolder() {
  const { 'model.safetensors': _, ...files } = tinyFolder();
  const tensors = tinyFolderTensors();
  const shardOf = (index: number) => `model-0000${1 + (index % 2)}-of-00002.safetensors`;
  const shards = [0, 1].map((shard) => [
    shardOf(shard),
    encodeSafetensors(tensors.filter((_, at) => at % 2 === shard)),
  ]);
  const index = { weight_map: Object.fromEntries(tensors.map(({ name }, at) => [name, shardOf(at)])) };
  return { ...files, ...Object.fromEntries(shards), 'model.safetensors.index.json': index };
}

test.each([
  ['a split GGUF', () => splitGguf('m', 3), 1.6e6],
  ['a sharded folder', shardedFolder, 3e4],
  ['a packed folder', () => packedFolder((column) => column >> 5), 4e4],
  ['a packed folder in activation order', () => packedFolder((column) => column % 4), 4e4],
])('the headers of %s give the network of its files', async (_, make, mostBytes) => {
  const files = make();
  const huge = Object.entries(files).map(([name, bytes]) => [
    name,
    /\.(gguf|safetensors)$/.test(name) ? new HugeFile(bytes, 5e9) : bytes,
  ]);
  const { hub, env, options } = await setUp(Object.fromEntries(huge));
  const { path } = await resolveModel('acme/tiny', options);
  expect(specOf(path)).toBe(specOf(scratch(files)));
  expect(hub.sentBytes).toBeLessThan(mostBytes);
  expect(hub.requests.length).toBeLessThan(25);
  expect(readdirSync(env.REKINDLE_CACHE)).toEqual([]);
});

test('a shard that is none is named', async () => {
  const { options } = await setUp({ ...tinyFolder(), 'model.safetensors': Buffer.from('<html>Not found</html>') });
  await expect(resolveModel('acme/tiny', options)).rejects.toThrow('model.safetensors is not a safetensors file');
});

test('a model in the cache is taken from there, and stays whole', async () => {
  const bytes = encodeGguf(tinyGguf());
  const { hub, env, options } = await setUp({ 'm-Q8_0.gguf': bytes });
  const { path } = await resolveModel('acme/tiny', { env });
  hub.sentBytes = 0;
  for (const name of ['acme/tiny', 'acme/tiny:Q8_0']) await resolveModel(name, options);
  expect([hub.sentBytes, readFileSync(path).equals(bytes)]).toEqual([0, true]);
});

test('the vocabulary is fetched once for the quants that share it', async () => {
  const words = (stem: string) => Array.from({ length: 30_000 }, (_, index) => `${stem}${index}`.padEnd(92));
  const quant = (type: string, name: string, filler: string[], size: number) => {
    const { metadata, tensors } = tinyGguf({ format: 'gguf', type });
    return new HugeFile(encodeGguf({ metadata: { name, filler, ...metadata }, tensors }), size);
  };
  const { hub, options } = await setUp({
    'm-Q8_0.gguf': quant('Q8_0', 'a longer name', words('a'), 2e9),
    'm-Q4_0.gguf': quant('Q4_0', 'short', words('a'), 1e9),
    'more-words-F16.gguf': quant('F16', 'short', words('a').toSpliced(20_000, 0, 'one more'), 3e9),
    'other-words-F32.gguf': quant('F32', 'short', words('b'), 4e9),
  });
  const found = [];
  for (const { bytes, fetch } of await listQuants({ repository: 'acme/tiny' }, options)) {
    hub.sentBytes = 0;
    const path = await fetch();
    expect(statSync(path).size).toBe(bytes);
    found.push([openCheckpoint(path).weights, hub.sentBytes < 1.4e6]);
  }
  expect(found).toEqual([
    ['Q4_0', false],
    ['Q8_0', true],
    ['F16', false],
    ['F32', false],
  ]);
});
