import type { Quantize } from '../checkpoint/types.js';
import type { DeviceChoice } from './addon.js';

/** What the command line says, parsed. What is absent comes from the model or the machine. */
export interface WorkerSettings {
  modelPath: string;
  tokenizerPath?: string;
  dataPath?: string;
  quantize?: Quantize;
  bosId?: number;
  /** Ends a turn, beside the model's own ids. */
  eosId?: number;
  /** A folder. */
  embeddingModel?: string;
  socket: string;
  device: DeviceChoice;
  threads?: number;
  kvBytes?: number;
  maxContext?: number;
  maxSessions: number;
  maxWaiting: number;
  warmResume: boolean;
  cudaGraph: boolean;
  speculate: boolean;
  draftLength?: number;
}
