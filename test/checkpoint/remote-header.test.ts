import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { resolveModel } from '../../src/checkpoint/resolve.js';
import { encodeGguf } from '../support/tiny/encode.js';
import { tinyGguf } from '../support/tiny/network.js';
import { HugeFile, type MockHub, startMockHub } from './mock-hub.js';
import { scratchFolders, splitGguf } from './scratch.js';

const scratch = scratchFolders();
/** This makes a header as long as one with a vocabulary of 260,000 tokens. */
const filler = Array(16).fill('x'.repeat(1e6));

async function setUp(files: MockHub['files']) {
  const hub = await startMockHub(files);
  const env = { HF_ENDPOINT: hub.url, REKINDLE_CACHE: scratch(), HOME: scratch() };
  return { hub, resolve: (options = {}) => resolveModel('acme/tiny', { env, ...options }) };
}

function gguf(keys: object, options = {}) {
  const { metadata, tensors } = tinyGguf(options);
  return encodeGguf({ metadata: { filler, ...metadata, ...keys }, tensors });
}

function withUnknownType(bytes: Buffer, tensor: RegExp) {
  const { index, 0: name } = tensor.exec(bytes.toString('latin1'));
  const rankAt = index + name.length;
  bytes.writeUInt32LE(133, rankAt + 4 + 8 * bytes.readUInt32LE(rankAt));
  return bytes;
}

test.each([
  ['"mamba" is not supported', () => gguf({ 'general.architecture': 'mamba' })],
  ['has type 133', () => withUnknownType(gguf({}), /blk\.1\.ffn_down\.weight/)],
  ['longrope', () => gguf({ 'llama.rope.scaling.type': 'longrope' })],
  ['a kind of tokenizer', () => gguf({ 'tokenizer.ggml.model': 'rwkv' })],
])('a GGUF of 20 GB is refused after under 32 MB: %s', async (cause, make) => {
  const { hub, resolve } = await setUp({ 'm.gguf': new HugeFile(make(), 20e9) });
  await expect(resolve()).rejects.toThrow(cause);
  expect(hub.sentBytes).toBeLessThan(32e6);
});

test('a server that ignores ranges is cut off behind the header', async () => {
  const { hub, resolve } = await setUp({ 'm.gguf': new HugeFile(gguf({ 'general.architecture': 'mamba' }), 20e9) });
  hub.ignoresRanges = true;
  await expect(resolve()).rejects.toThrow('"mamba" is not supported');
  expect(hub.sentBytes).toBeLessThan(200e6);
});

test('every part of a split model is checked before any is downloaded', async () => {
  const parts = Object.entries(splitGguf('m', 3));
  withUnknownType(parts[2][1], /blk\.1\.\w+\.weight/);
  const { hub, resolve } = await setUp(
    Object.fromEntries(parts.map(([name, bytes]) => [name, new HugeFile(bytes, 7e9)])),
  );
  await expect(resolve()).rejects.toThrow('has type 133');
  expect(hub.sentBytes).toBeLessThan(2e6);
});

test('a supported GGUF is downloaded behind its header, though its rope needs weights', async () => {
  const ropeScaling = {
    rope_type: 'llama3',
    factor: 8,
    low_freq_factor: 1,
    high_freq_factor: 4,
    original_max_position_embeddings: 64,
  };
  const bytes = gguf({}, { ropeScaling });
  expect(bytes.includes('rope_freqs.weight')).toBe(true);
  const { hub, resolve } = await setUp({ 'm.gguf': bytes });
  expect(readFileSync((await resolve()).path).equals(bytes)).toBe(true);
  expect(hub.requests.at(2).range).toMatch(/^bytes=0-\d+$/);
});

test.each([
  [{ 'tokenizer.ggml.model': 'rwkv' }, { needsTokenizer: false }],
  [{ 'general.architecture': 'mamba' }, { unchecked: true }],
  [{ 'llama.block_count': 9 }, { isDraft: true }],
])('a GGUF with %j is taken under %j', async (keys, options) => {
  const { resolve } = await setUp({ 'm.gguf': gguf({ ...keys, filler: undefined }) });
  await expect(resolve()).rejects.toThrow('cannot get acme/tiny');
  expect((await resolve(options)).format).toBe('gguf');
});
