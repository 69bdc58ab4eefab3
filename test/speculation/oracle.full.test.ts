/** Checks the committed logits of drafts against transformers. With REKINDLE_UPDATE=1 it rewrites them. */
import { readFileSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { scratchFolders } from '../checkpoint/scratch.js';
import { peerFolder, runOracle } from '../support/peer.js';
import { tinyDraftFiles } from '../support/tiny-draft.js';
import { tinyModel } from '../support/tiny-model.js';
import { dflashCases, expectedPath, prompt, replyToken, stride } from './dflash-cases.js';
import { mtpCases, mtpDraftLength, mtpPath } from './mtp-cases.js';

const peer = peerFolder('the DFlash oracle');
const scratch = scratchFolders();

async function expectFixture(path: string, script: string, jobs: object[]) {
  const fresh: Record<string, number[][]> = JSON.parse(
    await runOracle(peer as string, script, [], JSON.stringify(jobs)),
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
