import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { type DraftSettings, planDrafting } from '../../src/worker/drafting.js';
import { scratchFolders } from '../checkpoint/scratch.js';
import { type Generate, tolerances, withEngine } from '../numerics/engine.js';
import { type TinyDraftOptions, tinyDraftFiles, tinyDraftGguf } from '../support/tiny-draft.js';
import { type TinyOptions, tinyModel } from '../support/tiny-model.js';
import { dflashCases, expectedPath, prompt, replyToken, stride } from './dflash-cases.js';

const scratch = scratchFolders();

function withDraft<T>(
  target: TinyOptions,
  options: TinyDraftOptions,
  flags: Partial<DraftSettings>,
  use: (generate: Generate) => Promise<T>,
) {
  const isGguf = options.layout === 'gguf';
  const modelPath = tinyModel({ ...target, format: isGguf ? 'gguf' : 'folder' });
  const checkpoint = openCheckpoint(modelPath, isGguf ? {} : { quantize: 'none' });
  const draftPath = `${scratch(tinyDraftFiles(options))}/${isGguf ? tinyDraftGguf : ''}`;
  const { draft } = planDrafting({ modelPath, draftPath, quantize: 'none', speculate: true, ...flags }, checkpoint);
  return withEngine(checkpoint, { draft, draftLength: 63 }, use);
}

/** The worst row's error, as a share of the size of its logits. */
function errorOf(name: string, options: TinyDraftOptions) {
  const { target, block } = dflashCases[name];
  const expected: number[][] = JSON.parse(readFileSync(expectedPath, 'utf8'))[name];
  return withDraft(target, options, { dflashBlockLength: block }, async (generate) => {
    const sampling = { logitBias: [{ token: replyToken, bias: 100 }] };
    const { draftLogits, draftedTokens, acceptedTokens } = await generate(prompt, {
      maxTokens: 1 + 2 * block,
      sampling,
    });
    expect([draftLogits.length, draftedTokens, acceptedTokens]).toEqual(new Array(3).fill(expected.length));
    const errors = expected.map(
      (row, at) =>
        Math.hypot(...row.map((value, id) => value - draftLogits[at].logits[id * stride])) / Math.hypot(...row),
    );
    if (process.env.REKINDLE_SHOW_ERRORS) console.log(name, options, Math.max(...errors).toPrecision(2));
    return Math.max(...errors);
  });
}

describe.each(Object.entries(dflashCases))('with %s', (name, { window }) => {
  test.each(['z-lab', 'meta', 'gguf'] as const)('a draft in the %s layout agrees with transformers', async (layout) => {
    expect(await errorOf(name, { layout, window })).toBeLessThan(tolerances.float);
  });

  test('the tolerance tells another window', async () => {
    expect(await errorOf(name, { window: window ? window - 1 : 60 })).toBeGreaterThan(5 * tolerances.float);
  });
});

test('a step can see none, some or all of a block accepted', () =>
  withDraft({}, {}, { dflashNDraft: 3 }, async (generate) => {
    const accepted = new Set<number>();
    // The stronger the bias, the more often the target agrees with a draft that knows nothing else.
    for (const bias of [6, 7, 8, 9]) {
      const sampling = { temperature: 1, logitBias: [{ token: replyToken, bias }] };
      const { draftLogits } = await generate(prompt, { maxTokens: 190, sampling });
      const starts = draftLogits.filter(({ index }) => index === 0).map(({ position }) => position);
      for (let step = 1; step < starts.length; step++) accepted.add(starts[step] - starts[step - 1] - 1);
    }
    expect(accepted).toEqual(new Set([0, 1, 2, 3]));
  }));

test("sampled draft tokens leave the target's distribution as it is", () =>
  withDraft({}, {}, { dflashDraftArgmax: false }, async (generate) => {
    const allowed = [40, 50, 60, 70];
    const settings = { temperature: 2, topK: allowed.length, logitBias: allowed.map((token) => ({ token, bias: 50 })) };
    const runs = await Promise.all(
      Array.from({ length: 400 }, (_, seed) =>
        generate([1, 2, 3], { maxTokens: 6, sampling: { ...settings, seed: BigInt(seed) } }),
      ),
    );
    const total = (count: (run: (typeof runs)[number]) => number) => runs.reduce((sum, run) => sum + count(run), 0);
    const [drafted, accepted] = [total((run) => run.draftedTokens), total((run) => run.acceptedTokens)];
    expect(accepted).toBeGreaterThan(0.2 * drafted);
    expect(accepted).toBeLessThan(0.9 * drafted);
    // Given the text before it, each token is a draw from the softmax of the logits that come with it.
    const draws = runs.flatMap(({ tokens }) => tokens.slice(1));
    for (const token of allowed) {
      const chances = draws.map(({ logits }) => {
        const weight = (id: number) => Math.exp(logits[id] / settings.temperature);
        return weight(token) / allowed.reduce((sum, id) => sum + weight(id), 0);
      });
      const surplus = chances.reduce((sum, chance, at) => sum + Number(draws[at].id === token) - chance, 0);
      const variance = chances.reduce((sum, chance) => sum + chance * (1 - chance), 0);
      expect(Math.abs(surplus) / Math.sqrt(variance)).toBeLessThan(3.5);
    }
  }));
