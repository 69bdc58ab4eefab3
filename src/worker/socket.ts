/** The Unix socket on which the worker listens. */
import { accessSync, constants, lstatSync, rmSync } from 'node:fs';
import { connect } from 'node:net';
import { dirname } from 'node:path';

/** The size of `sun_path`. A longer path is cut without an error. */
const PATH_BYTES = process.platform === 'linux' ? 108 : 104;

function isListening(path: string): Promise<boolean> {
  return new Promise((resolve) => {
    const probe = connect(path, () => {
      probe.destroy();
      resolve(true);
    });
    probe.on('error', (error: NodeJS.ErrnoException) => resolve(error.code !== 'ECONNREFUSED'));
  });
}

/** Fails before a long load rather than after it, and clears away what a killed worker left. */
export async function claimSocketPath(path: string): Promise<void> {
  if (Buffer.byteLength(path) >= PATH_BYTES)
    throw new Error(`the socket path must be under ${PATH_BYTES} bytes: ${path}`);
  try {
    accessSync(dirname(path), constants.W_OK);
  } catch {
    throw new Error(`the socket's folder is missing or not writable: ${dirname(path)}`);
  }
  const existing = lstatSync(path, { throwIfNoEntry: false });
  if (!existing) return;
  if (!existing.isSocket()) throw new Error(`the socket path exists and is not a socket: ${path}`);
  if (await isListening(path)) throw new Error(`the socket is in use: ${path}`);
  rmSync(path);
}
