/** Which draft loads, and what is said of one that cannot. */
import { readFileSync, symlinkSync } from 'node:fs';
import { basename, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { findDrafts } from '../../src/checkpoint/draft.js';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { resolveModel } from '../../src/checkpoint/resolve.js';
import { type DraftSettings, planDrafting } from '../../src/worker/drafting.js';
import { startMockHub } from '../checkpoint/mock-hub.js';
import { alteredModels } from '../checkpoint/scratch.js';
import { launch } from '../support/server/serve.js';
import { tinyTokenizerJson } from '../support/tiny/tokenizer.js';
import { type TinyDraftOptions, tinyDraftFiles, tinyDraftGguf } from '../support/tiny-draft.js';
import { tinyModel, writeFiles } from '../support/tiny-model.js';

const { scratch, folder } = alteredModels();
const ggufDraft = (options?: TinyDraftOptions) => tinyDraftFiles({ ...options, layout: 'gguf' })[tinyDraftGguf];
const pathOf = (options: TinyDraftOptions = {}) =>
  join(scratch(tinyDraftFiles(options)), options.layout === 'gguf' ? tinyDraftGguf : '');
const plan = (flags: Partial<DraftSettings>, modelPath = tinyModel()) =>
  planDrafting({ modelPath, speculate: true, ...flags }, openCheckpoint(modelPath));
const own = { target_layer_ids: [1, 0], mask_token_id: 3 };

describe('a DFlash draft', () => {
  const extra =
    (name: string): TinyDraftOptions['alter'] =>
    (all) => [...all, { ...all[1], name }];
  const withStrayToken: TinyDraftOptions['alter'] = (all) => {
    all.find(({ name }) => name === 'd2t').data.writeBigInt64LE(9999n);
    return all;
  };
  const dspark = { design: 'dspark', layout: 'deepspec' } as const;
  const dflash2 = { design: 'dflash2', layout: 'gguf' } as const;

  test.each<[TinyDraftOptions, string]>([
    [{ keys: { hidden_size: 256 } }, "the draft's width is 256, but the target's is 128"],
    [{ keys: { num_target_layers: 36 } }, 'num_target_layers = 36, but the target has 2 layers'],
    [
      { keys: { dflash_config: { ...own, target_layer_ids: [0, 2] } } },
      "taps layers [0,2], but the target's go from 0",
    ],
    [{ keys: { dflash_config: { ...own, target_layer_ids: [0] } } }, 'tensor fc.weight is 128 x 256'],
    [{ keys: { dflash_config: { ...own, mask_token_id: 9999 } } }, 'mask id is 9999'],
    [{ keys: { architectures: ['Gemma4DSparkModel'] } }, 'Gemma4DSparkModel"], but the drafts that load are'],
    [{ ...dspark, keys: { markov_head_type: 'rnn' } }, 'markov_head_type = "rnn", which belongs to another design'],
    [{ ...dspark, layout: 'gguf', alter: extra('joint_proj.weight') }, '"joint_proj.weight" is not part of a DSpark'],
    [{ ...dspark, keys: { hidden_size: 256 } }, "the draft's width is 256, but the target's is 128"],
    [{ ...dflash2, keys: { 'dflash.selector_top_k': 21 } }, 'selector_top_k = 21'],
    [{ ...dflash2, keys: { 'dflash.conv_group_size': 48 } }, 'conv_group_size = 48, which does not divide'],
    [{ ...dflash2, keys: { 'dflash.selector_rank': 64 } }, 'tensor selector_predecessor.weight is'],
    [{ design: 'small dspark', layout: 'gguf', alter: withStrayToken }, "the draft's d2t has the id 9999"],
    [{ keys: { rope_is_neox_style: false } }, 'rope_is_neox_style'],
    [{ keys: { block_size: 1 } }, 'block_size = 1'],
    [{ alter: (all) => all.slice(0, -1) }, 'tensor norm.weight is missing'],
    [{ alter: extra('d2t') }, '"d2t" is not part of a DFlash network'],
    [{ layout: 'gguf', alter: extra('token_embd.weight') }, '"token_embd.weight" is not part'],
    [{ layout: 'gguf', keys: { 'dflash.target_layers': [0, 1] } }, 'taps layers [-1,0]'],
    [{ layout: 'gguf', keys: { 'dflash.attention.value_scale': 2 } }, 'dflash.attention.value_scale'],
    [{ layout: 'gguf', keys: { 'dflash.hidden_activation': 'gelu' } }, 'dflash.hidden_activation'],
    [{ layout: 'gguf', keys: { 'dflash.rope.dimension_count': 33 } }, 'dflash.rope.dimension_count'],
    [{ layout: 'gguf', keys: { 'tokenizer.ggml.mask_token_id': undefined } }, 'no tokenizer.ggml.mask_token_id'],
  ])('that does not fit is refused: %# %1$s', (options, cause) => {
    expect(() => plan({ draftPath: pathOf(options) })).toThrow(cause);
  });

  test.each<[Partial<DraftSettings>, string]>([
    [{ dflashBlockLength: 9 }, 'takes 2 to 8'],
    [{ dflashBlockLength: 1 }, 'takes 2 to 8'],
    [{ dflashBlockLength: 4, dflashNDraft: 4 }, 'a block of 4 gives 1 to 3'],
    [{ artifactMode: 'autoregressive' }, 'is a DFlash draft'],
    [{ draftPath: tinyModel(), artifactMode: 'dflash' }, 'needs a DFlash draft'],
  ])('does not take %j', (flags, cause) => {
    expect(() => plan({ draftPath: pathOf(), ...flags })).toThrow(cause);
  });

  test("fills in z-lab's defaults", () => {
    const draftOn = (layers: number, keys: object) =>
      plan({ draftPath: pathOf({ keys }) }, tinyModel({ layers, ffnWidth: 32, heads: 1, kvHeads: 1 })).draft;
    const sparse = draftOn(7, { block_size: undefined, dflash_config: { mask_token_id: 3 } });
    expect(sparse.dflash).toMatchObject({ taps: [1, 4], blockLength: 16, draftTokens: 15, argmax: true });
    expect(sparse.network.layers.map(({ mixer }) => mixer.window)).toEqual([undefined, undefined]);
    const sliding = draftOn(7, { dflash_config: { ...own, block_size: 4, use_swa: true, swa_window_size: 20 } });
    expect(sliding.dflash.blockLength).toBe(4);
    expect(sliding.network.layers.map(({ mixer }) => mixer.window)).toEqual([21, 21]);
  });

  test('takes a causal block and a scale of its embedding from its keys', () => {
    const keys = { 'dflash.attention.causal': true, 'dflash.embedding_scale': 2 };
    const { network } = plan({ draftPath: pathOf({ layout: 'gguf', keys }) }).draft;
    expect([network.embeddingScale, ...network.layers.map(({ mixer }) => mixer.causal)]).toEqual([2, true, true]);
  });

  test("of DSpark's design drafts a token for every row of its block", () => {
    expect(plan({ draftPath: pathOf(dspark) }).draft.dflash.draftTokens).toBe(8);
    expect(() => plan({ draftPath: pathOf(dspark), dflashNDraft: 9 })).toThrow('a block of 8 gives 1 to 8');
  });

  test('is no model by itself', () => {
    for (const layout of ['z-lab', 'meta', 'deepspec', 'speculators', 'gguf'] as const) {
      expect(() => openCheckpoint(pathOf({ layout }))).toThrow('give it with --draft-path');
    }
  });

  test('is checked but not loaded when speculation is off', () => {
    expect(plan({ draftPath: pathOf(), speculate: false })).toEqual({ description: 'off', notes: [] });
    expect(() => plan({ draftPath: pathOf({ keys: { hidden_size: 256 } }), speculate: false })).toThrow('width');
  });
});

describe('beside a GGUF model', () => {
  const model = readFileSync(tinyModel({ format: 'gguf' }));

  test('the nearest draft in bits that fits is used', () => {
    const files = {
      'm-Q4_K_M.gguf': model,
      'dflash-m-BF16.gguf': ggufDraft(),
      'dflash-m-Q8_0.gguf': ggufDraft(),
      'dflash-other-Q4_0.gguf': ggufDraft({ keys: { 'dflash.embedding_length': 64 } }),
    };
    const path = join(scratch(files), 'm-Q4_K_M.gguf');
    expect(plan({}, path)).toMatchObject({
      description: 'suffix matches and DFlash draft dflash-m-Q8_0',
      notes: [expect.stringMatching(/dflash-other-Q4_0.gguf: the draft's width is 64/)],
    });
    expect(plan({ artifactMode: 'autoregressive' }, path).draft).toBeUndefined();
  });

  test.each<[string, TinyDraftOptions['design'], string]>([
    ['dspark-m-Q8_0.gguf', 'dspark', 'DSpark'],
    ['dflash2-m-Q8_0.gguf', 'dflash2', 'DFlash2'],
    ['m-DFlash2-Q4_K_M.gguf', 'dflash2', 'DFlash2'],
  ])('%s is found, in a folder and on the hub', async (name, design, kind) => {
    const files = { [name]: ggufDraft({ design }), 'm-Q8_0.gguf': model };
    const hub = await startMockHub(files);
    const { path } = await resolveModel('acme/tiny', { env: { HF_ENDPOINT: hub.url, REKINDLE_CACHE: scratch() } });
    for (const modelPath of [path, scratch(files)])
      expect(plan({}, modelPath).description).toBe(`suffix matches and ${kind} draft ${basename(name, '.gguf')}`);
  });

  test('a language model is no draft, whatever it is called', () => {
    const files = { 'm-Q8_0.gguf': model, 'm-assistant-Q8_0.gguf': model, 'm-assistant-Q4_0.gguf': model };
    expect(plan({}, join(scratch(files), 'm-Q8_0.gguf')).draft).toBeUndefined();
    expect(findDrafts(join(scratch(files), 'm-assistant-Q8_0.gguf'))).toEqual([]);
  });

  test('on the hub, it is downloaded too', async () => {
    const hub = await startMockHub({ 'm-Q8_0.gguf': model, 'dflash-m-F16.gguf': model, 'dflash-m-Q6_K.gguf': model });
    const { path } = await resolveModel('acme/tiny', { env: { HF_ENDPOINT: hub.url, REKINDLE_CACHE: scratch() } });
    expect(findDrafts(path).map((draft) => basename(draft))).toEqual(['dflash-m-Q6_K.gguf']);
  });
});

test("a draft's folder is found beside its model's", () => {
  const parent = scratch();
  symlinkSync(tinyModel(), join(parent, 'm'));
  for (const name of ['m-DSpark', 'm2-DFlash'])
    writeFiles(join(parent, name), tinyDraftFiles({ design: 'dspark', layout: 'deepspec' }));
  expect(plan({}, join(parent, 'm'))).toMatchObject({
    description: 'suffix matches and DSpark draft m-DSpark',
    notes: [],
  });
});

describe('a draft model', () => {
  test('may be of another family and format', () => {
    expect(plan({ draftPath: tinyModel({ family: 'qwen2', format: 'gguf' }) }).draft.dflash).toBeUndefined();
  });

  test('with fewer tokens is refused', () => {
    const tokenizer = tinyTokenizerJson();
    tokenizer.added_tokens.pop();
    const draftPath = folder({ 'tokenizer.json': tokenizer });
    expect(() => plan({ draftPath })).toThrow(/the draft has \d+ tokens, but the target has \d+/);
  });

  test('with other ids fails the start of the server, in one line', async () => {
    const tokenizer = tinyTokenizerJson();
    Object.assign(tokenizer.model.vocab, { A: 66, B: 65 });
    const flags = ['--port', '0', '--draft-path', folder({ 'tokenizer.json': tokenizer })];
    const { status, stderr } = await launch(['serve', tinyModel(), ...flags]).exited;
    expect(status).toBe(1);
    expect(stderr).toEqual([expect.stringContaining('the token "A" is 65 in the target, but 66 in the draft')]);
  });
});
