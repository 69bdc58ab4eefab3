/**
 * Reads a GGUF header. @huggingface/gguf is not used for it: that drops a leading U+FEFF from every string, which
 * changes tokens, and takes over a second to decode a large vocabulary. Here an array is only stepped over until
 * somebody asks for it, so the control plane can read two ids without holding a vocabulary.
 */
import { basename } from 'node:path';
import { CheckpointError, quote } from '../../../models/error.js';
import { Settings } from '../../../models/settings.js';
import { fileSize, readInto, refuseLfsPointer } from '../files.js';

export interface TensorEntry {
  name: string;
  /** The length of a row comes first. */
  dimensions: number[];
  typeId: number;
  /** From the start of the file. */
  offset: number;
}

export interface GgufHeader {
  path: string;
  fileBytes: number;
  metadata: Settings;
  keys: string[];
  tensors: TensorEntry[];
}

/** A file on disk, or as much of one on the hub as has been fetched. */
export interface ByteSource {
  path: string;
  fileBytes: number;
  /** Fills `bytes`, starting at `offset`. */
  readInto(offset: number, bytes: Buffer): Buffer;
}

// Far above any real file. They keep a damaged count from sizing an allocation.
const limits = { entries: 1 << 16, nameBytes: 1 << 10, stringBytes: 64 << 20, arrayLength: 1 << 21, header: 256 << 20 };
const windowBytes = 256 << 10;
const stringType = 8;
const arrayType = 9;

interface Scalar {
  bytes: number;
  read(buffer: Buffer, at: number): number | boolean;
}

/** Inexact above 2^53, where every check of a size fails anyway. */
function readUint64(buffer: Buffer, at: number): number {
  return buffer.readUInt32LE(at) + buffer.readUInt32LE(at + 4) * 2 ** 32;
}

const scalars: Record<number, Scalar> = {
  0: { bytes: 1, read: (buffer, at) => buffer.readUInt8(at) },
  1: { bytes: 1, read: (buffer, at) => buffer.readInt8(at) },
  2: { bytes: 2, read: (buffer, at) => buffer.readUInt16LE(at) },
  3: { bytes: 2, read: (buffer, at) => buffer.readInt16LE(at) },
  4: { bytes: 4, read: (buffer, at) => buffer.readUInt32LE(at) },
  5: { bytes: 4, read: (buffer, at) => buffer.readInt32LE(at) },
  6: { bytes: 4, read: (buffer, at) => buffer.readFloatLE(at) },
  7: { bytes: 1, read: (buffer, at) => buffer.readUInt8(at) !== 0 },
  10: { bytes: 8, read: readUint64 },
  11: { bytes: 8, read: (buffer, at) => Number(buffer.readBigInt64LE(at)) },
  12: { bytes: 8, read: (buffer, at) => buffer.readDoubleLE(at) },
};

/** As long as a string's length field, and it cannot overlap itself. */
const separator = Buffer.from([1, 2, 3, 4, 5, 6, 7, 8]);

/**
 * Decodes a run of strings in one piece, which is several times as fast as one by one. If one of them holds the
 * separator, there are too many.
 */
function splitStrings(bytes: Buffer): string[] {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  const [low, high] = [separator.readUInt32LE(0), separator.readUInt32LE(4)];
  for (let at = 0; at + 8 <= bytes.length; ) {
    const length = view.getUint32(at, true);
    view.setUint32(at, low, true);
    view.setUint32(at + 4, high, true);
    at += 8 + length;
  }
  return bytes.toString().split(separator.toString()).slice(1);
}

/** Moves through a file with one small buffer. */
class Cursor {
  private readonly window = Buffer.allocUnsafe(windowBytes);
  private readonly view = new DataView(this.window.buffer, this.window.byteOffset, windowBytes);
  private windowStart = 0;
  private windowEnd = 0;

  constructor(
    private readonly file: ByteSource,
    public position: number,
  ) {}

  damaged(cause: string): never {
    throw new CheckpointError(`${basename(this.file.path)} is damaged at byte ${this.position}: ${cause}`);
  }

  skip(length: number): void {
    if (this.position + length > this.file.fileBytes) {
      throw new CheckpointError(`${basename(this.file.path)} is cut short: it ends inside its header`);
    }
    this.position += length;
    if (this.position > limits.header) this.damaged('the header does not end');
  }

  uint32(): number {
    return this.window.readUInt32LE(this.take(4));
  }

  uint64(): number {
    const at = this.take(8);
    return this.view.getUint32(at, true) + this.view.getUint32(at + 4, true) * 2 ** 32;
  }

  count(what: string, most: number): number {
    const count = this.uint64();
    return count <= most ? count : this.damaged(`${what} is ${count}`);
  }

  string(mostBytes: number): string {
    const length = this.count('the length of a string', mostBytes);
    if (length > windowBytes) {
      this.skip(length);
      return this.file.readInto(this.position - length, Buffer.allocUnsafe(length)).toString();
    }
    const at = this.take(length);
    return this.window.toString('utf8', at, at + length);
  }

  value(type: number): unknown {
    if (type === stringType) return this.string(limits.stringBytes);
    const scalar = this.scalar(type);
    return scalar.read(this.window, this.take(scalar.bytes));
  }

  /** Steps over values, and returns a function that decodes them. */
  defer(type: number, count: number): () => unknown[] {
    const { file, position } = this;
    if (type !== stringType) this.skip(count * this.scalar(type).bytes);
    else for (let left = count; left > 0; left--) this.skip(this.count('the length of a string', limits.stringBytes));
    const length = this.position - position;
    return () => {
      const strings =
        type === stringType ? splitStrings(file.readInto(position, Buffer.allocUnsafe(length))) : undefined;
      if (strings?.length === count) return strings;
      const cursor = new Cursor(file, position);
      return Array.from({ length: count }, () => cursor.value(type));
    };
  }

  private scalar(type: number): Scalar {
    return scalars[type] ?? this.damaged(`a value has the unknown type ${type}`);
  }

  /** Steps over `length` bytes, and returns where they lie in the window. */
  private take(length: number): number {
    const start = this.position;
    this.skip(length);
    if (this.position > this.windowEnd) {
      this.windowStart = start;
      this.windowEnd = Math.min(start + windowBytes, this.file.fileBytes);
      this.file.readInto(start, this.window.subarray(0, this.windowEnd - start));
    }
    return start - this.windowStart;
  }
}

function checkSignature({ path, fileBytes, readInto }: ByteSource): void {
  const start = readInto(0, Buffer.alloc(Math.min(fileBytes, 8)));
  refuseLfsPointer(path, start);
  const name = basename(path);
  if (fileBytes === 0) throw new CheckpointError(`${name} is empty`);
  if (start.toString('latin1', 0, 4) !== 'GGUF') {
    throw new CheckpointError(`${name} is not a GGUF file; a GGUF file or a Hugging Face folder will load`);
  }
  if (fileBytes < 8) throw new CheckpointError(`${name} is cut short: it ends inside its header`);
  const version = start.readUInt32LE(4);
  if (start.readUInt32BE(4) === 3) throw new CheckpointError(`${name} is big-endian, which is not supported`);
  if (version !== 2 && version !== 3) throw new CheckpointError(`${name} has GGUF version ${version}, not 2 or 3`);
}

function readMetadata(cursor: Cursor, count: number): Pick<GgufHeader, 'metadata' | 'keys'> {
  const values = new Map<string, () => unknown>();
  for (let index = 0; index < count; index++) {
    const key = cursor.string(limits.nameBytes);
    if (values.has(key)) cursor.damaged(`the key ${quote(key)} occurs twice`);
    const type = cursor.uint32();
    if (type === arrayType) {
      values.set(key, cursor.defer(cursor.uint32(), cursor.count('the length of an array', limits.arrayLength)));
    } else {
      const value = cursor.value(type);
      values.set(key, () => value);
    }
  }
  return { metadata: new Settings('the GGUF header', (key) => values.get(key)?.()), keys: [...values.keys()] };
}

function readTensorEntry(cursor: Cursor): TensorEntry {
  const name = cursor.string(limits.nameBytes);
  const rank = cursor.uint32();
  if (rank < 1 || rank > 4) cursor.damaged(`tensor ${quote(name)} has ${rank} dimensions`);
  const dimensions = Array.from({ length: rank }, () => cursor.count(`a dimension of ${quote(name)}`, 2 ** 31 - 1));
  if (dimensions.includes(0)) cursor.damaged(`tensor ${quote(name)} is empty`);
  return { name, dimensions, typeId: cursor.uint32(), offset: cursor.uint64() };
}

export function parseGgufHeader(file: ByteSource): GgufHeader {
  const { path, fileBytes } = file;
  checkSignature(file);
  const cursor = new Cursor(file, 8);
  const tensorCount = cursor.count('the number of tensors', limits.entries);
  const { metadata, keys } = readMetadata(cursor, cursor.count('the number of keys', limits.entries));
  const tensors = Array.from({ length: tensorCount }, () => readTensorEntry(cursor));
  const alignment = metadata.integer('general.alignment') ?? 32;
  if ((alignment & (alignment - 1)) !== 0) metadata.refuse('general.alignment', 'which is not a power of two');
  const dataStart = Math.ceil(cursor.position / alignment) * alignment;
  for (const tensor of tensors) {
    if (tensor.offset % alignment !== 0) cursor.damaged(`tensor ${quote(tensor.name)} is not aligned`);
    tensor.offset += dataStart;
  }
  return { path, fileBytes, metadata, keys, tensors };
}

export function readGgufHeader(path: string): GgufHeader {
  return parseGgufHeader({
    path,
    fileBytes: fileSize(path),
    readInto: (offset, bytes) => readInto(path, offset, bytes),
  });
}
