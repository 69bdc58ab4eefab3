import { readFileSync } from 'node:fs';
import { decodeText } from '../../checkpoint/files.js';
import { openCheckpoint } from '../../checkpoint/open.js';
import { downloadPrinters, resolveModel } from '../../checkpoint/resolve.js';
import type { Checkpoint } from '../../checkpoint/types.js';
import { engineSettings } from '../../settings/flags.js';
import type { BenchSettings } from '../../settings/types.js';
import { loadAddon } from '../../worker/addon.js';
import { planDrafting } from '../../worker/drafting.js';
import { placementOf } from '../../worker/placement.js';
import { PromptEncoder } from '../../worker/tokenizer/prompt-encoder.js';
import { splitRows } from '../placement.js';
import { LocalEngine } from './local-engine.js';
import { contextFor, measure, median, type Plan, randomTokens, type TokenSource, textTokens } from './measure.js';
import { BANDWIDTH_COLUMN, COLUMNS, DRAFT_COLUMNS, headerOf, lineOf, type Row, STEP_COLUMN } from './table.js';
import { bytesForOneToken } from './token-bytes.js';

export interface BenchFlags extends Plan, BenchSettings {
  json: boolean;
  text?: string;
  speculate: boolean;
}

async function tokenSource({ tokenizerJson, tokenCount }: Checkpoint, file?: string): Promise<TokenSource> {
  if (file === undefined) return randomTokens(tokenCount);
  const content = { $case: 'literalText', value: decodeText(readFileSync(file)) } as const;
  const encoder = new PromptEncoder(tokenizerJson, tokenCount, undefined);
  const { ids } = await encoder.encode({ segments: [{ content }], addBos: false });
  if (ids.length === 0) throw new Error(`${file} holds no text`);
  return textTokens(ids);
}

export async function runBench(name: string, flags: BenchFlags): Promise<void> {
  const { quantize, kvType, speculate } = flags;
  const download = { ...downloadPrinters(), textOnly: true };
  const { path } = await resolveModel(name, download);
  const draftModel = flags.draftPath ? await resolveModel(flags.draftPath, { ...download, isDraft: true }) : undefined;
  const checkpoint = openCheckpoint(path, { quantize, draftPath: draftModel?.path });
  const { draft } = planDrafting({ ...flags, modelPath: path, draftPath: draftModel?.path }, checkpoint);
  const draw = await tokenSource(checkpoint, flags.text);
  const columns = [...COLUMNS, STEP_COLUMN, ...(speculate ? DRAFT_COLUMNS : [BANDWIDTH_COLUMN])];
  const addon = loadAddon();
  const threads = flags.threads ?? addon.defaultThreads();
  const local = await LocalEngine.load(checkpoint, {
    ...engineSettings(flags),
    threads,
    maxContext: contextFor(flags),
    draft,
  });
  const print = (line: string): unknown => flags.json || process.stdout.write(`${line}\n`);
  try {
    const facts = local.engine.facts();
    // Main memory says nothing about a GPU's.
    const probe = facts.device.startsWith('cpu') ? addon.bandwidthProbe(threads) : undefined;
    const readings: number[] = [];
    const readBandwidth =
      probe &&
      ((): number => {
        const rate = probe();
        readings.push(rate);
        return rate;
      });
    print(`${checkpoint.name} (${checkpoint.weights}) on ${facts.device}, with ${kvType} KV`);
    for (const [name, text] of splitRows(placementOf(facts))) print(`${name}: ${text}`);
    print(`\n${headerOf(columns)}`);
    const results: Row[] = [];
    for await (const { tokensPerByte, ...result } of measure(local, draw, flags, readBandwidth)) {
      const row: Row = result;
      if (tokensPerByte && !speculate)
        row.bandwidthShare = tokensPerByte * bytesForOneToken(checkpoint.spec, kvType, row.depth + row.tokens / 2);
      results.push(row);
      print(lineOf(columns, row));
    }
    if (readings.length === 0) readBandwidth?.();
    const bandwidth = probe && median(readings);
    if (bandwidth) {
      const [middle, least, most] = [bandwidth, Math.min(...readings), Math.max(...readings)].map((rate) =>
        (rate / 1e9).toFixed(1),
      );
      print(`\nMemory bandwidth between the runs: ${middle} GB/s, from ${least} to ${most}`);
    }
    const report = {
      model: checkpoint.name,
      weights: checkpoint.weights,
      kvType,
      device: facts.device,
      spilledBytes: placementOf(facts)?.hostBytes,
      bandwidth,
      results,
    };
    if (flags.json) process.stdout.write(`${JSON.stringify(report, null, 2)}\n`);
  } finally {
    local.engine.close();
  }
}
