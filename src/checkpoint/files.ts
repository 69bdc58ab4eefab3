/** Bounded reads whose failures name the file. */
import { closeSync, openSync, readSync, type Stats, statSync } from 'node:fs';
import { basename } from 'node:path';
import { CheckpointError, quote } from '../../models/error.js';
import { isRecord, Settings } from '../../models/settings.js';
import type { FilePlace, Tensor } from '../../models/spec.js';
import { byteSize, isFloat } from '../../models/tensor-table.js';

/** The largest tokenizers take about 35 MB. */
const mostTextBytes = 128 << 20;

function unreadable(path: string, error: unknown): CheckpointError {
  return new CheckpointError(`cannot read ${path} (${(error as NodeJS.ErrnoException).code})`);
}

export function statIfPresent(path: string): Stats | undefined {
  try {
    return statSync(path, { throwIfNoEntry: false });
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOTDIR') return undefined;
    throw unreadable(path, error);
  }
}

export function fileSize(path: string): number {
  const stats = statIfPresent(path);
  if (!stats) throw new CheckpointError(`${path} is missing`);
  // Opening a pipe would block.
  if (!stats.isFile()) throw new CheckpointError(`${path} is not a regular file`);
  return stats.size;
}

/** Fills `bytes` from the file, starting at `offset`. */
export function readInto(path: string, offset: number, bytes: Buffer): Buffer {
  let descriptor: number | undefined;
  let filled = 0;
  try {
    descriptor = openSync(path, 'r');
    for (let count = -1; count !== 0 && filled < bytes.length; filled += count) {
      count = readSync(descriptor, bytes, filled, bytes.length - filled, offset + filled);
    }
  } catch (error) {
    throw unreadable(path, error);
  } finally {
    if (descriptor !== undefined) closeSync(descriptor);
  }
  if (filled < bytes.length) throw new CheckpointError(`${basename(path)} is cut short`);
  return bytes;
}

export function readBytes(path: string, offset: number, length: number): Buffer {
  return readInto(path, offset, Buffer.allocUnsafe(length));
}

/** UTF-8, or UTF-16 if a byte order mark says so, as in what PowerShell writes. The mark is dropped. */
export function decodeText(bytes: Buffer): string {
  const encoding = { fffe: 'utf-16le', feff: 'utf-16be' }[bytes.toString('hex', 0, 2)];
  return new TextDecoder(encoding).decode(bytes);
}

export function readText(path: string): string {
  const size = fileSize(path);
  if (size > mostTextBytes) throw new CheckpointError(`${basename(path)} is too large: ${size} bytes`);
  return decodeText(readBytes(path, 0, size));
}

export function parseJsonObject(text: string, origin: string): Record<string, unknown> {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch (error) {
    throw new CheckpointError(`${origin} is not valid JSON: ${quote((error as Error).message)}`);
  }
  if (!isRecord(value)) throw new CheckpointError(`${origin} does not hold a JSON object`);
  return value;
}

/** An absent file has no keys. */
export function readOptionalSettings(path: string): Settings {
  const name = basename(path);
  return Settings.of(name, statIfPresent(path) ? parseJsonObject(readText(path), name) : {});
}

/** What a clone without Git LFS leaves in place of the weights. */
export function refuseLfsPointer(path: string, start: Buffer): void {
  if (start.toString('latin1', 0, 7) !== 'version') return;
  throw new CheckpointError(`${basename(path)} is a Git LFS pointer, not the weights; run "git lfs pull"`);
}

function fromHalf(bits: number): number {
  const [exponent, fraction] = [(bits >> 10) & 31, (bits & 1023) / 1024];
  const finite = exponent === 0 ? fraction * 2 ** -14 : (1 + fraction) * 2 ** (exponent - 15);
  return (bits >> 15 ? -1 : 1) * (exponent < 31 ? finite : fraction === 0 ? Number.POSITIVE_INFINITY : Number.NaN);
}

export function readFloats(tensor: Tensor): number[] {
  const { name, type, packing } = tensor;
  if (!isFloat(type) || packing) throw new CheckpointError(`tensor ${name} is quantised, but must hold floats`);
  const { buffer } = Uint8Array.from(readBytes(tensor.file, tensor.offset, byteSize(tensor)));
  if (type === 'F16') return Array.from(new Uint16Array(buffer), fromHalf);
  const words = type === 'BF16' ? Uint32Array.from(new Uint16Array(buffer), (bits) => bits << 16).buffer : buffer;
  return [...new Float32Array(words)];
}

/** The tensors of one file must lie inside it, and apart. */
export function checkExtents<T extends FilePlace & { name: string }>(
  tensors: T[],
  size: number,
  bytesOf: (tensor: T) => number,
): void {
  let previous: { name: string; end: number } | undefined;
  for (const tensor of tensors.toSorted((a, b) => a.offset - b.offset)) {
    const { name, file, offset } = tensor;
    const end = offset + bytesOf(tensor);
    if (end > size) {
      throw new CheckpointError(`${basename(file)} is cut short: tensor ${quote(name)} ends at byte ${end} of ${size}`);
    }
    if (previous && offset < previous.end) {
      throw new CheckpointError(
        `${basename(file)} is damaged: tensors ${quote(previous.name)} and ${quote(name)} overlap`,
      );
    }
    previous = { name, end };
  }
}

/** Whether a path from an index or a listing stays inside the folder that it is joined to. */
export function isPlainRelativePath(path: string): boolean {
  return !/[\p{Cc}\\]/u.test(path) && path.split('/').every((part) => !['', '.', '..'].includes(part));
}
