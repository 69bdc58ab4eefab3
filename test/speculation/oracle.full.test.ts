/** Checks the committed DFlash logits against transformers. With REKINDLE_UPDATE=1 it rewrites them. */
import { readFileSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { scratchFolders } from '../checkpoint/scratch.js';
import { peerFolder, runOracle } from '../support/peer.js';
import { tinyDraftFiles } from '../support/tiny-draft.js';
import { tinyModel } from '../support/tiny-model.js';
import { dflashCases, expectedPath, prompt, replyToken, stride } from './dflash-cases.js';

const peer = peerFolder('the DFlash oracle');
const scratch = scratchFolders();

test.skipIf(!peer)('the expected draft logits are what transformers computes', { timeout: 600_000 }, async () => {
  const jobs = Object.entries(dflashCases).map(([name, { target, window, block }]) => ({
    name,
    target: tinyModel(target),
    draft: scratch(tinyDraftFiles({ layout: 'meta', window })),
    texts: [1, 1 + block].map((replied) => [...prompt, ...new Array(replied).fill(replyToken)]),
    block,
    stride,
  }));
  const fresh: Record<string, number[][]> = JSON.parse(
    await runOracle(peer as string, 'dflash.py', [], JSON.stringify(jobs)),
  );
  if (process.env.REKINDLE_UPDATE) writeFileSync(expectedPath, `${JSON.stringify(fresh)}\n`);
  const close = (rows: number[][]) => rows.map((row) => row.map((value) => expect.closeTo(value, 2)));
  expect(JSON.parse(readFileSync(expectedPath, 'utf8'))).toEqual(
    Object.fromEntries(Object.entries(fresh).map(([name, rows]) => [name, close(rows)])),
  );
});
