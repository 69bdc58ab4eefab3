/** A history's images are sent as references, and a file follows only if the worker has no KV for it. */
import type { Image, Prompt } from '../../proto/generated/worker.js';

export function withReferences(prompt: Prompt): Prompt {
  const segments = prompt.segments.map((segment) => {
    const { content } = segment;
    if (content?.$case !== 'image' || !content.value.reference) return segment;
    return { ...segment, content: { ...content, value: { ...content.value, data: '' } } };
  });
  return { ...prompt, segments };
}

export function fileIn(prompt: Prompt | undefined, digest: string): Image | undefined {
  const images = prompt?.segments.flatMap(({ content }) => (content?.$case === 'image' ? [content.value] : []));
  return images?.find(({ reference }) => reference?.digest === digest);
}
