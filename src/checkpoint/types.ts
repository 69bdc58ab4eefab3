import type { SamplingDefaults } from '../../models/family.js';
import type { ModelSpec } from '../../models/spec.js';
import type { InfillTokens } from './infill.js';
import type { TokenizerParts } from './tokenizer-parts.js';

export type { SamplingDefaults };
export type Quantize = 'q8_0' | 'q4_0' | 'none';

export interface OpenOptions {
  /** For a folder's float matrices; the default is `q8_0`. With a GGUF it is an error, unless the draft is a folder. */
  quantize?: Quantize;
  draftPath?: string;
  /** The folder of the weight shards, or a file in it. */
  dataPath?: string;
  /** A `tokenizer.json`, or a folder that holds one. The model's own path means its own tokenizer. */
  tokenizerPath?: string;
}

export interface ChatTemplates {
  chatTemplate?: string;
  /** The variant for requests with tools, where the checkpoint names one. */
  toolChatTemplate?: string;
}

export interface SpecialIds {
  bosId?: number;
  eosId?: number;
}

export interface Vocabulary extends SpecialIds {
  /** The text of a `tokenizer.json`. Control tokens are its `added_tokens` with `special` set. */
  tokenizerJson: string;
  /** The same, in a form that need not be parsed. */
  tokenizerParts(): TokenizerParts;
  /** One more than the highest token id. The embedding has at least as many rows. */
  tokenCount: number;
  /** Whether a prompt should start with `bosId`. */
  addBos: boolean;
  /** Every id that ends a turn, `eosId` among them. */
  stopTokenIds: number[];
  infill?: InfillTokens;
  /** These are never sampled. */
  suppressedTokenIds: number[];
}

export interface Checkpoint extends Vocabulary, ChatTemplates {
  name: string;
  spec: ModelSpec;
  /** For people: "Q4_K, Q6_K" or "Q8_0, quantised at load". */
  weights: string;
  samplingDefaults: SamplingDefaults;
}

export interface DownloadProgress {
  /** Its path in the repository. */
  file: string;
  /** Counts what an earlier run left, too. */
  receivedBytes: number;
  totalBytes: number;
  /** `waiting` is for another process that pulls the same repository. */
  phase: 'waiting' | 'downloading' | 'done';
}

export interface ResolveOptions {
  onProgress?: (progress: DownloadProgress) => void;
  /** A line for people, such as why a download waits. */
  onNotice?: (line: string) => void;
  signal?: AbortSignal;
  /** Asks the hub for the latest revision, even if an earlier one is in the cache. */
  refresh?: boolean;
  /** True refuses a folder that has no tokenizer before its weights are fetched. False takes a GGUF with any. */
  needsTokenizer?: boolean;
  /** A draft need not be a whole model. */
  isDraft?: boolean;
  /** For a download alone, which does not say what the files will serve as. A model is still checked as one. */
  mayBeDraft?: boolean;
  /** Takes any GGUF, for a worker that is not ours and may run more. */
  unchecked?: boolean;
  /** Leaves the projector out. */
  textOnly?: boolean;
  /** No weights are downloaded, and the cache is only read. Files in this folder stand in, with their headers alone. */
  headersIn?: string;
  /** Awaited before a large download of a model's weights, which it stops by throwing. */
  beforeWeights?: () => Promise<void>;
  /** The source of `HF_ENDPOINT`, `HF_TOKEN`, `REKINDLE_CACHE` and the like. Default: `process.env`. */
  env?: NodeJS.ProcessEnv;
}

/** One GGUF model of a repository. */
export interface ListedQuant {
  /** Its path in the repository, and those of all the repository's models. */
  file: string;
  files: string[];
  /** Of all its parts. */
  bytes: number;
  /** Gives its local path, and throws if it cannot run. */
  fetch(): Promise<string>;
}

export interface ResolvedModel {
  /** Absolute: a GGUF file (the first part of a split one) or a folder. */
  path: string;
  /** A hub name as typed, the short form of a URL, or the name of the file or folder. */
  name: string;
  format: 'gguf' | 'folder';
}
