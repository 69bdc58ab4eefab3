/** Turns the draft flags into the draft that the engine loads. */
import { basename } from 'node:path';
import { CheckpointError } from '../../models/error.js';
import type { DraftSpec } from '../../models/spec.js';
import { type DraftCheckpoint, findDrafts, openDraft, openOwnMtp } from '../checkpoint/draft.js';
import type { Checkpoint } from '../checkpoint/types.js';
import type { WorkerSettings } from '../settings/types.js';

export type DraftSettings = Partial<WorkerSettings> & Pick<WorkerSettings, 'modelPath' | 'speculate'>;

export interface Drafting {
  draft?: DraftSpec;
  /** For people. */
  description: string;
  notes: string[];
}

type Candidate = [source: string, open: () => DraftCheckpoint | undefined];

const KIND_NAMES = { mtp: 'MTP head of', assistant: 'assistant', model: 'draft model' };

const kindName = (found: DraftCheckpoint): string =>
  found.kind === 'dflash' ? `${found.design} draft` : KIND_NAMES[found.kind];

/** A file that nobody named may be another model's, so it is passed over where a named one would be an error. */
function chooseDraft(settings: DraftSettings, target: Checkpoint, notes: string[]): DraftCheckpoint | undefined {
  const { draftPath, artifactMode, quantize } = settings;
  if (draftPath !== undefined) return openDraft(draftPath, target, quantize);
  if (artifactMode === 'autoregressive') return undefined;
  const beside = findDrafts(settings.modelPath);
  const candidates = beside.map(
    (path): Candidate => ['a draft beside the model', () => openDraft(path, target, quantize)],
  );
  // A head beside the model may be that of another release with the same shapes, so the model's own comes before it.
  const own: Candidate = ["the model's MTP head", () => openOwnMtp(settings.modelPath, target, settings)];
  candidates.splice(beside.filter((path) => !/^mtp-/i.test(basename(path))).length, 0, own);
  for (const [source, open] of candidates) {
    try {
      const found = open();
      // A language model drafts only if it is named, whatever its file is called.
      if (found && found.kind !== 'model') return found;
    } catch (error) {
      if (!(error instanceof CheckpointError)) throw error;
      notes.push(`${source} is not used: ${error.message}`);
    }
  }
  return undefined;
}

function refuseDflashFlags(settings: DraftSettings, notes: string[]): void {
  const flags: Array<[flag: string, given: boolean]> = [
    ['--artifact-mode dflash', settings.artifactMode === 'dflash'],
    ['--dflash-block-length', Boolean(settings.dflashBlockLength)],
    ['--dflash-n-draft', Boolean(settings.dflashNDraft)],
    ['--no-dflash-draft-argmax', settings.dflashDraftArgmax === false],
  ];
  const [flag] = flags.find(([, given]) => given) ?? [];
  if (flag) throw new Error([`${flag} needs a DFlash draft: name one with --draft-path`, ...notes].join('; '));
}

function withDflashFlags(found: DraftCheckpoint & { kind: 'dflash' }, settings: DraftSettings): DraftSpec {
  const { name, kind: _, design, network, trainedBlock, ...dflash } = found;
  if (settings.artifactMode === 'autoregressive') {
    throw new Error(`--artifact-mode is autoregressive, but ${name} is a ${design} draft`);
  }
  const blockLength = settings.dflashBlockLength || trainedBlock;
  if (blockLength < 2 || blockLength > trainedBlock) {
    throw new Error(`--dflash-block-length is ${blockLength}, but ${name} takes 2 to ${trainedBlock}`);
  }
  const most = dflash.draftsFromAnchor ? blockLength : blockLength - 1;
  const draftTokens = settings.dflashNDraft || most;
  if (draftTokens > most) {
    throw new Error(`--dflash-n-draft is ${draftTokens}, but a block of ${blockLength} gives 1 to ${most}`);
  }
  const argmax = settings.dflashDraftArgmax ?? true;
  return { network, dflash: { ...dflash, blockLength, draftTokens, argmax } };
}

function specOf(found: DraftCheckpoint, settings: DraftSettings): DraftSpec {
  if (found.kind === 'dflash') return withDflashFlags(found, settings);
  if (found.kind === 'model') return { network: found.network };
  if (found.kind === 'assistant')
    return { network: found.network, assistant: { input: found.input, output: found.output } };
  const { name: _name, kind: _kind, network, ...mtp } = found;
  return { network, mtp };
}

/** A draft is checked even when speculation is off, but then it is not loaded. */
export function planDrafting(settings: DraftSettings, target: Checkpoint): Drafting {
  const notes: string[] = [];
  const found = chooseDraft(settings, target, notes);
  if (found?.kind !== 'dflash') refuseDflashFlags(settings, notes);
  const draft = found && specOf(found, settings);
  if (!settings.speculate) return { description: 'off', notes: [] };

  const learned = found && `${kindName(found)} ${found.name}`;
  const description = settings.draftLength
    ? `${learned ?? 'suffix matches'}, up to ${settings.draftLength} draft tokens in every step`
    : `suffix matches${learned ? ` and ${learned}` : ''}`;
  return { draft, description, notes };
}
