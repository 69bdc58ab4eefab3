/** Makes an attachment of a file. A photo is made smaller, since every later turn sends it again. */
import { bytes } from './format.js';
import type { Attachment } from './records.js';

const LONGEST_SIDE = 2048;
const JPEG_QUALITY = 0.85;
/** A PNG or JPEG within this size and the longest side is sent as it is, so that a screenshot stays sharp. */
const UNCHANGED_BYTES = 2 ** 20;
/** The server's own limit is usually lower. This one keeps a dropped video from exhausting the tab. */
const LARGEST_FILE = 100 * 2 ** 20;

function dataUrlOf(blob: Blob): Promise<string> {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = (): void => resolve(reader.result as string);
    reader.onerror = (): void => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}

async function shrunk(file: File): Promise<Blob> {
  // The bitmap is upright by the file's EXIF tag.
  const bitmap = await createImageBitmap(file);
  try {
    const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
    if (scale === 1 && file.size <= UNCHANGED_BYTES && /^image\/(png|jpeg)$/.test(file.type)) return file;
    const scaled = (side: number): number => Math.max(1, Math.round(side * scale));
    const canvas = new OffscreenCanvas(scaled(bitmap.width), scaled(bitmap.height));
    const context = canvas.getContext('2d') as OffscreenCanvasRenderingContext2D;
    context.fillStyle = '#fff';
    context.fillRect(0, 0, canvas.width, canvas.height);
    context.imageSmoothingQuality = 'high';
    context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
    return await canvas.convertToBlob({ type: 'image/jpeg', quality: JPEG_QUALITY });
  } finally {
    bitmap.close();
  }
}

/** Rejects with a message for the reader. Whether another file is text or a PDF, the server decides by its bytes. */
export async function readAttachment(file: File, canSee: boolean): Promise<Attachment> {
  const { name, size, type } = file;
  const kind = type.startsWith('image/') && type !== 'image/svg+xml' ? 'image' : 'file';
  if (kind === 'image' && !canSee) throw new Error('This model does not read images.');
  if (size === 0) throw new Error(`${name} is empty.`);
  if (size > LARGEST_FILE) throw new Error(`${name} is too large, at ${bytes(size)}.`);
  try {
    return { kind, name, url: await dataUrlOf(kind === 'image' ? await shrunk(file) : file) };
  } catch {
    throw new Error(`${name} cannot be read${kind === 'image' ? ' as an image' : ''}.`);
  }
}
