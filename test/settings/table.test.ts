import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { serveCommand } from '../../src/cli/serve.js';
import { packageRoot } from '../../src/paths.js';
import { engineSettings, WORKER_FLAGS } from '../../src/settings/flags.js';
import { DEFAULT_LIMITS, limitsOf } from '../../src/turn/limits.js';

it("keeps the released order of the worker's arguments, and puts new ones behind them", () => {
  const released = `model_path tokenizer_path max_sessions warm_resume bos_id eos_id artifact_mode dflash_block_length
    dflash_n_draft dflash_draft_argmax cuda_graph data_path max_image_bytes pos_embed_path socket device threads quantize
    kv_memory kv_type kv_dir kv_disk max_context max_waiting speculate draft_length draft_path mmproj_path
    max_image_tokens max_image_pixels embedding_model chunk_tokens`.split(/\s+/);
  expect(WORKER_FLAGS.slice(0, released.length).map(({ long }) => long.slice(2))).toEqual(released);
  expect(WORKER_FLAGS.map(({ worker }) => worker.position)).toEqual(WORKER_FLAGS.map((_, index) => index + 1));
});

it('gives the engine only options that the addon reads, since it would ignore a misspelt one', () => {
  const folder = join(packageRoot, 'native/addon');
  const files = readdirSync(folder, { recursive: true }).filter((file) => file.endsWith('.cpp'));
  const addon = files.map((file) => readFileSync(join(folder, file), 'utf8')).join('');
  const options = engineSettings({ kvMemory: 5, cudaGraph: false, modelPath: 'model.gguf' });
  expect(options).toEqual({ kvBytes: 5, cudaGraph: false });
  expect(Object.keys(options).filter((name) => !addon.includes(`["${name}"]`))).toEqual([]);
});

it('gives the same default limits with and without a command line', () => {
  expect(limitsOf(serveCommand().opts())).toEqual(DEFAULT_LIMITS);
  expect(DEFAULT_LIMITS).toMatchObject({ bodyBytes: 2 ** 26, templateTimeoutMs: 5000 });
});
