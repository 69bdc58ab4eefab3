import { readdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { CheckpointError, quote } from '../../../models/error.js';
import { isRecord } from '../../../models/settings.js';
import type { FilePlace } from '../../../models/spec.js';
import {
  checkExtents,
  fileSize,
  isPlainRelativePath,
  parseJsonObject,
  readBytes,
  readText,
  refuseLfsPointer,
  statIfPresent,
} from '../files.js';

export const singleShard = 'model.safetensors';
export const shardIndex = 'model.safetensors.index.json';

/** The format's own limit. */
export const mostHeaderBytes = 100_000_000;

const elementBytes = { F32: 4, F16: 2, BF16: 2, F8_E4M3: 1, U8: 1, I8: 1, I32: 4, I64: 8, BOOL: 1 };

/** A tensor as the file has it. `rows` is the product of all dimensions but the last. */
export interface Stored extends FilePlace {
  name: string;
  type: keyof typeof elementBytes;
  shape: number[];
  rows: number;
  columns: number;
}

export function bytesOf({ type, rows, columns }: Stored): number {
  return rows * columns * elementBytes[type];
}

function isCountList(value: unknown): value is number[] {
  return Array.isArray(value) && value.every((entry) => Number.isSafeInteger(entry) && entry >= 0);
}

function toTensor(file: string, dataStart: number, name: string, entry: unknown): Stored {
  const damaged = (cause: string): CheckpointError =>
    new CheckpointError(`${basename(file)} is damaged: tensor ${quote(name)} ${cause}`);
  if (!isRecord(entry) || !isCountList(entry.shape) || !isCountList(entry.data_offsets)) {
    throw damaged('has no valid shape and offsets');
  }
  const type = entry.dtype;
  if (typeof type !== 'string' || !Object.hasOwn(elementBytes, type)) {
    const supported = Object.keys(elementBytes).join(', ');
    throw new CheckpointError(
      `tensor ${quote(name)} has type ${quote(type)}, which is not supported; these are: ${supported}`,
    );
  }
  const [start = 0, end = 0] = entry.data_offsets;
  const rows = entry.shape.slice(0, -1).reduce((a, b) => a * b, 1);
  const tensor: Stored = {
    name,
    file,
    offset: dataStart + start,
    type: type as Stored['type'],
    shape: entry.shape,
    rows,
    columns: entry.shape.at(-1) ?? 1,
  };
  if (end === start) throw damaged('is empty');
  if (bytesOf(tensor) !== end - start)
    throw damaged(`has ${end - start} bytes, but its shape needs ${bytesOf(tensor)}`);
  return tensor;
}

export function readShard(file: string, name: string = basename(file)): Stored[] {
  const size = fileSize(file);
  const start = readBytes(file, 0, 8);
  refuseLfsPointer(file, start);
  const headerBytes = Number(start.readBigUInt64LE());
  if (headerBytes > mostHeaderBytes) {
    throw new CheckpointError(`${name} is not a safetensors file: it claims a header of ${headerBytes} bytes`);
  }
  if (8 + headerBytes > size) throw new CheckpointError(`${name} is cut short: it ends inside its header`);
  const header = parseJsonObject(readBytes(file, 8, headerBytes).toString(), `the header of ${name}`);
  const tensors = Object.entries(header)
    .filter(([key]) => key !== '__metadata__')
    .map(([key, entry]) => toTensor(file, 8 + headerBytes, key, entry));
  checkExtents(tensors, size, bytesOf);
  return tensors;
}

export function readShardNames(indexPath: string): string[] {
  const weightMap = parseJsonObject(readText(indexPath), shardIndex).weight_map;
  if (!isRecord(weightMap)) throw new CheckpointError(`${shardIndex} has no weight_map`);
  return [...new Set(Object.values(weightMap))].map((name) => {
    if (typeof name === 'string' && isPlainRelativePath(name)) return name;
    throw new CheckpointError(`${shardIndex} names the shard ${quote(name)}, which is not a path inside the folder`);
  });
}

/** The index may lie with the shards or with the model's config. */
export function readSafetensors(modelFolder: string, dataFolder: string): Stored[] {
  if (statIfPresent(join(dataFolder, singleShard))) return readShard(join(dataFolder, singleShard));
  const indexPath = [dataFolder, modelFolder].map((folder) => join(folder, shardIndex)).find(statIfPresent);
  if (indexPath) return readShardNames(indexPath).flatMap((name) => readShard(join(dataFolder, name)));
  const otherFormat = readdirSync(dataFolder).find((name) => /^pytorch_model.*\.bin$|\.(pth?|pte|onnx)$/.test(name));
  const hint = otherFormat ? `; ${quote(otherFormat)} is in a format that does not load` : '';
  throw new CheckpointError(`${dataFolder} has neither ${singleShard} nor ${shardIndex}${hint}`);
}
