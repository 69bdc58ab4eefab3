import { readdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { CheckpointError, quote } from '../../../models/error.js';
import { isRecord } from '../../../models/settings.js';
import type { Tensor, TensorType } from '../../../models/spec.js';
import { byteSize } from '../../../models/tensor-table.js';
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
const mostHeaderBytes = 100_000_000;

/** Bytes are half of an MXFP4 tensor: its codes or its scales. */
type Stored = Omit<Tensor, 'type'> & { type: TensorType | 'U8' };

function bytesOf({ type, rows, columns }: Stored): number {
  return type === 'U8' ? rows * columns : byteSize({ type, rows, columns });
}

/** `NAME_blocks` and `NAME_scales` become `NAME`. They may lie in different shards. */
function joinPairs(tensors: Stored[]): Tensor[] {
  const halves = new Map(tensors.filter(({ type }) => type === 'U8').map((tensor) => [tensor.name, tensor]));
  return tensors.flatMap(({ type, ...tensor }): Tensor[] => {
    if (type !== 'U8') return [{ ...tensor, type }];
    const name = tensor.name.replace(/_(blocks|scales)$/, '');
    const [codes, scales] = [halves.get(`${name}_blocks`), halves.get(`${name}_scales`)];
    if (!codes || !scales || codes.columns !== 16 || codes.rows !== scales.rows * scales.columns) {
      throw new CheckpointError(`tensor ${quote(tensor.name)} lacks the matching half of its MXFP4 blocks and scales`);
    }
    if (tensor.name === scales.name) return [];
    const { file, offset, rows, columns } = scales;
    return [{ ...tensor, name, type: 'MXFP4', rows, columns: 32 * columns, scales: { file, offset } }];
  });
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
  if (type !== 'F32' && type !== 'F16' && type !== 'BF16' && !(type === 'U8' && /_(blocks|scales)$/.test(name))) {
    throw new CheckpointError(`tensor ${quote(name)} has type ${quote(type)}, but a folder must hold F32, F16 or BF16`);
  }
  const [start = 0, end = 0] = entry.data_offsets;
  const rows = entry.shape.slice(0, -1).reduce((a, b) => a * b, 1);
  const tensor: Stored = {
    name,
    file,
    offset: dataStart + start,
    type: type as Stored['type'],
    rows,
    columns: entry.shape.at(-1) ?? 1,
  };
  if (end === start) throw damaged('is empty');
  if (bytesOf(tensor) !== end - start)
    throw damaged(`has ${end - start} bytes, but its shape needs ${bytesOf(tensor)}`);
  return tensor;
}

function readShard(file: string): Stored[] {
  const name = basename(file);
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
export function readSafetensors(modelFolder: string, dataFolder: string): Tensor[] {
  if (statIfPresent(join(dataFolder, singleShard))) return joinPairs(readShard(join(dataFolder, singleShard)));
  const indexPath = [dataFolder, modelFolder].map((folder) => join(folder, shardIndex)).find(statIfPresent);
  if (indexPath) return joinPairs(readShardNames(indexPath).flatMap((name) => readShard(join(dataFolder, name))));
  const otherFormat = readdirSync(dataFolder).find((name) => /^pytorch_model.*\.bin$|\.(pth?|pte|onnx)$/.test(name));
  const hint = otherFormat ? `; ${quote(otherFormat)} is in a format that does not load` : '';
  throw new CheckpointError(`${dataFolder} has neither ${singleShard} nor ${shardIndex}${hint}`);
}
