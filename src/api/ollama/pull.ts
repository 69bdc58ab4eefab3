import { hash } from 'node:crypto';
import { z } from 'zod';
import { behindHubAddress, parseHubName, shortHubName } from '../../checkpoint/hub/name.js';
import { type DownloadProgress, resolveModel } from '../../checkpoint/resolve.js';
import { cancelled, invalidValue, messageOf, RequestError } from '../../turn/errors.js';
import { EventQueue } from '../../turn/events.js';
import type { Call, Reply, Route } from '../route.js';
import { lineOf, lineStream } from './lines.js';
import { namedSchema, nameOf } from './schema.js';

const PROGRESS_MS = 100;
const SUCCESS = { status: 'success' };

export const pullSchema = namedSchema.extend({ stream: z.boolean().nullish() });

/** An address on the hub, which can be no path. A host in the name is dropped, and never contacted. */
function hubAddressOf(given = ''): string {
  const bare =
    behindHubAddress(given, undefined) ?? given.replace(/^(https?:\/\/)?\w[\w-]*[.:][\w.:-]+\/(?=[^/:]+\/)/, '');
  const name = parseHubName(bare.replace(/:latest$/, ''));
  if (name) return `hf://${shortHubName(name)}`;
  throw invalidValue(
    'model',
    'This server pulls from Hugging Face, so model must look like OWNER/REPO or OWNER/REPO:QUANT.',
  );
}

async function download(call: Call, address: string, onProgress?: (progress: DownloadProgress) => void): Promise<void> {
  const { signal, log, library } = call;
  try {
    await resolveModel(address, { refresh: true, signal, onProgress });
  } catch (error) {
    throw signal.aborted ? cancelled() : new RequestError(500, 'pull_failed', messageOf(error), 'model');
  }
  log.info({ model: address }, 'model_pulled');
  library.rescan();
}

/** Clients keep a bar for each digest, so it only has to tell the files apart. */
function statusOf({ file, receivedBytes, totalBytes }: DownloadProgress): object {
  const digest = `sha256:${hash('sha256', file)}`;
  return { status: `pulling ${file}`, digest, total: totalBytes, completed: receivedBytes };
}

async function handle(call: Call): Promise<Reply> {
  const fields = (await call.body()).parse(pullSchema);
  if (!call.allowsPull) {
    const advice = 'Run "rekindle pull" on its machine, or start it with --library and --allow-pull.';
    throw new RequestError(403, 'pull_not_allowed', `This server does not download models on request. ${advice}`);
  }
  const address = hubAddressOf(nameOf(fields));
  if (fields.stream === false) return download(call, address).then(() => ({ json: SUCCESS }));

  const lines = new EventQueue<string>();
  let latest = lineOf({ status: 'pulling manifest' });
  let sentAt = 0;
  lines.push(latest);
  const onProgress = (progress: DownloadProgress): void => {
    if (progress.phase !== 'done' && performance.now() - sentAt < PROGRESS_MS) return;
    [latest, sentAt] = [lineOf(statusOf(progress)), performance.now()];
    lines.push(latest);
  };
  download(call, address, onProgress).then(
    () => {
      lines.push(lineOf(SUCCESS));
      lines.end();
    },
    (error) => lines.end(error),
  );
  return { stream: lineStream(lines, () => latest) };
}

export const pullRoute: Route = { method: 'POST', path: '/api/pull', handle };
