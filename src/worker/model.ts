/** Loads a checkpoint into an engine and a tokenizer. */
import type { ModelFacts } from '../../proto/generated/worker.js';
import type { Checkpoint } from '../checkpoint/types.js';
import type { VisionCheckpoint } from '../checkpoint/vision.js';
import { gpuFlagIn } from '../settings/gpu.js';
import type { WorkerSettings } from '../settings/types.js';
import { type Engine, type EngineEvent, loadAddon } from './addon.js';
import { messageOf } from './errors.js';
import type { ImageReader } from './images/reader.js';
import { placementOf } from './placement.js';
import { prepareLoad } from './prepare-load.js';
import type { PromptEncoder } from './tokenizer/prompt-encoder.js';

export interface Model {
  engine: Engine;
  encoder: PromptEncoder;
  /** Absent for a model without vision. */
  images?: ImageReader;
  facts: ModelFacts;
  suppressedTokenIds: number[];
}

/** Undefined for -1, which leaves the choice to the model. */
function givenId(flag: string, id: number, tokenCount: number): number | undefined {
  if (id >= tokenCount) {
    throw new Error(`${flag} ${id} is outside the vocabulary, whose ids go from 0 to ${tokenCount - 1}`);
  }
  return id < 0 ? undefined : id;
}

async function buildEncoder(checkpoint: Checkpoint, bosId: number | undefined): Promise<PromptEncoder> {
  const { PromptEncoder } = await import('./tokenizer/prompt-encoder.js');
  // Some models name a BOS token that their prompts must not get, so only another id than theirs turns it on.
  const addBos = checkpoint.addBos || bosId !== checkpoint.bosId;
  try {
    return new PromptEncoder(checkpoint.tokenizerParts(), checkpoint.tokenCount, addBos ? bosId : undefined);
  } catch (error) {
    throw new Error(`the tokenizer cannot be loaded: ${messageOf(error)}`);
  }
}

async function buildImageReader(
  vision: VisionCheckpoint,
  encoder: PromptEncoder,
  settings: WorkerSettings,
): Promise<ImageReader> {
  const { ImageReader } = await import('./images/reader.js');
  const { placeholder } = vision.recipe;
  const token = encoder.vocabulary.addedTokens.find(({ text }) => text === placeholder);
  if (token) return new ImageReader(vision, settings, token.id);
  throw new Error(`${vision.name} does not fit this model, whose tokenizer has no ${placeholder}`);
}

export async function loadModel(settings: WorkerSettings, onEvents: (events: EngineEvent[]) => void): Promise<Model> {
  const { checkpoint, options, vision, drafts, notes } = prepareLoad(settings);
  const { tokenCount, disk } = options;
  const bosId = givenId('--bos-id', settings.bosId, tokenCount) ?? checkpoint.bosId;
  const eosId = givenId('--eos-id', settings.eosId, tokenCount);

  // The engine loads on its own thread while this one builds the tokenizer.
  const loading = loadAddon().loadEngine(checkpoint.spec, options, onEvents);
  const [engine, encoder] = await Promise.all([loading, buildEncoder(checkpoint, bosId)]);
  const images = vision && (await buildImageReader(vision, encoder, settings));

  const spelling = (id?: number): string => (id === undefined ? '' : encoder.vocabulary.bytesOf(id).toString());
  const extraStop = eosId === undefined ? [] : [eosId];
  const facts: ModelFacts = {
    ...engine.facts(),
    name: checkpoint.name,
    placement: placementOf(engine.facts()),
    chatTemplate: checkpoint.chatTemplate,
    toolChatTemplate: checkpoint.toolChatTemplate,
    trainedContext: checkpoint.spec.trainedContext,
    tokenCount,
    bosToken: spelling(bosId),
    eosToken: spelling(checkpoint.eosId ?? eosId),
    stopTokenIds: [...new Set([...checkpoint.stopTokenIds, ...extraStop])],
    infill: checkpoint.infill,
    addedTokens: encoder.vocabulary.addedTokens,
    samplingDefaults: checkpoint.samplingDefaults,
    weights: checkpoint.weights,
    kvType: settings.kvType,
    drafts,
    savedKv: disk && { folder: disk.folder, vocabulary: encoder.vocabulary.digest() },
    vision: vision && {
      placeholder: vision.recipe.placeholder,
      maxTokens: vision.recipe.mostTokens,
      source: vision.name,
      workingBytes: engine.facts().towerBytes,
    },
  };
  const idleFlag = !facts.placement && gpuFlagIn(settings);
  if (idleFlag) notes.push(`${idleFlag} has no effect, since the model runs on the CPU`);
  facts.notes.push(...notes);
  return { engine, encoder, images, facts, suppressedTokenIds: checkpoint.suppressedTokenIds };
}
