/** Reads a draft checkpoint, and checks that it fits its target. */
import { accessSync, constants, readdirSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { CheckpointError, quote } from '../../models/error.js';
import { describeDflash, isDflash } from '../../models/families/dflash.js';
import { findAssistant, findFamily } from '../../models/families/index.js';
import type { Family, ModelSource } from '../../models/family.js';
import type { AssistantCheckpoint, DflashCheckpoint, ModelSpec, MtpCheckpoint } from '../../models/spec.js';
import { draftStem, draftsBeside } from './gguf/choose.js';
import { localModel, withReader } from './local.js';
import { dataFolder } from './open.js';
import type { TokenizerText } from './tokenizer-file.js';
import type { Checkpoint, OpenOptions, Quantize } from './types.js';
import { quantizeAtLoad } from './weights.js';

export type DraftCheckpoint = { name: string } & (
  | { kind: 'model'; network: ModelSpec }
  | ({ kind: 'dflash' } & DflashCheckpoint)
  | ({ kind: 'mtp' } & MtpCheckpoint)
  | ({ kind: 'assistant' } & AssistantCheckpoint)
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
      const { network, context, markovHead } = dflash;
      quantizeAtLoad(network, wanted, [context.weight, ...(markovHead ? [markovHead.bias.weight] : [])]);
      return { name: model.name, kind: 'dflash', ...dflash };
    }
    const assistant = findAssistant(architecture)?.describe(source, target.spec);
    if (assistant) {
      source.tensors.checkAllTaken(architecture);
      quantizeAtLoad(assistant.network, wanted, [assistant.input.weight, assistant.output.weight]);
      return { name: model.name, kind: 'assistant', ...assistant };
    }
    const family = findFamily(architecture);
    const head = readMtp(model.name, family, source, target, wanted);
    if (head) {
      checkVocabulary(reader.tokenizer(family.tokenMends), target);
      return head;
    }
    const network = family.describe(source);
    if (isHybrid(network))
      throw new CheckpointError('a model with recurrent layers cannot be a draft, but its MTP head can');
    source.tensors.checkAllTaken(architecture);
    checkVocabulary(reader.tokenizer(family.tokenMends), target);
    quantizeAtLoad(network, wanted);
    return { name: model.name, kind: 'model', network };
  });
}

function mayList(folder: string): boolean {
  try {
    accessSync(folder, constants.R_OK);
    return true;
  } catch {
    return false;
  }
}

/** The drafts in a GGUF model's folder, or the folders of drafts beside a model's folder. The best match comes first. */
export function findDrafts(modelPath: string): string[] {
  const { path, format } = localModel(modelPath);
  const [name, parent] = [basename(path), dirname(path)];
  // A folder may lie in one that its user cannot list.
  if (format === 'folder' && !mayList(parent)) return [];
  const names = readdirSync(parent).sort();
  const found =
    format === 'gguf' ? draftsBeside(name, names) : names.filter((other) => draftStem(other) === name.toLowerCase());
  return found.map((other) => join(parent, other));
}
