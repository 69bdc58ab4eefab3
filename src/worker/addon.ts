/** The typed face of the native addon. */
import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import type { DraftSpec, ModelSpec } from '../../models/spec.js';
import type { TowerSpec } from '../../models/vision/spec.js';
import type { CardFacts, DiskStats, StateFacts, TrafficStats } from '../../proto/generated/worker.js';
import { packageRoot } from '../paths.js';
import type { EngineSettings, WorkerSettings } from '../settings/types.js';

export type DeviceChoice = WorkerSettings['device'];
export type KvType = WorkerSettings['kvType'];

export interface DiskOptions {
  folder: string;
  /** Of the weights, which get a folder of their own. */
  identity: string;
  /** Of what is computed with them. Pages of another are set aside. */
  recipe: string;
  /** Default: two contexts, at least 8 GiB, and at most a quarter of the free disk. */
  bytes?: number;
}

/** The table of settings gives the options that have a flag. */
export interface EngineOptions extends EngineSettings {
  /** Ids from this one up have rows in the embedding but no token, and are never sampled. */
  tokenCount: number;
  /** Drafts beside the suffix drafts. */
  draft?: DraftSpec;
  tower?: TowerSpec;
  /** Absent: KV is neither saved nor restored. */
  disk?: DiskOptions;
  /** How long `close` may save KV. Default: 20 s. */
  saveAtExitMs?: number;
}

/** Where a model's weights and KV lie. */
export interface Plan {
  device: string;
  context: number;
  chunkTokens: number;
  /** Of the weights in main memory, which on the CPU are all. */
  hostBytes: number;
  /** All main memory that the plan takes. */
  memoryBytes: number;
  embeddingOnHost: boolean;
  /** No feed-forward weights are spilled. */
  whole: boolean;
  /** The weights that one token reads from each side, if routing is even. */
  tokenGpuBytes: number;
  tokenHostBytes: number;
  kvBytes: number;
  /** Empty on the CPU. An unused card has only zeros. */
  cards: CardFacts[];
  notes: string[];
}

/** What to plan for in place of this machine. */
export interface Machine {
  /** The bytes of each card. They need no GPU, and no build with CUDA. */
  cards?: number[];
  memoryBytes?: number;
}

export interface EngineFacts {
  device: string;
  maxContext: number;
  weightBytes: number;
  kvBytes: number;
  states?: StateFacts;
  /** Set aside for the tower, beside its weights. */
  towerBytes: number;
  /** Why the device or the context is not what one might expect. */
  notes: string[];
  plan: Plan;
  /** Measured at start-up, if weights are spilled. */
  busBytesPerSecond?: number;
}

export interface SamplingSettings {
  temperature: number;
  topP: number;
  topK: number;
  minP: number;
  /** Unsigned, 64 bits. */
  seed: bigint;
  frequencyPenalty: number;
  presencePenalty: number;
  repetitionPenalty: number;
  /** The last tokens to which that applies. 0 means all. */
  repetitionWindow: number;
  logitBias: Array<{ token: number; bias: number }>;
}

/** Positions of a prompt whose inputs come from one run of the tower. A draft model reads the ids that stand there. */
export interface EnginePicture {
  position: number;
  rows: number;
  width: number;
  height: number;
  /** Eight words of a hash. Equal keys promise equal pixels. */
  key: Uint32Array;
}

export interface EngineRequest {
  /** Unique among the requests that have not finished. */
  id: number;
  prompt: Uint32Array;
  /** Cut to the room that the prompt leaves. 0 only reads the prompt. */
  maxTokens: number;
  stopTokens?: number[];
  /** What is left out is off, so the default is greedy. */
  sampling?: Partial<SamplingSettings>;
  /** Present: tokens come with their log-probability and this many alternatives. */
  topLogprobs?: number;
  /** Reports each prompt token but the first, with its log-probability. Nothing is reused then. */
  scorePrompt?: boolean;
  /** Each reported token comes with the logits that it was drawn from. */
  returnLogits?: boolean;
  /** Each token waits for a mask: see `MaskEvent`. */
  constrained?: boolean;
  session?: string;
  /** False: the session owns its KV, but does not pin it. */
  pinsSession?: boolean;
  /** Positions from which a later prompt may differ. Windows and snapshots are kept there. */
  resumePoints?: number[];
  /** Where the system prompt ends. Its snapshot is the last to give way. */
  systemEnd?: number;
  /** False: no drafts for this request. */
  speculate?: boolean;
  /** In the prompt's order. Their pixels are asked for when they are needed: see `PixelsEvent`. */
  pictures?: EnginePicture[];
  /** False: the whole prompt is computed. */
  usesCache?: boolean;
  /** Asks for `ProgressEvent`s. */
  reportsProgress?: boolean;
}

export interface EngineToken {
  id: number;
  /** True for the tokens that `scorePrompt` reports. */
  prompt: boolean;
  logprob?: number;
  alternatives?: Array<{ id: number; logprob: number }>;
  logits?: Float32Array;
}

/** The first token comes at once, later ones every 25 to 100 ms. A stop token is not among them. */
export interface TokensEvent {
  kind: 'tokens';
  id: number;
  tokens: EngineToken[];
}

/** Follows each step that read some of the prompt. `processedTokens` counts the cached ones too. */
export interface ProgressEvent {
  kind: 'progress';
  id: number;
  cachedTokens: number;
  processedTokens: number;
  prefillMs: number;
}

/**
 * Asks for masks while the forward pass runs: the next token's, then the one behind each of `draftTokens` for as long as
 * the grammar allows them. `accepted` are the tokens generated since the last such event. Answer each with one
 * `provideMasks`; until then the request sits out.
 */
export interface MaskEvent {
  kind: 'mask';
  id: number;
  accepted: number[];
  draftTokens: number[];
}

/** The tower is free, and neither this picture's KV nor its rows are cached. Answer with `providePixels`, or cancel. */
export interface PixelsEvent {
  kind: 'pixels';
  id: number;
  picture: number;
}

export type ReuseReason = 'new' | 'exact_prefix' | 'equal' | 'mismatch' | 'window_evicted' | 'snapshot';

/** The last event of every request. Its pages have been released by then. */
export interface FinishEvent {
  kind: 'finish';
  id: number;
  finish: 'stop' | 'length' | 'cancelled' | 'failed';
  error?: string;
  stopToken?: number;
  cachedTokens: number;
  /** Those of them that the disk added. */
  restoredTokens: number;
  /** How far the prompt was read, with the cached tokens. */
  processedTokens: number;
  /** How far the prompt agreed with the cache: the position of a mismatch. */
  matchedTokens: number;
  /** The cache has other tokens than the prompt at that position. */
  diverged: boolean;
  reuse: ReuseReason;
  queueMs: number;
  prefillMs: number;
  decodeMs: number;
  draftedTokens: number;
  acceptedTokens: number;
  /** With `returnLogits`: what a draft model's tokens were drawn from. `position` is that of the draft's first. */
  draftLogits: Array<{ position: number; index: number; logits: Float32Array; token: number; confidence: number }>;
  /** With `returnLogits`: the rows of each picture that had to be read. */
  pictureRows: Float32Array[];
}

/** The device has failed for good. Every request has been failed, and the process should exit. */
export interface FatalEvent {
  kind: 'fatal';
  error: string;
}

/** A line for the log. No request fails for it. */
export interface WarningEvent {
  kind: 'warning';
  warning: string;
}

export type EngineEvent =
  TokensEvent | ProgressEvent | MaskEvent | PixelsEvent | FinishEvent | FatalEvent | WarningEvent;

export interface EngineStats {
  waiting: number;
  running: number;
  sessions: number;
  totalPages: number;
  freePages: number;
  cachedPages: number;
  steps: number;
  preemptions: number;
  encodedPictures: number;
  disk?: DiskStats;
  traffic?: TrafficStats;
  heldPages: number;
  snapshots: number;
  /** As of now. It changes all through a step. */
  heartbeats: number;
}

/** Calls take effect in order, between steps. None of them blocks, except `close`. */
export interface Engine {
  facts(): EngineFacts;
  /** Throws on an empty prompt, one that leaves no room, or an id outside the vocabulary. */
  submit(request: EngineRequest): void;
  cancel(id: number): void;
  /** A paused request keeps its pages and gets no rows. */
  setPaused(id: number, isPaused: boolean): void;
  /** Bit `t % 32` of word `t / 32` allows token `t`. Tokens past the mask's end are forbidden. */
  provideMasks(id: number, masks: Int32Array[]): void;
  /** RGB bytes, row by row. */
  providePixels(id: number, picture: number, pixels: Uint8Array): void;
  forgetSession(session: string): void;
  /** As of the last step. It is up to date by the time a `FinishEvent` arrives. */
  stats(): EngineStats;
  /** Saves KV for up to `saveAtExitMs`, stops the thread and frees the model. An open engine keeps the process alive. */
  close(): void;
}

export interface DeviceReport {
  /** What `auto` or the named choice comes to, as in `EngineFacts`. */
  device: string;
  notes: string[];
  freeBytes: number;
  /** With CUDA: what each card has free, and the main memory that spilled weights may take. */
  cardBytes?: number[];
  pinnableBytes?: number;
  /** How many operations agreed with the plain reference, and how long that took. */
  checkedCases: number;
  checkMs: number;
}

export interface Addon {
  /** Loads on the engine's thread. Rejects with one line that names the cause. */
  loadEngine(spec: ModelSpec, options: EngineOptions, onEvents: (events: EngineEvent[]) => void): Promise<Engine>;
  /** Opens no tensor's file. Throws the refusals of `loadEngine`. */
  planPlacement(spec: ModelSpec, options: EngineOptions, machine: Machine): Plan;
  /** Opens a device and checks its kernels. Throws with the reason if either fails. */
  inspectDevice(device: DeviceChoice): DeviceReport;
  defaultThreads(): number;
  /** Takes 1 GiB, and blocks for a second or more. Each call of the result gives the bytes a second that it is read at. */
  bandwidthProbe(threads: number): () => number;
}

/** `REKINDLE_ADDON` names another build of the addon. */
export function loadAddon(): Addon {
  const path = process.env.REKINDLE_ADDON ?? join(packageRoot, 'build', 'Release', 'rekindle.node');
  if (!existsSync(path)) throw new Error(`the engine is not built: ${path} is missing; run "npm run build"`);
  return createRequire(import.meta.url)(path) as Addon;
}
