/** Reads a draft checkpoint, and checks that it fits its target. */
import { readdirSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { CheckpointError, quote } from '../../models/error.js';
import { describeDflash, isDflash } from '../../models/families/dflash.js';
import { findFamily } from '../../models/families/index.js';
import type { Family, ModelSource } from '../../models/family.js';
import type { DflashCheckpoint, ModelSpec, MtpCheckpoint } from '../../models/spec.js';
import { draftsBeside } from './gguf/choose.js';
import { localModel, withReader } from './local.js';
import { dataFolder } from './open.js';
import type { TokenizerText } from './tokenizer-file.js';
import type { Checkpoint, OpenOptions, Quantize } from './types.js';
import { quantizeAtLoad } from './weights.js';

export type DraftCheckpoint = { name: string } & (
  | { kind: 'model'; network: ModelSpec }
  | ({ kind: 'dflash' } & DflashCheckpoint)
  | ({ kind: 'mtp' } & MtpCheckpoint)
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

const isHybrid = ({ layers }: ModelSpec): boolean => layers.some(({ mixer }) => mixer.kind === 'deltaNet');

function readMtp(
  name: string,
  family: Family,
  source: ModelSource,
  target: Checkpoint,
  quantize: Quantize,
): DraftCheckpoint | undefined {
  const head = isHybrid(target.spec) ? family.describeMtp?.(source, target.spec) : undefined;
  if (head) quantizeAtLoad(head.network, quantize, [head.projection.weight]);
  return head && { name, kind: 'mtp', ...head };
}

/** The MTP head inside the target's own files, if they have one. */
export function openOwnMtp(
  path: string,
  target: Checkpoint,
  { quantize = 'q8_0', dataPath }: OpenOptions,
): DraftCheckpoint | undefined {
  if (!isHybrid(target.spec)) return undefined;
  const model = localModel(path);
  return withReader(model, (reader) => {
    const source = reader.source(dataPath ? dataFolder(dataPath) : undefined);
    return readMtp(
      model.name,
      findFamily(reader.architecture()),
      source,
      target,
      model.format === 'folder' ? quantize : 'none',
    );
  });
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
    const family = findFamily(architecture);
    const head = readMtp(model.name, family, source, target, wanted);
    if (head) {
      checkVocabulary(reader.tokenizer(), target);
      return head;
    }
    const network = family.describe(source);
    if (isHybrid(network))
      throw new CheckpointError('a model with recurrent layers cannot be a draft, but its MTP head can');
    source.tensors.checkAllTaken(architecture);
    checkVocabulary(reader.tokenizer(), target);
    quantizeAtLoad(network, wanted);
    return { name: model.name, kind: 'model', network };
  });
}

/** The DFlash files and MTP heads in a GGUF model's folder, the best match first. */
export function findDrafts(modelPath: string): string[] {
  const { path, format } = localModel(modelPath);
  if (format !== 'gguf') return [];
  return draftsBeside(basename(path), readdirSync(dirname(path))).map((name) => join(dirname(path), name));
}
