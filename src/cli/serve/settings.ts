import { readFileSync } from 'node:fs';
import { decodeText } from '../../checkpoint/files.js';
import { checkQuantizeApplies } from '../../checkpoint/local.js';
import { normalTemplate } from '../../checkpoint/reader.js';
import {
  type ChatTemplates,
  defaultTokenizerPath,
  downloadPrinters,
  type ResolvedModel,
  readSpecialIds,
  resolveChatTemplates,
} from '../../checkpoint/resolve.js';
import type { ServeSettings, WorkerSettings } from '../../settings/types.js';
import { savedKvFolder } from '../../store/saved-kv.js';
import { messageOf } from '../../turn/errors.js';

/** Undefined means the model's own. */
export async function templatesOf(flags: ServeSettings, signal: AbortSignal): Promise<ChatTemplates | undefined> {
  if (flags.chatTemplate !== undefined) {
    try {
      return { chatTemplate: normalTemplate(decodeText(readFileSync(flags.chatTemplate))) };
    } catch (error) {
      throw new Error(`cannot read --chat-template: ${messageOf(error)}`);
    }
  }
  if (flags.hfTokenizer === undefined) return undefined;
  return resolveChatTemplates(flags.hfTokenizer, { ...downloadPrinters(), signal });
}

/** Another worker may not know the flags of saved KV, so it gets them only if the user gave a budget. */
export function savedKvOf({ kvDisk, workerBin, stateDir }: ServeSettings): Pick<WorkerSettings, 'kvDir' | 'kvDisk'> {
  const off = { kvDir: undefined, kvDisk: undefined };
  if (kvDisk === 0 || (kvDisk === undefined && workerBin !== undefined)) return off;
  try {
    return { kvDir: savedKvFolder(stateDir), kvDisk };
  } catch {
    // A user without a home. The store says so in the summary.
    return off;
  }
}

/** The rest of `--stop-timeout`, a third of it and at most 10 s, is for the last writes and the exit. */
function saveAtExitMs({ stopTimeout, workerBin }: ServeSettings): number | undefined {
  return workerBin === undefined ? Math.round(1000 * (stopTimeout - Math.min(stopTimeout / 3, 10))) : undefined;
}

export function workerSettingsOf(model: ResolvedModel, flags: ServeSettings): Partial<WorkerSettings> {
  if (flags.quantize) checkQuantizeApplies(model, flags.draftPath);
  // Our worker reads the ids itself. Another one may count on being told.
  const needsIds = flags.workerBin !== undefined && (flags.bosId === undefined || flags.eosId === undefined);
  const ids = needsIds ? readSpecialIds(model.path) : {};
  return {
    ...flags,
    ...savedKvOf(flags),
    saveAtExitMs: saveAtExitMs(flags),
    modelPath: model.path,
    tokenizerPath: flags.tokenizerPath ?? defaultTokenizerPath(model.path),
    bosId: flags.bosId ?? ids.bosId ?? -1,
    eosId: flags.eosId ?? ids.eosId ?? -1,
  };
}
