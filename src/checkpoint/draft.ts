/** Reads a draft checkpoint, and checks that it fits its target. */
import { readdirSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { CheckpointError, quote } from '../../models/error.js';
import { describeDflash, isDflash } from '../../models/families/dflash.js';
import { findFamily } from '../../models/families/index.js';
import type { DflashCheckpoint, ModelSpec } from '../../models/spec.js';
import { draftsBeside } from './gguf/choose.js';
import { localModel, withReader } from './local.js';
import type { TokenizerText } from './tokenizer-file.js';
import type { Checkpoint, Quantize } from './types.js';
import { quantizeAtLoad } from './weights.js';

export type DraftCheckpoint = { name: string } & (
  | { kind: 'model'; network: ModelSpec }
  | ({ kind: 'dflash' } & DflashCheckpoint)
);

function checkVocabulary(draft: TokenizerText, { tokenizerJson, tokenCount }: Checkpoint): void {
  if (draft.tokenCount !== tokenCount) {
    throw new CheckpointError(`the draft has ${draft.tokenCount} tokens, but the target has ${tokenCount}`);
  }
  const { model, added_tokens: added = [] } = JSON.parse(tokenizerJson) as {
    model: { vocab: Record<string, number> };
    added_tokens?: Array<{ content: string; id: number }>;
  };
  const ids = new Map([...Object.entries(model.vocab), ...added.map(({ content, id }) => [content, id] as const)]);
  for (const [spelling, id] of ids) {
    if (draft.idOf(spelling) === id) continue;
    const inDraft = draft.idOf(spelling) ?? 'absent';
    throw new CheckpointError(`the token ${quote(spelling)} is ${id} in the target, but ${inDraft} in the draft`);
  }
}

/** `quantize` applies if the draft is a folder. */
export function openDraft(path: string, target: Checkpoint, quantize: Quantize = 'q8_0'): DraftCheckpoint {
  const model = localModel(path);
  return withReader(model, (reader): DraftCheckpoint => {
    const architecture = reader.architecture();
    const source = reader.source(undefined);
    const wanted = model.format === 'folder' ? quantize : 'none';
    if (isDflash(architecture, source.settings)) {
      const dflash = describeDflash(source, target.spec);
      quantizeAtLoad(dflash.network, wanted, [dflash.context.weight]);
      return { name: model.name, kind: 'dflash', ...dflash };
    }
    const network = findFamily(architecture).describe(source);
    source.tensors.checkAllTaken(architecture);
    checkVocabulary(reader.tokenizer(), target);
    quantizeAtLoad(network, wanted);
    return { name: model.name, kind: 'model', network };
  });
}

/** The DFlash files in a GGUF model's folder, the best match first. */
export function findDrafts(modelPath: string): string[] {
  const { path, format } = localModel(modelPath);
  if (format !== 'gguf') return [];
  return draftsBeside(basename(path), readdirSync(dirname(path))).map((name) => join(dirname(path), name));
}
