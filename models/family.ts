import type { Settings } from './settings.js';
import type { AssistantCheckpoint, ModelSpec, MtpCheckpoint, Tensor } from './spec.js';
import type { TensorTable } from './tensor-table.js';

/** A checkpoint as a family sees it: settings and tensors under the names that their format gives them. */
export interface ModelSource {
  format: 'gguf' | 'safetensors';
  /** `config.json`, or the GGUF keys after the architecture's name. */
  settings: Settings;
  tensors: TensorTable;
  readFloats(tensor: Tensor): number[];
  /** A draft's `d2t`, as it is stored. */
  readTokenMap(): number[] | undefined;
  /** GGUF keeps it among the tokenizer's keys. */
  maskToken?(): number | undefined;
}

/** A GGUF has no list of stop tokens, so those of a chat format are found by their spelling. */
export interface ChatProfile {
  /** The profile applies to a vocabulary that has this token. */
  marker: string;
  stopTokens: string[];
  /** These close a message inside a turn, whatever role the file gives them. */
  neverStop?: string[];
  /** The stop tokens hold for a folder too, whose own list may lack some. */
  completesFolders?: boolean;
}

/** Where a family's tokenizer files cannot be taken as they are. */
export interface TokenMends {
  /** These are control tokens, whatever type a GGUF gives them. */
  control?: string[];
  /** Added tokens behind the vocabulary that are left out, since the embedding may have no row for them. */
  omitted?: string[];
  /** A text opens with the BOS token, even where the files say that it does not. */
  needsBos?: boolean;
}

/** What makes a GGUF of Ollama's converter read as one of llama.cpp's. */
export interface OllamaMends {
  metadata: Settings;
  /** Undefined for a tensor that is left out. */
  tensorName(stored: string): string | undefined;
}

export interface SamplingDefaults {
  temperature?: number;
  topP?: number;
  topK?: number;
  minP?: number;
  repetitionPenalty?: number;
}

export interface Family {
  /** Its `model_type` in `config.json` and its `general.architecture` in GGUF. */
  architectures: string[];
  chatProfiles: ChatProfile[];
  tokenMends?: TokenMends;
  /** `metadata` has all keys of a GGUF. Undefined for a file that shows no sign of Ollama's converter. */
  ollamaMends?(metadata: Settings, tensorNames: string[]): OllamaMends | undefined;
  /** What the publisher advises. It holds for a checkpoint that has no sampling keys of its own. */
  samplingAdvice?: SamplingDefaults;
  /** Throws if `config.json` alone shows that a folder cannot run, which spares its download. */
  checkConfig?(config: Settings): void;
  describe(source: ModelSource): ModelSpec;
  /** Undefined if the source has no such head. It may have nothing else. */
  describeMtp?(source: ModelSource, target: ModelSpec): MtpCheckpoint | undefined;
}

/** A drafter that is published for the models of one family, under architectures of its own. */
export interface AssistantFamily {
  architectures: string[];
  targets: Family;
  describe(source: ModelSource, target: ModelSpec): AssistantCheckpoint;
}
