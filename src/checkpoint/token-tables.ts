/** Drafts come with tables of token ids, which are no weights and have types that no weight may have. */
import type { FilePlace } from '../../models/spec.js';
import { readBytes } from './files.js';

/** From a row of a smaller head to the target's id. The other tables are of no use here. */
export const tokenMapName = 'd2t';

export function isTokenTable(name: string, type: string | undefined): boolean {
  if (name === 't2d') return type === 'BOOL';
  if (name === 'masked_embd_ordering') return true;
  return (name === tokenMapName || name.endsWith('.token_ordering')) && type === 'I64';
}

export function readInt64s({ file, offset }: FilePlace, count: number): number[] {
  const bytes = readBytes(file, offset, 8 * count);
  return Array.from({ length: count }, (_, index) => Number(bytes.readBigInt64LE(8 * index)));
}
