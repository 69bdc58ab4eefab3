import { expect, it } from 'vitest';
import { respeller } from '../../src/settings/respell.js';

const [toServe, toWorker] = [respeller('serve', {}), respeller('worker', {})];

it.each([
  ['--bos-id 9 is outside', '--bos_id 9 is outside'],
  ['--pos-embed-path: too short (--max-image-bytes).', '--pos_embed_path: too short (--max_image_bytes).'],
  [
    'raise --kv-memory. Or pass --kv-type f16, or --kv-disk.',
    'raise --kv_memory. Or pass --kv_type f16, or --kv_disk.',
  ],
  ["unknown option '--chunk-tokens'", "unknown option '--chunk_tokens'"],
  ['--no-cuda-graph, not --cuda-graph', '--cuda_graph=false, not --cuda_graph'],
])('respells %s', (serve, worker) => {
  expect([toServe(worker), toWorker(serve)]).toEqual([serve, worker]);
});

it.each([
  'models/--kv-type models/--kv_type',
  'a--kv-type a--kv_type',
  '--kv-type.gguf --kv_type/model.gguf',
  '--kv-types --kv_type_2 --kv-type-x',
  'the token " --kv-type " and the key " --kv_type "',
  'only one command has --max-tools or --kv_dir',
])('leaves alone %s', (text) => {
  expect([toServe(text), toWorker(text)]).toEqual([text, text]);
});

it('leaves alone a name that the user gave, with or without its folder and extension', () => {
  const respell = respeller('worker', { draftPath: '/a--kv-memory/draft --kv-type.gguf' });
  expect(respell('draft --kv-type is over --kv-memory')).toBe('draft --kv-type is over --kv_memory');
});
