/** What the engine is asked to load. `rekindle fit` plans with the same, so that the two cannot differ. */
import { openCheckpoint } from '../checkpoint/open.js';
import type { Checkpoint } from '../checkpoint/types.js';
import { openVision, type VisionCheckpoint } from '../checkpoint/vision.js';
import { engineSettings } from '../settings/flags.js';
import { refuseGpuFlagsOnCpu } from '../settings/gpu.js';
import type { WorkerSettings } from '../settings/types.js';
import type { EngineOptions } from './addon.js';
import { planDrafting } from './drafting.js';
import { diskOptions } from './saved-kv.js';

export interface PreparedLoad {
  checkpoint: Checkpoint;
  options: EngineOptions;
  vision: VisionCheckpoint | undefined;
  /** For people: where draft tokens come from. */
  drafts: string;
  notes: string[];
}

export function prepareLoad(settings: WorkerSettings): PreparedLoad {
  refuseGpuFlagsOnCpu(settings);
  const { modelPath, tokenizerPath, dataPath, quantize, draftPath } = settings;
  const checkpoint = openCheckpoint(modelPath, { tokenizerPath, dataPath, quantize, draftPath });
  const { draft, description: drafts, notes } = planDrafting(settings, checkpoint);
  const vision = openVision(modelPath, checkpoint, settings, notes);
  const tower = vision?.tower;
  const disk = diskOptions(settings, checkpoint.spec, draft, tower);
  const options = { ...engineSettings(settings), tokenCount: checkpoint.tokenCount, draft, tower, disk };
  return { checkpoint, options, vision, drafts, notes };
}
