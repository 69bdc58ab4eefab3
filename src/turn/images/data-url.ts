/** Reads an image out of a data URL. Nothing here or elsewhere opens any other kind of URL. */
import type { Image } from '../../../proto/generated/worker.js';
import type { ServeSettings } from '../../settings/types.js';

export type ImagePolicy = ServeSettings['imagePolicy'];

/** Its message is a clause that says why, such as "it is empty". */
export class RefusedImage extends Error {}

const SIGNATURES: Array<[type: string, start: RegExp]> = [
  ['image/png', /^\x89PNG\r\n/],
  ['image/jpeg', /^\xff\xd8\xff/],
  ['image/webp', /^RIFF.{4}WEBP/s],
  ['image/gif', /^GIF8[79]a/],
  ['image/tiff', /^(II\*\0|MM\0\*)/],
  ['image/avif', /^.{4}ftypavi[fs]/s],
];
const STRICT_HEADER = /^data:(image\/(?:png|jpeg));base64,/;
export const LOOSE_HEADER = /^\s*data:([^,]{0,256}),/i;

function typeOf(base64: string): string {
  const start = Buffer.from(base64.slice(0, 16), 'base64').toString('latin1');
  const type = SIGNATURES.find(([, signature]) => signature.test(start))?.[0];
  if (type) return type;
  throw new RefusedImage('its bytes are not a PNG, JPEG, WebP, GIF, TIFF or AVIF file');
}

export function isBase64(text: string): boolean {
  const digits = text.endsWith('==') ? text.slice(0, -2) : text.endsWith('=') ? text.slice(0, -1) : text;
  return text.length % 4 === 0 && !/[^A-Za-z0-9+/]/.test(digits);
}

/** Undoes percent escapes, line breaks, the URL-safe alphabet and lost padding. */
export function repaired(text: string): string {
  const digits = text
    .replace(/%([0-7][0-9a-f])/gi, (_, code: string) => String.fromCharCode(Number.parseInt(code, 16)))
    .replace(/\s+/g, '')
    .replaceAll('-', '+')
    .replaceAll('_', '/');
  return digits.padEnd(Math.ceil(digits.length / 4) * 4, '=');
}

export function readDataUrl(url: string, policy: ImagePolicy, maxBytes: number): Image {
  const [header, parameters = ''] = LOOSE_HEADER.exec(url) ?? [];
  if (header === undefined) throw new RefusedImage('it is not a data URL, and nothing is ever fetched or opened');
  if (!/;\s*base64\s*$/i.test(parameters)) throw new RefusedImage('its data URL has no ";base64"');
  const payload = url.slice(header.length);
  const isPlain = isBase64(payload);
  const data = isPlain || policy === 'strict' ? payload : repaired(payload);
  if (data === '') throw new RefusedImage('it is empty');
  if (!isPlain && !isBase64(data)) throw new RefusedImage('its data is not base64');
  const bytes = Buffer.byteLength(data, 'base64');
  if (bytes > maxBytes) {
    throw new RefusedImage(`its ${bytes} bytes are over the ${maxBytes}-byte limit (--max-image-bytes)`);
  }
  const mimeType = typeOf(data);
  if (policy === 'strict' && STRICT_HEADER.exec(header)?.[1] !== mimeType) {
    throw new RefusedImage('--image-policy strict takes only a PNG named image/png or a JPEG named image/jpeg');
  }
  return { encoding: 'base64', mimeType, data };
}
