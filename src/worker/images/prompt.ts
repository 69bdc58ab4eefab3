/** Encodes a prompt with images: each becomes the tokens of its layout, and a picture for every run of the tower. */
import { createHash } from 'node:crypto';
import type { View } from '../../../models/vision/spec.js';
import type { Prompt, Segment } from '../../../proto/generated/worker.js';
import type { EnginePicture } from '../addon.js';
import { InvalidImage } from '../errors.js';
import type { EncodedPrompt, EncodeOptions, PromptEncoder } from '../tokenizer/prompt-encoder.js';
import type { ImageReader, ImageSource, KnownImage } from './reader.js';

export interface PromptPicture extends EnginePicture {
  pixels(source?: ImageSource, signal?: AbortSignal): Promise<Uint8Array>;
}

export interface IllustratedPrompt extends EncodedPrompt {
  pictures: PromptPicture[];
}

export function requireVision(images: ImageReader | undefined): ImageReader {
  if (images) return images;
  throw new InvalidImage('this model has no vision');
}

function pictureOf(images: ImageReader, image: KnownImage, view: View): Omit<PromptPicture, 'position'> {
  const source = JSON.stringify([image.reference.digest, images.decoder, image.layout.resizes, view]);
  return {
    rows: images.rowsOf(view),
    width: view.width,
    height: view.height,
    key: new Uint32Array(Uint8Array.from(createHash('sha256').update(source).digest()).buffer),
    pixels: (files, signal) => images.pixelsOf(image, view, files, signal),
  };
}

export async function encodeWithImages(
  model: { encoder: PromptEncoder; images?: ImageReader },
  prompt: Prompt,
  options: EncodeOptions,
): Promise<IllustratedPrompt> {
  const segments: Segment[] = [];
  const byIds = new Map<ArrayLike<number>, Omit<PromptPicture, 'position'>>();
  for (const segment of prompt.segments) {
    if (segment.content?.$case !== 'image') {
      segments.push(segment);
      continue;
    }
    const images = requireVision(model.images);
    const image = await images.check(segment.content.value, options.signal);
    segments.push({ ...segment, content: undefined });
    for (const piece of image.layout.pieces) {
      if (typeof piece === 'string') {
        segments.push({ content: { $case: 'templateText', value: piece } });
      } else {
        const ids = new Array<number>(images.rowsOf(piece)).fill(images.placeholderId);
        byIds.set(ids, pictureOf(images, image, piece));
        segments.push({ content: { $case: 'ids', value: { ids } } });
      }
    }
  }
  const pictures: PromptPicture[] = [];
  const onPlaced = (ids: ArrayLike<number>, position: number): void => {
    const picture = byIds.get(ids);
    if (picture) pictures.push({ ...picture, position });
  };
  return { ...(await model.encoder.encode({ ...prompt, segments }, { ...options, onPlaced })), pictures };
}
