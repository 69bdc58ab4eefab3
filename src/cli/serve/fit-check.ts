/** Asks a child process whether a model fits, because the server loads no addon. */
import { fork } from 'node:child_process';
import { compiledPath } from '../../paths.js';
import type { ServeSettings } from '../../settings/types.js';

/** A driver that hangs must not hold up the download for good. */
const PATIENCE_MS = 120_000;

export interface FitQuestion {
  name: string;
  flags: ServeSettings;
}

/** A check that fails for any other cause refuses nothing: the worker has the last word. */
export async function refuseIfTooLarge(question: FitQuestion, signal: AbortSignal): Promise<void> {
  const child = fork(compiledPath('cli/fit/probe.js'), {
    stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
    execArgv: [],
    serialization: 'advanced',
    signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]),
  });
  const refusal = await new Promise<unknown>((resolve) => {
    child.on('message', resolve);
    for (const end of ['error', 'close']) child.on(end, () => resolve(''));
    child.send?.(question);
  });
  signal.throwIfAborted();
  if (refusal) throw new Error(`${refusal}. No weights were downloaded; "rekindle fit" shows which quants fit`);
}
