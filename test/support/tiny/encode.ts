/** Writers of the two file formats. */
import { ggmlTypeNames } from '../../../src/checkpoint/gguf/tensors.js';

export interface StoredTensor {
  name: string;
  type: string;
  /** The length of a row comes last. */
  shape: number[];
  data: Buffer;
}

export interface GgufContents {
  /** A whole number that is not negative is written as u32, and any other as f32. An Int32Array stays i32. */
  metadata: Record<string, unknown>;
  tensors: StoredTensor[];
}

const u32 = (value: number) => Buffer.from(Uint32Array.of(value).buffer);
const u64 = (value: number) => Buffer.from(BigUint64Array.of(BigInt(value)).buffer);
const text = (value: string) => Buffer.concat([u64(Buffer.byteLength(value)), Buffer.from(value)]);

function typeOf(values: unknown[]): [number, (value: never) => Buffer] {
  if (typeof values[0] === 'string') return [8, text];
  if (typeof values[0] === 'boolean') return [7, (value) => Buffer.of(Number(value))];
  if (values.every((value) => Number.isInteger(value) && Number(value) >= 0)) return [4, u32];
  return [6, (value) => Buffer.from(Float32Array.of(value).buffer)];
}

function encodeEntry([key, value]: [string, unknown]) {
  const isSigned = value instanceof Int32Array;
  const values = isSigned ? [...value] : [value].flat();
  const [type, encode] = isSigned ? [5, u32] : typeOf(values);
  const typeFields = isSigned || Array.isArray(value) ? [u32(9), u32(type), u64(values.length)] : [u32(type)];
  return Buffer.concat([text(key), ...typeFields, ...values.map((entry) => encode(entry as never))]);
}

export function encodeGguf({ metadata, tensors }: GgufContents) {
  const alignment = Number(metadata['general.alignment'] ?? 32);
  const padded = (bytes: Buffer) => Buffer.concat([bytes], Math.ceil(bytes.length / alignment) * alignment);
  const entries = Object.entries(metadata).filter(([, value]) => value !== undefined);
  const header = [Buffer.from('GGUF'), u32(3), u64(tensors.length), u64(entries.length), ...entries.map(encodeEntry)];
  let offset = 0;
  const data = tensors.map(({ name, type, shape, data }) => {
    header.push(text(name), u32(shape.length), ...shape.toReversed().map(u64));
    header.push(u32(ggmlTypeNames.indexOf(type)), u64(offset));
    const bytes = padded(data);
    offset += bytes.length;
    return bytes;
  });
  return Buffer.concat([padded(Buffer.concat(header)), ...data]);
}

export function encodeSafetensors(tensors: StoredTensor[]) {
  let offset = 0;
  const entries = tensors.map(({ name, type, shape, data }) => {
    offset += data.length;
    return [name, { dtype: type, shape, data_offsets: [offset - data.length, offset] }];
  });
  const json = JSON.stringify({ __metadata__: { format: 'pt' }, ...Object.fromEntries(entries) });
  return Buffer.concat([text(json.padEnd(Math.ceil(json.length / 8) * 8)), ...tensors.map(({ data }) => data)]);
}
