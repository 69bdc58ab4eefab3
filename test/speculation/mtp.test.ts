import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { planDrafting } from '../../src/worker/drafting.js';
import { scratchFolders } from '../checkpoint/scratch.js';
import { tolerances, withEngine } from '../numerics/engine.js';
import { encodeGguf } from '../support/tiny/encode.js';
import { tinyGguf } from '../support/tiny/network.js';
import { tinyDraftFiles } from '../support/tiny-draft.js';
import { tinyModel } from '../support/tiny-model.js';
import { prompt, replyToken, stride } from './dflash-cases.js';
import { mtpCases, mtpDraftLength, mtpPath } from './mtp-cases.js';

const scratch = scratchFolders();

function open(modelPath: string, flags = {}) {
  const quantize = modelPath.endsWith('.gguf') ? undefined : 'none';
  const checkpoint = openCheckpoint(modelPath, { quantize });
  return { checkpoint, ...planDrafting({ modelPath, quantize, speculate: true, ...flags }, checkpoint) };
}

/** A model without its head, and the head in a file of its own. */
function apart(options, added = (_tensors) => []) {
  const { metadata, tensors } = tinyGguf(options);
  const head = [...tensors.filter(({ name }) => name.startsWith('blk.2.')), ...added(tensors)];
  const model = encodeGguf(tinyGguf({ ...options, mtp: false }));
  return join(scratch({ 'm.gguf': model, 'mtp-m.gguf': encodeGguf({ metadata, tensors: head }) }), 'm.gguf');
}

const ownEmbedding = (tensors) => [{ ...tensors[0], name: 'blk.2.nextn.embed_tokens.weight' }];

describe.each(Object.entries(mtpCases))('a head with %s', (name, options) => {
  test.each([
    ['in a folder', () => tinyModel(options)],
    ['in a GGUF', () => tinyModel({ ...options, format: 'gguf' })],
    ['beside a GGUF', () => apart(options)],
    ['with an embedding of its own', () => apart(options, ownEmbedding)],
  ])('is found %s, and agrees with the oracle', async (_, path) => {
    const expected: number[][] = JSON.parse(readFileSync(mtpPath, 'utf8'))[name];
    const { checkpoint, draft, description } = open(path());
    expect(description).toMatch(/^suffix matches and MTP head of /);
    const sampling = { logitBias: [{ token: replyToken, bias: 100 }] };
    const { draftLogits } = await withEngine(checkpoint, { draft, draftLength: mtpDraftLength }, (generate) =>
      generate(prompt, { maxTokens: 3 + 2 * mtpDraftLength, sampling }),
    );
    expect(draftLogits).toHaveLength(expected.length);
    const errors = expected.map(
      (row, at) =>
        Math.hypot(...row.map((value, id) => value - draftLogits[at].logits[id * stride])) / Math.hypot(...row),
    );
    if (process.env.REKINDLE_SHOW_ERRORS) console.log(name, Math.max(...errors).toPrecision(2));
    expect(Math.max(...errors)).toBeLessThan(tolerances.float);
  });
});

test('a hybrid writes the same text with its head, with a DFlash draft and with neither', async () => {
  const path = tinyModel(mtpCases.dense);
  const sampling = { temperature: 1, seed: 3n, logitBias: [{ token: replyToken, bias: 7 }] };
  const run = (flags: object) => {
    const { checkpoint, draft } = open(path, flags);
    return withEngine(checkpoint, { draft, draftLength: 4, ...flags }, (generate) =>
      generate(prompt, { maxTokens: 120, sampling }),
    );
  };
  const plain = await run({ speculate: false });
  for (const drafted of [await run({}), await run({ draftPath: scratch(tinyDraftFiles()) })]) {
    expect(drafted.tokens).toEqual(plain.tokens);
    expect(drafted.acceptedTokens).toBeGreaterThan(0);
    expect(drafted.acceptedTokens).toBeLessThan(drafted.draftedTokens);
  }
});

test('a head is left out on request, and one of another model costs only a note', () => {
  expect(open(tinyModel(mtpCases.dense), { artifactMode: 'autoregressive' }).draft).toBeUndefined();
  const other = encodeGguf(tinyGguf({ ...mtpCases.dense, width: 64 }));
  const beside = (mtp: boolean) =>
    open(join(scratch({ 'm.gguf': encodeGguf(tinyGguf({ ...mtpCases.dense, mtp })), 'mtp-m.gguf': other }), 'm.gguf'));
  expect(beside(false)).toMatchObject({ description: 'suffix matches', notes: [expect.stringContaining('eh_proj')] });
  expect(beside(true)).toMatchObject({ description: 'suffix matches and MTP head of m', notes: [] });
});

test("a head from a folder leaves a GGUF target's weights as they are", () => {
  const { checkpoint, draft } = open(tinyModel({ ...mtpCases.dense, format: 'gguf' }), {
    draftPath: tinyModel(mtpCases.dense),
  });
  expect([draft.mtp.projection.weight.quantizeTo, checkpoint.spec.embedding.quantizeTo]).toEqual(['Q8_0', undefined]);
});

test('a hybrid is refused as a draft model, and a head as a model', () => {
  expect(() => open(tinyModel(), { draftPath: tinyModel(mtpCases.dense) })).toThrow(
    'recurrent layers cannot be a draft',
  );
  expect(() => openCheckpoint(apart(mtpCases.dense).replace(/m\.gguf$/, 'mtp-m.gguf'))).toThrow('only an MTP head');
});
