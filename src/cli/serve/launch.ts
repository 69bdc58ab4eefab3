/** Spawns workers. It imports little, because the first worker is not spawned until this has loaded. */
import {
  type ChatTemplates,
  downloadPrinters,
  type ResolvedModel,
  type ResolveOptions,
  resolveEmbeddingModel,
  resolveModel,
} from '../../checkpoint/resolve.js';
import type { ServeSettings, WorkerSettings } from '../../settings/types.js';
import { Supervisor } from '../../supervisor/supervisor.js';
import { templatesOf, workerSettingsOf } from './settings.js';

/** The ONNX models of the flags, as folders on this machine. */
export interface EncoderModels {
  embedder?: { name: string; path: string };
  reranker?: { name: string; path: string };
}

export const WITHOUT_ENCODERS: Partial<ServeSettings> = { embeddingModel: undefined, rerankModel: undefined };

/** A worker that has been spawned, and what was found on the way. */
export interface Launched {
  supervisor: Supervisor;
  model: ResolvedModel;
  encoders: EncoderModels;
  templates?: ChatTemplates;
}

async function resolveEncoders(flags: ServeSettings, signal: AbortSignal): Promise<EncoderModels> {
  const resolve = async (name: string | undefined): Promise<EncoderModels['embedder']> =>
    name ? resolveEmbeddingModel(name, { ...downloadPrinters(), signal }) : undefined;
  return { embedder: await resolve(flags.embeddingModel), reranker: await resolve(flags.rerankModel) };
}

const encoderSettings = ({ embedder, reranker }: EncoderModels): Partial<WorkerSettings> => ({
  embeddingModel: embedder?.path,
  rerankModel: reranker?.path,
});

function supervise(settings: Partial<WorkerSettings>, flags: ServeSettings): Supervisor {
  return new Supervisor(settings, {
    executable: flags.workerBin,
    hangTimeoutMs: flags.hangTimeout * 1000,
    stopTimeoutMs: flags.stopTimeout * 1000,
    longestBackOffMs: flags.maxRestartDelay * 1000,
  });
}

export const modelOptions = (flags: ServeSettings): ResolveOptions => ({
  unchecked: flags.workerBin !== undefined,
  needsTokenizer: !flags.tokenizerPath && !flags.workerBin,
  textOnly: flags.textOnly || flags.mmprojPath !== undefined,
});

export const draftOptions = (flags: ServeSettings): ResolveOptions => ({
  unchecked: flags.workerBin !== undefined,
  isDraft: true,
  textOnly: true,
});

/** Downloads the model if it is missing, and would fit. */
export function resolveServed(name: string, flags: ServeSettings, signal: AbortSignal): Promise<ResolvedModel> {
  const beforeWeights = async (): Promise<void> => {
    if (!flags.workerBin) await (await import('./fit-check.js')).refuseIfTooLarge({ name, flags }, signal);
  };
  return resolveModel(name, { ...downloadPrinters(), ...modelOptions(flags), signal, beforeWeights });
}

/** Downloads what is missing, and spawns the worker. */
export async function launchWorker(nameOrPath: string, flags: ServeSettings, signal: AbortSignal): Promise<Launched> {
  const templates = await templatesOf(flags, signal);
  const encoders = await resolveEncoders(flags, signal);
  const model = await resolveServed(nameOrPath, flags, signal);
  const asDraft = { ...downloadPrinters(), ...draftOptions(flags), signal };
  const draft = flags.draftPath ? await resolveModel(flags.draftPath, asDraft) : undefined;
  signal.throwIfAborted();
  const settings = { ...workerSettingsOf(model, { ...flags, draftPath: draft?.path }), ...encoderSettings(encoders) };
  return { supervisor: supervise(settings, flags), model, encoders, templates };
}

/** Spawns a worker with no language model. Undefined if the flags name no ONNX model. */
export async function launchEncoders(
  flags: ServeSettings,
  signal: AbortSignal,
): Promise<Pick<Launched, 'supervisor' | 'encoders'> | undefined> {
  const encoders = await resolveEncoders(flags, signal);
  if (!encoders.embedder && !encoders.reranker) return undefined;
  signal.throwIfAborted();
  const settings = { modelPath: '', maxWaiting: flags.maxWaiting, ...encoderSettings(encoders) };
  return { supervisor: supervise(settings, { ...flags, workerBin: undefined }), encoders };
}
