/** What the wire APIs share in handing images and files to the turn core, which alone decides on them. */
import type { GivenFile, GivenImage, TextMessage } from '../turn/conversation.js';
import { noteFor } from '../turn/files/wording.js';
import { IMAGE_NOTE } from '../turn/images/gate.js';

export type ContentPart = string | GivenImage | GivenFile;

/** A file as OpenAI's APIs give it. */
export interface WireFile {
  filename?: string | null;
  file_data?: string | null;
}

export const NOT_INLINE = 'its data is not in the request, and this server fetches and stores no files';

/** Some clients send every attachment as a file, images too. */
export function filePart({ filename, file_data: data }: WireFile, place: Omit<GivenImage, 'url'>): ContentPart {
  if (data && /^data:image\/(?!svg)/.test(data)) return { ...place, url: data, liberty: 'it is sent as a file' };
  const flaw = data == null ? NOT_INLINE : undefined;
  return { param: place.param, noun: 'file', name: filename ?? undefined, data: data ?? '', flaw };
}

export function unreadablePart(noun: string, param: string, code = 'invalid_value'): GivenFile {
  return { param, noun, data: '', flaw: 'the model cannot read it', code };
}

const MEDIA_PARTS = new Set(['input_audio', 'audio_url', 'input_video', 'video_url']);

/** A part of OpenAI's APIs that is audio or video, or of a type that is newer than this server. */
export function otherPart(type: string, param: string): GivenFile {
  const noun = `${type} part`;
  return MEDIA_PARTS.has(type)
    ? unreadablePart(noun, param, 'unsupported_parameter')
    : unreadablePart(noun, `${param}.type`);
}

export function joinParts(parts: ContentPart[]): Pick<TextMessage, 'content' | 'images' | 'files'> {
  let content = '';
  const images: NonNullable<TextMessage['images']> = [];
  const files: NonNullable<TextMessage['files']> = [];
  for (const part of parts) {
    if (typeof part === 'string') content += part;
    else if ('url' in part) images.push({ ...part, offset: content.length });
    else files.push({ ...part, offset: content.length, imagesBefore: images.length });
  }
  return { content, ...(images.length > 0 && { images }), ...(files.length > 0 && { files }) };
}

/** For the model's own replies, which hold no images or files. */
export function textOfPart(part: ContentPart): string {
  if (typeof part === 'string') return part;
  return 'url' in part ? IMAGE_NOTE : noteFor(part, part.flaw ?? 'a reply can hold only text');
}

export const textOfParts = (parts: ContentPart[]): string => parts.map(textOfPart).join('');
