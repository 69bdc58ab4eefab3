import { readFileSync } from 'node:fs';
import type { LayerSpec, ModelSpec } from '../../../models/spec.js';
import { byteSize } from '../../../models/tensor-table.js';
import { decodeText } from '../../checkpoint/files.js';
import { openCheckpoint } from '../../checkpoint/open.js';
import { downloadPrinters, resolveModel } from '../../checkpoint/resolve.js';
import type { Checkpoint } from '../../checkpoint/types.js';
import { engineSettings } from '../../settings/flags.js';
import type { BenchSettings } from '../../settings/types.js';
import { type KvType, loadAddon } from '../../worker/addon.js';
import { planDrafting } from '../../worker/drafting.js';
import { placementOf } from '../../worker/placement.js';
import { PromptEncoder } from '../../worker/tokenizer/prompt-encoder.js';
import { splitRows } from '../placement.js';
import { LocalEngine } from './local-engine.js';
import { contextFor, measure, type Plan, randomTokens, type TokenSource, textTokens } from './measure.js';
import { BANDWIDTH_COLUMN, COLUMNS, DRAFT_COLUMNS, headerOf, lineOf, type Row, STEP_COLUMN } from './table.js';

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

const KV_VALUE_BYTES: Record<KvType, number> = { f16: 2, q8_0: 34 / 32 };

/** The weights, less an embedding that is only looked up, and the keys, values and states in view. */
function bytesForOneToken(spec: ModelSpec, weightBytes: number, kvType: KvType, depth: number): number {
  const { embedding, head, layers } = spec;
  const unread = head ? byteSize({ ...embedding, type: embedding.quantizeTo ?? embedding.type }) : 0;
  const remembered = ({ mixer }: LayerSpec): number =>
    mixer.kind === 'deltaNet'
      ? Float32Array.BYTES_PER_ELEMENT * mixer.valueHeads * mixer.keySize * mixer.valueSize
      : KV_VALUE_BYTES[kvType] * 2 * mixer.kvHeads * mixer.headSize * Math.min(depth, mixer.window ?? depth);
  return layers.reduce((sum, layer) => sum + remembered(layer), weightBytes - unread);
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
    const bandwidth = facts.device.startsWith('cpu') ? addon.measureBandwidth(threads) : undefined;
    print(`${checkpoint.name} (${checkpoint.weights}) on ${facts.device}, with ${kvType} KV`);
    for (const [name, text] of splitRows(placementOf(facts))) print(`${name}: ${text}`);
    if (bandwidth) print(`Memory bandwidth: ${(bandwidth / 1e9).toFixed(1)} GB/s`);
    print(`\n${headerOf(columns)}`);
    const results: Row[] = [];
    for await (const result of measure(local, draw, flags)) {
      const row: Row = result;
      if (bandwidth && !speculate && row.test === 'decode' && row.requests === 1) {
        const bytes = bytesForOneToken(checkpoint.spec, facts.weightBytes, kvType, row.depth + row.tokens / 2);
        row.bandwidthShare = (bytes * row.tokensPerSecond) / bandwidth;
      }
      results.push(row);
      print(lineOf(columns, row));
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
