import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, it, vi } from 'vitest';
import { Transcript } from '../../src/turn/sessions/transcript.js';
import { TranscriptFiles } from '../../src/turn/sessions/transcript-files.js';
import { scratchFolders } from '../checkpoint/scratch.js';

/** Every later release must read this file, so it never changes. A new format gets a second one. */
const PATH = 'transcripts/043a718774c572bd8a25adbeb1bfcd5c/689f6a627384c7dcb2dcc1487e540223';
const VERSION_1 =
  'rekindle-transcript 1 689f6a627384c7dcb2dcc1487e540223 ' +
  '8cbe51ea666a864b9b7ff1eb3e3dd86edb6aa95918e2c3ab7ade19cdb3e9f3dc\n' +
  '{"date":1700000000000,"records":[{"turn":0,"visible":"rMk5tMd5ZFW5NXZF1mF1VtMuSNXb6OAPEv/hhBs2v3g=",' +
  '"reasoning":"bnLZXLS0/hZO5nf43c5L3i5a8E6eKCzNSioX+m7HHYE=","argumentNames":[["nights"]],' +
  '"splice":{"ids":"BwAAAHARAQA=","preamble":"<think>"}},' +
  '{"turn":1,"visible":"WeZbISoE1VgQR9rm5CO/BTeHAPpSlhRUlfMgC2wUFy8=",' +
  '"reasoning":"47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=","argumentNames":[]}]}';

const calls = [{ id: 'call_1', name: 'book', arguments: '{"nights": 2}' }];
const whole = { role: 'assistant', content: 'Hello', reasoning: 'Hm.', calls };
const cut = { role: 'assistant', content: 'Cut', reasoning: '', calls: [] };
const splice = { ids: Uint32Array.of(7, 70_000), preamble: '<think>' };

const scratch = scratchFolders();
function filesWith(text?: string) {
  const [root, warn] = [scratch({ [PATH]: text }), vi.fn()];
  return { files: new TranscriptFiles(root, 'identity', { warn }), path: join(root, PATH), warn };
}

it('reads version 1', async () => {
  const transcript = await filesWith(VERSION_1).files.read('s');
  expect(transcript.dateFor([whole])).toBe(1_700_000_000_000);
  expect(transcript.match([whole, cut])).toEqual(new Map([[0, splice]]));
});

it('keeps the ids that the model gave its calls', () => {
  const transcript = new Transcript();
  transcript.record(0, whole, { ...splice, writtenIds: ['a1B2c3D4e'] });
  expect(
    Transcript.fromJSON(JSON.parse(JSON.stringify(transcript)))
      .match([whole])
      .get(0).writtenIds,
  ).toEqual(['a1B2c3D4e']);
});

it('writes version 1', async () => {
  const { files, path } = filesWith();
  const transcript = new Transcript(1_700_000_000_000);
  transcript.record(0, whole, splice);
  transcript.record(1, cut, undefined);
  files.write('s', transcript);
  await files.settled();
  expect(readFileSync(path, 'utf8')).toBe(VERSION_1);
});

it.each([
  ['', 'no transcript'],
  [VERSION_1.replace('transcript 1', 'transcript 2'), 'not version 1'],
  [VERSION_1.replace('689f', '689e'), 'another model'],
  [VERSION_1.slice(0, -9), 'checksum'],
])('sets file %# aside, with its reason', async (text, reason) => {
  const { files, path, warn } = filesWith(text);
  expect(await files.read('s')).toBeUndefined();
  const entry = { file: `${path}.set-aside`, reason: expect.stringContaining(reason) };
  expect(warn.mock.calls).toEqual([[entry, 'transcript_set_aside']]);
  expect(readdirSync(dirname(path)).map((name) => join(dirname(path), name))).toEqual([entry.file]);
});

it('gives up on a read that the disk does not answer', async () => {
  vi.useFakeTimers();
  try {
    const { files, warn } = filesWith(VERSION_1);
    const reading = files.read('s');
    // No file operation can end before this returns.
    vi.advanceTimersByTime(5000);
    expect(await reading).toBeUndefined();
    expect(warn).toHaveBeenCalledWith({ reason: 'a transcript was not read in 5 s' }, 'transcript_file_failed');
    await files.settled();
  } finally {
    vi.useRealTimers();
  }
});
