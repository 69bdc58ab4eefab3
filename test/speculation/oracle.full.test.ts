/** Checks the committed logits of drafts against transformers and their publishers' code. With REKINDLE_UPDATE=1 it rewrites them. */
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { scratchFolders } from '../checkpoint/scratch.js';
import { cudaAddon } from '../cuda/addons.js';
import { tolerances } from '../numerics/engine.js';
import { peerFolder, runOracle } from '../support/peer.js';
import { tinyDraftFiles } from '../support/tiny-draft.js';
import { tinyAssistantFolder } from '../support/tiny-gemma/assistant.js';
import { tinyGemmaFolder } from '../support/tiny-gemma/index.js';
import { tinyModel, tinyTokens } from '../support/tiny-model.js';
import { assistantCases, assistantPath, blockCases, blockPath, replyLengths } from './chain-cases.js';
import { errorOfDrafts } from './chains.js';
import { dflashCases, expectedPath, prompt, replyToken, stride } from './dflash-cases.js';
import { mtpCases, mtpDraftLength, mtpPath } from './mtp-cases.js';

const peer = peerFolder('the DFlash oracle');
const draftCode = process.env.REKINDLE_DRAFT_CODE;
if (!draftCode) process.stderr.write('\nSKIPPING the oracle of DFlash2 and DSpark: REKINDLE_DRAFT_CODE is not set\n\n');
const scratch = scratchFolders();

async function expectFixture(path: string, script: string, jobs: object[], args: string[] = []) {
  const fresh: Record<string, number[][]> = JSON.parse(
    await runOracle(peer as string, script, args, JSON.stringify(jobs)),
  );
  if (process.env.REKINDLE_UPDATE) writeFileSync(path, `${JSON.stringify(fresh)}\n`);
  const close = (rows: number[][]) => rows.map((row) => row.map((value) => expect.closeTo(value, 2)));
  expect(JSON.parse(readFileSync(path, 'utf8'))).toEqual(
    Object.fromEntries(Object.entries(fresh).map(([name, rows]) => [name, close(rows)])),
  );
}

test.skipIf(!peer)('the expected draft logits are what transformers computes', { timeout: 600_000 }, async () => {
  const jobs = Object.entries(dflashCases).map(([name, { target, window, block }]) => ({
    name,
    target: tinyModel(target),
    draft: scratch(tinyDraftFiles({ layout: 'meta', window })),
    texts: [1, 1 + block].map((replied) => [...prompt, ...new Array(replied).fill(replyToken)]),
    block,
    stride,
  }));
  await expectFixture(expectedPath, 'dflash.py', jobs);
});

test.skipIf(!peer)("the expected logits of the MTP heads are what transformers' layers compute", async () => {
  const replies = (count: number) => new Array(count).fill(replyToken);
  const drafts = [1, 2 + mtpDraftLength].map((count) => ({
    text: [...prompt, ...replies(count)],
    tokens: replies(mtpDraftLength),
  }));
  const jobs = Object.entries(mtpCases).map(([name, options]) => ({
    name,
    folder: tinyModel(options),
    drafts,
    stride,
  }));
  await expectFixture(mtpPath, 'mtp.py', jobs);
});

test.skipIf(!peer || !draftCode)(
  "the expected drafts of DFlash2 and DSpark are what their publishers' code computes",
  { timeout: 600_000 },
  async () => {
    const jobs = Object.entries(blockCases).map(([name, options]) => ({
      name,
      target: tinyModel(),
      draft: scratch(tinyDraftFiles(options)),
      prompt,
      lengths: replyLengths,
      tokenCount: tinyTokens.length,
      stride,
    }));
    await expectFixture(blockPath, 'block_drafts.py', jobs, [draftCode as string]);
  },
);

test.skipIf(!peer)(
  'the expected drafts of the assistants are what transformers computes',
  { timeout: 600_000 },
  async () => {
    const jobs = Object.entries(assistantCases).map(([name, model]) => ({
      name,
      target: scratch(tinyGemmaFolder(model)),
      draft: scratch(tinyAssistantFolder(model)),
      prompt,
      lengths: replyLengths,
      count: 4,
      stride,
    }));
    await expectFixture(assistantPath, 'assistant.py', jobs);
  },
);

describe.skipIf(!peer)("the files of llama.cpp's converter", () => {
  const blocks = Object.entries(blockCases).map(([name, options]) => ({
    name,
    fixture: blockPath,
    target: tinyModel(),
    draft: scratch(tinyDraftFiles(options)),
  }));
  const assistants = Object.entries(assistantCases).map(([name, model]) => {
    const files = tinyGemmaFolder(model);
    // An assistant is published with its target's tokenizer.
    return {
      name,
      fixture: assistantPath,
      target: scratch(files),
      draft: scratch({ ...files, ...tinyAssistantFolder(model) }),
    };
  });
  const drafts = [...blocks, ...assistants].map((one) => ({ ...one, gguf: join(scratch(), 'draft.gguf') }));

  beforeAll(async () => {
    const jobs = drafts.map(({ target, draft, gguf }) => [draft, '--target-model-dir', target, '--outfile', gguf]);
    await runOracle(peer as string, 'convert.py', [join(peer as string, 'source')], JSON.stringify(jobs));
  }, 600_000);

  describe.each(drafts)('$name', ({ name, fixture, target, gguf }) => {
    test.for(['cpu', 'cuda'])('gives the expected drafts on the %s', { timeout: 600_000 }, async (device, { skip }) => {
      if (device === 'cuda' && !cudaAddon) skip('REKINDLE_CUDA_ADDON is not set');
      expect(await errorOfDrafts(fixture, name, target, gguf, device)).toBeLessThan(tolerances.float);
    });
  });
});
