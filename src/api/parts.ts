/** What the wire APIs share in handing images to the turn core, which alone decides on them. */
import type { GivenImage, TextMessage } from '../turn/conversation.js';
import { IMAGE_NOTE } from '../turn/images/gate.js';

export type ContentPart = string | GivenImage;

export function joinParts(parts: ContentPart[]): Pick<TextMessage, 'content' | 'images'> {
  let content = '';
  const images: NonNullable<TextMessage['images']> = [];
  for (const part of parts) {
    if (typeof part === 'string') content += part;
    else images.push({ ...part, offset: content.length });
  }
  return images.length > 0 ? { content, images } : { content };
}

/** For the model's own replies, which hold no images. */
export function textOfParts(parts: ContentPart[]): string {
  return parts.map((part) => (typeof part === 'string' ? part : IMAGE_NOTE)).join('');
}
