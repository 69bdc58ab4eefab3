/** Pictures that the tests draw, and the parts that carry them. */
import sharp from 'sharp';
import { seededRandom } from '../support/tiny/values.js';

export interface Drawing {
  width: number;
  height: number;
  data: Buffer;
}

/** Hard edges, which make a Lanczos filter overshoot, over noise. */
export function noisy(width: number, height: number, seed = 'picture'): Drawing {
  const random = seededRandom(seed);
  const data = Buffer.alloc(3 * width * height).map((_, at) => {
    const [x, y] = [Math.floor(at / 3) % width, Math.floor(at / 3 / width)];
    return (Math.floor(x / 11) + Math.floor(y / 7) + (at % 3)) % 3 === 0 ? 255 : 160 * random() * random();
  });
  return { width, height, data: Buffer.from(data) };
}

export const asImage = ({ width, height, data }: Drawing) => sharp(data, { raw: { width, height, channels: 3 } });
export const png = (drawing: Drawing) => asImage(drawing).png().toBuffer();
export const dataUrl = (file: Buffer, type = 'image/png') => `data:${type};base64,${file.toString('base64')}`;
export const imagePart = (url: string) => ({ type: 'image_url', image_url: { url } });
export const textPart = (text: string) => ({ type: 'text', text });

/** For each EXIF orientation, the side on which the file's first row is shown, and that of its first column. */
const SIDES = ['TL', 'TR', 'BR', 'BL', 'LT', 'RT', 'RB', 'LB'];

/** An image with this orientation tag, stored so that a viewer shows the drawing. */
export function storedAs({ width, height, data }: Drawing, orientation: number) {
  const sides = SIDES[orientation - 1];
  const isTurned = orientation > 4;
  const stored = { width: isTurned ? height : width, height: isTurned ? width : height, data: Buffer.from(data) };
  for (let at = 0; at < width * height; at++) {
    const [x, y] = [at % width, Math.floor(at / width)];
    const across = sides.includes('L') ? x : width - 1 - x;
    const down = sides.includes('T') ? y : height - 1 - y;
    const target = isTurned ? across * height + down : down * width + across;
    for (let channel = 0; channel < 3; channel++) stored.data[3 * target + channel] = data[3 * at + channel];
  }
  return asImage(stored).withMetadata({ orientation });
}
