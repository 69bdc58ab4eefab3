/** Tells the engine where to save KV, and whose KV it is. The engine adds its device and its arithmetic. */
import { createHash } from 'node:crypto';
import { realpathSync, statSync } from 'node:fs';
import { resolve } from 'node:path';
import { isRecord } from '../../models/settings.js';
import type { DraftSpec, ModelSpec } from '../../models/spec.js';
import type { TowerSpec } from '../../models/vision/spec.js';
import type { WorkerSettings } from '../settings/types.js';
import type { DiskOptions } from './addon.js';

const hashOf = (text: string): string => createHash('sha256').update(text).digest('hex');

/** Hashing the weights would take longer than loading them. Tools can keep a file's `mtime`, but not its `ctime`. */
function fileIdentity(path: string): string {
  const { size, mtimeNs, ctimeNs } = statSync(path, { bigint: true });
  return `${realpathSync(path)} ${size} ${mtimeNs} ${ctimeNs}`;
}

/** So that the order in which a family happens to write its fields costs no saved page. */
function withSortedKeys(record: Record<string, unknown>): Record<string, unknown> {
  return Object.fromEntries(Object.entries(record).sort(([a], [b]) => (a < b ? -1 : 1)));
}

/**
 * The identity is what a user chooses: each part's files, and how they are quantised. The recipe is all that this
 * release makes of them, so one that reads them differently finds the old pages, and says why it does not use them.
 */
function fingerprintOf(parts: Array<object | undefined>): Pick<DiskOptions, 'identity' | 'recipe'> {
  const files = new Map<string, { index: number; identity: string }>();
  const described = parts.map((part) => {
    const chosen = new Set<string>();
    const text = JSON.stringify(part ?? null, (key, member) => {
      if (key === 'quantizeTo' && member) chosen.add(member);
      if (isRecord(member)) return withSortedKeys(member);
      if (key !== 'file' || typeof member !== 'string') return member;
      const file = files.get(member) ?? { index: files.size, identity: fileIdentity(member) };
      files.set(member, file);
      chosen.add(file.identity);
      return file.index;
    });
    return { text, chosen: [...chosen].sort() };
  });
  const order = [...files.values()].map((file) => file.identity);
  return {
    identity: hashOf(JSON.stringify(described.map(({ chosen }) => chosen))),
    recipe: hashOf([...described.map(({ text }) => text), ...order].join('\n')),
  };
}

/** Undefined if nothing is saved. */
export function diskOptions(
  { kvDir, kvDisk, warmResume }: WorkerSettings,
  spec: ModelSpec,
  draft: DraftSpec | undefined,
  tower: TowerSpec | undefined,
): DiskOptions | undefined {
  if (!kvDir || kvDisk === 0 || !warmResume) return undefined;
  // How a draft picks its tokens, and how large an image may be, changes no page.
  const dflash = draft?.dflash && { ...draft.dflash, blockLength: 0, draftTokens: 0, argmax: true };
  // An assistant has no KV, so it changes none either.
  const network = draft?.assistant ? undefined : draft?.network;
  const fingerprint = fingerprintOf([spec, network, dflash ?? draft?.mtp, tower && { ...tower, mostRows: 0 }]);
  return { folder: resolve(kvDir), ...fingerprint, bytes: kvDisk };
}
