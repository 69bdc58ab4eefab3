/** Damaged and odd checkpoints, from their files to a forward pass. `FUZZ_SEED` and `FUZZ_CASES` choose other ones. */
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { expect, it, onTestFinished } from 'vitest';
import { type Draw, seeded } from '../../bench/soak/jobs.js';
import { scratchFolders } from '../checkpoint/scratch.js';
import { encodeGguf, type GgufContents } from '../support/tiny/encode.js';
import { tinyFolder, tinyGguf } from '../support/tiny/network.js';
import { quantizedTypes } from '../support/tiny/values.js';
import { tinyDraftFiles } from '../support/tiny-draft.js';
import { type TinyOptions, tinyModel, writeFiles } from '../support/tiny-model.js';
import { tinyProjector, tinyVisionFolder, tinyVisionGgufs } from '../support/tiny-vision.js';
import { pick, withOddBytes, withOddValue } from './damage.js';

const FIRST_SEED = Number(process.env.FUZZ_SEED ?? 0);
const CASES = Number(process.env.FUZZ_CASES ?? 1000);
const PATIENCE_MS = 60_000;
const FAMILIES = ['llama', 'qwen2', 'qwen3', 'qwen3_moe', 'gpt_oss', 'muse_glimmer'] as const;
const VISIONS = ['smolvlm', 'muse'] as const;

type Files = Record<string, Buffer | string | object>;
const scratch = scratchFolders();

const ropeScaling = { rope_type: 'yarn', factor: 2, original_max_position_embeddings: 64 };
const small = FAMILIES.map((family) => ({
  ...{ family, width: 32, ffnWidth: 32, heads: 2, kvHeads: 1, headSize: 32 },
  ...(family === 'qwen2' && { window: 4, ropeScaling }),
}));
const folders = small.map(tinyFolder);
const blockSized = quantizedTypes.map((type) => ({
  ...small[0],
  layers: 1,
  width: 256,
  ffnWidth: 256,
  heads: 8,
  type,
}));
const ggufs = [...small, ...small, ...blockSized].map(tinyGguf);
const visionFolders = VISIONS.map(tinyVisionFolder);
const visionGgufs = VISIONS.map(tinyVisionGgufs);
const drafts = (['z-lab', 'meta', 'gguf'] as const).map((layout) => tinyDraftFiles({ layout }));

function withOddJson(draw: Draw, files: Files, name: string): Files {
  return { ...files, [name]: JSON.stringify(withOddValue(draw, files[name])) };
}

function damagedFiles(draw: Draw, files: Files): Files {
  const name = pick(draw, [...Object.keys(files), ...('config.json' in files ? ['config.json', 'config.json'] : [])]);
  const file = files[name];
  if (!Buffer.isBuffer(file)) return withOddJson(draw, files, name);
  return { ...files, [name]: withOddBytes(draw, file, name.endsWith('.gguf')) };
}

function damagedKeys(draw: Draw, { metadata, tensors }: GgufContents) {
  const key = pick(draw, Object.keys(metadata));
  const value = withOddValue(draw, metadata[key]);
  // The format has no null, objects or mixed lists.
  const fits = [value].flat().every((each, _, all) => typeof each !== 'object' && typeof each === typeof all[0]);
  return encodeGguf({ metadata: { ...metadata, [key]: fits ? value : undefined }, tensors });
}

/** Sound, but of sizes that no kernel was written for. */
function oddNetwork(draw: Draw): TinyOptions {
  const [kvHeads, experts] = [1 + draw(3), 1 + draw(9)];
  return {
    ...{ family: pick(draw, FAMILIES), layers: 1 + draw(3), context: pick(draw, [2, 33, 2048, 2 ** 31 - 1]) },
    ...{ width: pick(draw, [1, 7, 32, 33, 80]), ffnWidth: pick(draw, [1, 5, 32, 47, 96]) },
    ...{ kvHeads, heads: kvHeads * pick(draw, [1, 3, 17]), headSize: pick(draw, [2, 6, 16, 32, 48, 80, 272]) },
    ...{ experts, usedExperts: 1 + draw(experts), type: pick(draw, ['F32', 'F16', 'BF16']) },
  };
}

const PROJECTOR_KEYS = [
  ...['block_count', 'embedding_length', 'attention.head_count', 'attention.layer_norm_epsilon', 'patch_size'],
  ...['image_size', 'spatial_merge_size', 'projector.scale_factor', 'preproc_image_size'],
];

function damagedProjector(draw: Draw): Files {
  const kind = draw(VISIONS.length);
  const value = withOddValue(draw, pick(draw, [2, 4, 16]));
  const keys = { [`clip.vision.${pick(draw, PROJECTOR_KEYS)}`]: typeof value === 'object' ? undefined : value };
  return { ...visionGgufs[kind], 'mmproj-tiny-F32.gguf': tinyProjector(VISIONS[kind], keys) };
}

const MAKERS: Array<(draw: Draw) => { model?: Files; draft?: Files }> = [
  (draw) => ({ model: damagedFiles(draw, pick(draw, folders)) }),
  (draw) => ({ model: withOddJson(draw, pick(draw, folders), 'config.json') }),
  (draw) => ({ model: withOddJson(draw, folders[0], 'tokenizer.json') }),
  (draw) => ({ model: { 'm.gguf': withOddBytes(draw, encodeGguf(pick(draw, ggufs)), true) } }),
  (draw) => ({ model: { 'm.gguf': damagedKeys(draw, pick(draw, ggufs)) } }),
  (draw) => ({ model: draw(2) ? tinyFolder(oddNetwork(draw)) : { 'm.gguf': encodeGguf(tinyGguf(oddNetwork(draw))) } }),
  (draw) => ({
    model: draw(3) ? damagedFiles(draw, pick(draw, [...visionFolders, ...visionGgufs])) : damagedProjector(draw),
  }),
  (draw) => ({ draft: damagedFiles(draw, pick(draw, drafts)) }),
];

function startLoader(env: NodeJS.ProcessEnv) {
  const child = spawn(process.execPath, [join(import.meta.dirname, 'load-and-run.mjs')], {
    env: { ...process.env, ...env },
  });
  onTestFinished(() => void child.kill('SIGKILL'));
  let stderr = '';
  child.stderr.on('data', (data) => {
    stderr = `${stderr}${data}`.slice(0, 3000);
  });
  const closed = once(child, 'close');
  const answers = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  return async (paths: object) => {
    stderr = '';
    child.stdin.write(`${JSON.stringify(paths)}\n`);
    const timer = setTimeout(() => child.kill('SIGKILL'), PATIENCE_MS);
    const { value } = await answers.next();
    clearTimeout(timer);
    return value ? JSON.parse(value) : { outcome: 'crash', message: `${await closed}: ${stderr}` };
  };
}

async function fuzz(env: NodeJS.ProcessEnv) {
  const folder = join(scratch(), 'case');
  const counts = { ran: 0, failed: 0, refused: 0, bug: 0, crash: 0 };
  const faults: string[] = [];
  let load = startLoader(env);
  for (let seed = FIRST_SEED; seed < FIRST_SEED + CASES; seed++) {
    const { model, draft } = MAKERS[seed % MAKERS.length](seeded(seed));
    rmSync(folder, { recursive: true, force: true });
    writeFiles(folder, model ?? draft);
    const { outcome, message } = await load(
      model ? { modelPath: folder } : { modelPath: tinyModel(), draftPath: folder },
    );
    counts[outcome]++;
    if (outcome === 'bug' || outcome === 'crash') faults.push(`seed ${seed}: ${message}`);
    if (outcome === 'crash') load = startLoader(env);
  }
  console.info(`${CASES} checkpoints: ${JSON.stringify(counts)}`);
  expect(faults).toEqual([]);
  // Damage that is always refused would never reach the engine.
  expect(Math.min(counts.ran, counts.refused)).toBeGreaterThanOrEqual(Math.floor(CASES / 5));
}

it('the engine with its fast kernels runs or refuses each', { timeout: 600_000 }, () => fuzz({}));

const sanitized = process.env.REKINDLE_SANITIZED_ADDON;
if (!sanitized) console.warn('SKIPPED: fuzzing under the sanitizers needs the addon that "npm run test:full" builds');

it.skipIf(!sanitized)('so does the engine under the sanitizers', { timeout: 600_000 }, () => {
  expect(readFileSync(sanitized).includes('__asan_report_load')).toBe(true);
  // Node is not built with the sanitizer, whose run-time library must come first, and finds C++ exceptions next.
  const libraries = ['libasan.so', 'libstdc++.so'].map((name) =>
    execFileSync(process.env.CXX ?? 'c++', [`-print-file-name=${name}`], { encoding: 'utf8' }).trim(),
  );
  return fuzz({ REKINDLE_ADDON: sanitized, LD_PRELOAD: libraries.join(' '), ASAN_OPTIONS: 'detect_leaks=0' });
});
