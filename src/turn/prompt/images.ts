/** Carries images through a chat template as marks. */
import { type Json, jsonObject } from '../json.js';
import { IMAGE_MARK, imageMark } from '../template/marks.js';

export interface ImagePlace {
  message: number;
  offset: number;
}

/** The texts of the messages that have images, each with its marks. An image is numbered by its place in the list. */
export function markImages(textOf: (message: number) => string, places: ImagePlace[]): Map<number, string> {
  const marked = new Map<number, string>();
  for (const [number, { message, offset }] of [...places.entries()].reverse()) {
    const text = marked.get(message) ?? textOf(message);
    marked.set(message, text.slice(0, offset) + imageMark(number) + text.slice(offset));
  }
  return marked;
}

/** Marked text as a list of parts, in which each image is followed by its mark. Other text stays a string. */
export function asParts(content: string): Json {
  const pieces = content.split(new RegExp(`(?=${IMAGE_MARK})`));
  const startsWithMark = new RegExp(`^${IMAGE_MARK}`);
  if (!pieces.some((text) => startsWithMark.test(text))) return content;
  return pieces.flatMap((text) => [
    ...(startsWithMark.test(text) ? [jsonObject({ type: 'image' })] : []),
    jsonObject({ type: 'text', text }),
  ]);
}

/**
 * A template may frame an image in a way of its own, so it gets lists of parts first. If it then fails to write the
 * placeholder for each, it gets plain text, where the marks alone stand for the images.
 */
export function renderWithImages(render: (inParts: boolean) => string, placeholder: string, count: number): string {
  try {
    const pieces = render(true).split(new RegExp(`(?=${IMAGE_MARK})`));
    const last = pieces.pop() ?? '';
    if (pieces.length === count && pieces.every((text) => text.endsWith(placeholder))) {
      return pieces.map((text) => text.slice(0, -placeholder.length)).join('') + last;
    }
  } catch {
    // An error that has another cause comes again below.
  }
  return render(false);
}
