/**
 * Sparse files of a weight file's size that hold only its header. The readers of local checkpoints take them for the
 * real ones, so a model is planned by the code that would load it.
 */
import { closeSync, ftruncateSync, mkdirSync, openSync, rmSync, writeSync } from 'node:fs';
import { dirname } from 'node:path';
import { CheckpointError } from '../../../models/error.js';
import { statIfPresent } from '../files.js';
import { bytesOf, mostHeaderBytes, readShard, type Stored } from '../folder/safetensors.js';
import type { ResolveOptions } from '../types.js';
import { RepositoryCache } from './cache.js';
import type { HubFile } from './client.js';
import { fetchGgufHeader, fetchRange } from './remote-header.js';
import type { Content } from './stream.js';

type Write = (offset: number, bytes: Buffer) => void;

/** Small tensors of a quantised folder whose values decide a matrix's shape or type. */
const layoutTensor = /\.(weight_shape|g_idx|weight_g_idx)$/;

/** Far above half of any head's size. It keeps a damaged header from sizing an allocation. */
const mostDivisors = 4096;

export const holdsWeights = ({ path }: HubFile): boolean => /\.(gguf|safetensors)$/i.test(path);

/** Each layout tensor, with a key that is equal for those of matrices whose parts have the same shapes. */
function layoutTensors(tensors: Stored[]): Array<[Stored, string]> {
  const split = (name: string): string[] => name.split(/\.(?=[^.]*$)/);
  const shapes = new Map<string | undefined, string>();
  for (const { name, shape } of tensors) {
    const [stem, part] = split(name);
    shapes.set(stem, `${shapes.get(stem) ?? ''} ${part} ${shape}`);
  }
  return tensors.flatMap((tensor): Array<[Stored, string]> => {
    const [stem, part] = split(tensor.name);
    return layoutTensor.test(tensor.name) ? [[tensor, `${part}:${shapes.get(stem)}`]] : [];
  });
}

export class StandIns {
  /** A cache of its own, which also takes the small files that are downloaded whole. */
  readonly cache: RepositoryCache;
  private longestGgufHeader: Buffer | undefined;
  /** Experts have thousands of layout tensors, so one stands for all that are alike. */
  private readonly layouts = new Map<string, Buffer>();

  constructor(
    repository: string,
    folder: string,
    private readonly options: ResolveOptions,
  ) {
    this.cache = new RepositoryCache(repository, { REKINDLE_CACHE: folder });
  }

  async make(file: HubFile, content: Content): Promise<void> {
    const blob = this.cache.blobPath(file);
    if (statIfPresent(blob)) return;
    mkdirSync(dirname(blob), { recursive: true });
    const descriptor = openSync(blob, 'w');
    const write: Write = (offset, bytes) => writeSync(descriptor, bytes, 0, bytes.length, offset);
    try {
      ftruncateSync(descriptor, file.size);
      if (/\.gguf$/i.test(file.path)) await this.fillGguf(file, content, write);
      else await this.fillShard(file, content, write);
    } catch (error) {
      rmSync(blob);
      throw error;
    } finally {
      closeSync(descriptor);
    }
  }

  private async fillGguf(file: HubFile, content: Content, write: Write): Promise<void> {
    const { header, bytes } = await fetchGgufHeader(file, content, this.options, this.longestGgufHeader);
    if (bytes.length > (this.longestGgufHeader?.length ?? 0)) this.longestGgufHeader = bytes;
    write(0, bytes);
    // The rope's divisors decide the size of its table.
    const divisors = header.tensors.find(({ name }) => name === 'rope_freqs.weight');
    if (!divisors) return;
    const count = Math.min(divisors.dimensions[0] ?? 0, mostDivisors);
    const end = divisors.offset + count * Float32Array.BYTES_PER_ELEMENT;
    if (end <= file.size) write(divisors.offset, await fetchRange(content, this.options, divisors.offset, end));
  }

  private async fillShard(file: HubFile, content: Content, write: Write): Promise<void> {
    const fetch = (from: number, length: number): Promise<Buffer> =>
      fetchRange(content, this.options, from, from + length);
    const start = file.size > 8 ? await fetch(0, 8) : Buffer.alloc(8);
    const headerBytes = Number(start.readBigUInt64LE());
    if (headerBytes === 0 || headerBytes > Math.min(mostHeaderBytes, file.size - 8)) {
      throw new CheckpointError(`${file.path} is not a safetensors file, or is cut short`);
    }
    write(0, Buffer.concat([start, await fetch(8, headerBytes)]));
    for (const [tensor, key] of layoutTensors(readShard(this.cache.blobPath(file), file.path))) {
      const bytes = this.layouts.get(key) ?? (await fetch(tensor.offset, bytesOf(tensor)));
      this.layouts.set(key, bytes);
      write(tensor.offset, bytes);
    }
  }
}
