import type { Quantize } from '../checkpoint/types.js';
import type { VisionOptions } from '../checkpoint/vision.js';
import type { DeviceChoice, KvType } from './addon.js';
import type { ImageLimits } from './images/reader.js';

export interface DraftSettings {
  modelPath: string;
  quantize?: Quantize;
  speculate: boolean;
  draftLength?: number;
  draftPath?: string;
  artifactMode?: 'auto' | 'autoregressive' | 'dflash';
  /** 0 means the most that the draft allows, here and in the next. */
  dflashBlockLength?: number;
  dflashNDraft?: number;
  dflashDraftArgmax?: boolean;
}

/** What the command line says, parsed. What is absent comes from the model or the machine. */
export interface WorkerSettings extends DraftSettings, VisionOptions, ImageLimits {
  tokenizerPath?: string;
  dataPath?: string;
  bosId?: number;
  /** Ends a turn, beside the model's own ids. */
  eosId?: number;
  /** A folder. */
  embeddingModel?: string;
  socket: string;
  device: DeviceChoice;
  threads?: number;
  kvBytes?: number;
  kvFolder?: string;
  kvDiskBytes?: number;
  kvType?: KvType;
  maxContext?: number;
  chunkTokens?: number;
  maxSessions: number;
  maxWaiting: number;
  warmResume: boolean;
  cudaGraph: boolean;
}
