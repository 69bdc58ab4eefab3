import { byteSize } from '../../models/tensor-table.js';
import { HugeFile } from '../checkpoint/mock-hub.js';
import { encodeGguf } from './tiny/encode.js';
import { type TinyOptions, tinyGguf } from './tiny/network.js';

/** The header of a tiny Llama that is widened to gigabytes. */
export function wideGguf(type: TinyOptions['type'], { layers = 8, width = 8192, ffnWidth = 28_672 } = {}) {
  const tiny = tinyGguf({ format: 'gguf', type, layers, width: 96, ffnWidth: 160 });
  const widened = (size: number) => ({ 96: width, 160: ffnWidth })[size] ?? size;
  const tensors = tiny.tensors.map((each) => ({ ...each, shape: each.shape.map(widened), data: Buffer.alloc(0) }));
  const metadata = { ...tiny.metadata, 'llama.embedding_length': width, 'llama.feed_forward_length': ffnWidth };
  const header = encodeGguf({ metadata, tensors });
  let offset = 0;
  for (const { name, type, shape } of tensors) {
    const entry = header.indexOf(`\0${name}`) + 1;
    header.writeBigUInt64LE(BigInt(offset), entry + name.length + 8 + 8 * shape.length);
    offset += byteSize({ type, rows: shape.at(-2) ?? 1, columns: shape.at(-1) });
  }
  return new HugeFile(header, header.length + offset);
}
