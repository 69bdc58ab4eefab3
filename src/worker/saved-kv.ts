/** Tells the engine where to save KV, and whose KV it is. The engine adds its device and its arithmetic. */
import { createHash } from 'node:crypto';
import { realpathSync, statSync } from 'node:fs';
import { resolve } from 'node:path';
import type { DraftSpec, ModelSpec } from '../../models/spec.js';
import type { TowerSpec } from '../../models/vision/spec.js';
import type { DiskOptions } from './addon.js';
import type { WorkerSettings } from './settings.js';

/** Hashing the weights would take longer than loading them. */
function fileIdentity(path: string): string {
  const { size, mtimeNs } = statSync(path, { bigint: true });
  return `${realpathSync(path)} ${size} ${mtimeNs}`;
}

/** A hash of all of `value`, in which each `file` stands for that file as it is now. */
export function identityOf(value: object): string {
  const files = new Map<string, number>();
  const text = JSON.stringify(value, (key, member) => {
    if (key !== 'file' || typeof member !== 'string') return member;
    if (!files.has(member)) files.set(member, files.size);
    return files.get(member);
  });
  return createHash('sha256')
    .update(text)
    .update(JSON.stringify([...files.keys()].map(fileIdentity)))
    .digest('hex');
}

/** Undefined if nothing is saved. */
export function diskOptions(
  { kvFolder, kvDiskBytes, warmResume }: WorkerSettings,
  spec: ModelSpec,
  draft: DraftSpec | undefined,
  tower: TowerSpec | undefined,
): DiskOptions | undefined {
  if (kvFolder === undefined || kvDiskBytes === 0 || !warmResume) return undefined;
  // How a draft guesses, and how large an image may be, changes no page.
  const dflash = draft?.dflash && { ...draft.dflash, blockLength: 0, guesses: 0, argmax: true };
  const identity = identityOf([spec, draft?.network, dflash, tower && { ...tower, mostRows: 0 }]);
  return { folder: resolve(kvFolder), identity, bytes: kvDiskBytes };
}
