/** Gemma 4's assistant, and Gemma 4 under each kind of draft. */
import { basename, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { resolveModel } from '../../src/checkpoint/resolve.js';
import { planDrafting } from '../../src/worker/drafting.js';
import { startMockHub } from '../checkpoint/mock-hub.js';
import { scratchFolders } from '../checkpoint/scratch.js';
import { illustrated, imageTokens } from '../gemma/cases.js';
import { bitsOf, withModel } from '../images/reading.js';
import { tolerances } from '../numerics/engine.js';
import { serve, user } from '../support/server/serve.js';
import { tinyDraftFiles } from '../support/tiny-draft.js';
import { tinyAssistantFolder, tinyAssistantGguf } from '../support/tiny-gemma/assistant.js';
import { type TinyGemma, tinyGemmaFolder, tinyGemmaGgufs, tinyGemmas } from '../support/tiny-gemma/index.js';
import { tinyModel, writeFiles } from '../support/tiny-model.js';
import { assistantCases, assistantPath } from './chain-cases.js';
import { errorOfDrafts } from './chains.js';

const scratch = scratchFolders();
const ggufOf = (model: TinyGemma) => join(scratch({ 'assistant.gguf': tinyAssistantGguf(model) }), 'assistant.gguf');
const plan = (modelPath: string, draftPath?: string) =>
  planDrafting({ modelPath, draftPath, speculate: true }, openCheckpoint(modelPath));

describe.each(Object.entries(assistantCases))('for a target with %s', (name, model) => {
  test('an assistant in a folder agrees with transformers', async () => {
    const [target, draft] = [scratch(tinyGemmaFolder(model)), scratch(tinyAssistantFolder(model))];
    expect(await errorOfDrafts(assistantPath, name, target, draft)).toBeLessThan(tolerances.float);
  });

  test('an assistant in a GGUF agrees with transformers', async () => {
    const target = join(scratch(tinyGemmaGgufs(model)), 'tiny-F32.gguf');
    expect(await errorOfDrafts(assistantPath, name, target, ggufOf(model))).toBeLessThan(tolerances.float);
  });
});

describe.each(['Gemma 4 with shared layers', 'Gemma 4 with experts'] as const)('%s', (name) => {
  const model = scratch(tinyGemmaGgufs(tinyGemmas[name]));
  const drafts = {
    'its assistant': ggufOf(tinyGemmas[name]),
    DFlash: scratch(tinyDraftFiles({ window: 20 })),
  };
  // The draft shares the target's noise, so at this temperature some of its tokens are accepted.
  const reply = { maxTokens: 40, sampling: { temperature: 6, seed: 5n } };
  const runAll = (settings: object, together: boolean) =>
    withModel(model, { ...imageTokens, ...settings }, async ({ encode, generate }) => {
      const contents = [await illustrated(), ['Hi'], ['ab ab '.repeat(20)], await illustrated()];
      const runs = [];
      for (const prompt of await Promise.all(contents.map(encode))) {
        runs.push(generate(prompt, reply));
        if (!together) await runs.at(-1);
      }
      return Promise.all(runs);
    });

  test.each(Object.entries(drafts))(
    'has the same bits and drafts with %s: cold, warm and batched',
    async (_, draftPath) => {
      const plain = (await runAll({ warmResume: false }, false)).map(bitsOf);
      const drafting = { speculate: true, draftLength: 3, draftPath, dflashDraftArgmax: draftPath.endsWith('.gguf') };
      const cold = await runAll({ ...drafting, warmResume: false }, false);
      const batched = await runAll({ ...drafting, chunkTokens: 13 }, true);
      expect([cold.map(bitsOf), batched.map(bitsOf)]).toEqual([plain, plain]);
      expect(batched.map(({ draftLogits }) => draftLogits)).toEqual(cold.map(({ draftLogits }) => draftLogits));
      expect(batched[3].cachedTokens).toBeGreaterThan(60);
      for (const { acceptedTokens, draftedTokens } of cold)
        expect(acceptedTokens > 0 && acceptedTokens < draftedTokens).toBe(true);
    },
  );
});

test('a server with an assistant restores what one without has saved, and gives its reply', async () => {
  const model = assistantCases['shared layers and per-layer inputs'];
  const folder = scratch({ ...tinyGemmaGgufs(model), 'mtp-tiny-F32.gguf': tinyAssistantGguf(model) });
  const args = [folder, '--device', 'cpu', '--threads', '1', '--state-dir', scratch(), '--kv-memory', '64MiB'];
  const request = {
    messages: [user('A long story. '.repeat(6))],
    max_tokens: 30,
    ignore_eos: true,
    temperature: 2,
    seed: 3,
    logprobs: true,
  };
  const replies = [];
  for (const flags of [['--no-speculate'], ['--draft-length', '4'], []]) {
    const server = await serve([...args, '--kv-disk', '64MiB', ...flags]);
    replies.push(await server.chat(request).finally(server.stop));
  }
  const [plain, ...drafted] = replies;
  for (const { choices, timings } of drafted)
    expect([choices, timings.cached_tokens]).toEqual([plain.choices, plain.usage.prompt_tokens - 1]);
  expect(drafted[0].timings.drafted_tokens).toBeGreaterThan(20);
});

describe('an assistant', () => {
  const model = assistantCases['keys as values'];

  test.each(['mtp-tiny-Q8_0.gguf', 'tiny-assistant-Q8_0.gguf'])(
    'called %s is found, in a folder and on the hub',
    async (name) => {
      const files = { ...tinyGemmaGgufs(model), [name]: tinyAssistantGguf(model) };
      const hub = await startMockHub(files);
      const { path } = await resolveModel('acme/tiny', { env: { HF_ENDPOINT: hub.url, REKINDLE_CACHE: scratch() } });
      for (const modelPath of [path, scratch(files)])
        expect(plan(modelPath).description).toBe(`suffix matches and assistant ${basename(name, '.gguf')}`);
    },
  );

  test('loads from a repository of its own', async () => {
    for (const files of [tinyAssistantFolder(model), { 'tiny-assistant-Q8_0.gguf': tinyAssistantGguf(model) }]) {
      const hub = await startMockHub(files);
      const env = { HF_ENDPOINT: hub.url, REKINDLE_CACHE: scratch() };
      const { path } = await resolveModel('acme/tiny', { env, isDraft: true });
      expect(plan(scratch(tinyGemmaGgufs(model)), path).draft.assistant).toBeDefined();
    }
  });

  test("is found beside its model's folder", () => {
    const parent = scratch();
    writeFiles(join(parent, 'tiny-it-assistant'), tinyAssistantFolder(model));
    const { description } = plan(writeFiles(join(parent, 'tiny-it'), tinyGemmaFolder(model)));
    expect(description).toBe('suffix matches and assistant tiny-it-assistant');
  });

  test.each([
    [
      tinyModel({ width: 256 }),
      "embedding_length_out = 128, but the target's width is 256, so it is the assistant of another model",
    ],
    [tinyModel(), /the assistant has \d+ embeddings, but the target has \d+/],
    [
      scratch(tinyGemmaGgufs({ ...model, keysAsValues: false })),
      'layer 0 reads 2 KV heads of size 64 and a window of 21, but the target has 1 KV heads of size 64',
    ],
  ])('of another model is refused by name (%#)', (target, cause) => {
    expect(() => plan(target, ggufOf(model))).toThrow(cause);
  });

  test('is no model by itself', () => {
    for (const path of [ggufOf(model), scratch(tinyAssistantFolder(model))])
      expect(() => openCheckpoint(path)).toThrow('it is an assistant: give it with --draft-path');
  });
});
