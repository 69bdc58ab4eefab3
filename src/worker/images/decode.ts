/** From a file's bytes to the picture that a person would see. */
import sharp, { type Sharp } from 'sharp';
import { InvalidImage, messageOf } from '../errors.js';
import type { Pixels } from './resize.js';

/** Above all not SVG, which can name other files. */
const LOADERS = ['Png', 'Jpeg', 'Webp', 'Nsgif', 'Tiff', 'Heif'].map((name) => `VipsForeignLoad${name}Buffer`);
/** That of JPEG and GIF. Resizing a longer and very thin image would take far more memory than its pixels. */
const LONGEST_SIDE = 65_535;

/** The versions of sharp and of each codec in it. */
export const DECODER: string = JSON.stringify(sharp.versions);

sharp.block({ operation: ['VipsForeignLoad'] });
sharp.unblock({ operation: LOADERS });
sharp.cache(false);
// The engine has the other cores.
sharp.concurrency(1);

/** Viewers show a file that draws only warnings, and so many real files draw them. */
const open = (file: Buffer): Sharp => sharp(file, { failOn: 'error', limitInputPixels: false, autoOrient: true });

function undecodable(error: unknown): never {
  throw new InvalidImage(`it cannot be decoded (${messageOf(error).trim().split('\n')[0]})`);
}

/** Upright, in sRGB, and on white. Of an animation it is the first frame. */
export async function decodeImage(file: Buffer, maxPixels: number): Promise<Pixels> {
  const { width, height, channels } = await open(file).metadata().catch(undecodable);
  if (width * height > maxPixels) {
    throw new InvalidImage(`its ${width} by ${height} pixels are over the limit of ${maxPixels} (--max-image-pixels)`);
  }
  if (Math.max(width, height) > LONGEST_SIDE) {
    throw new InvalidImage(`it has ${width} by ${height} pixels, and the limit for a side is ${LONGEST_SIDE}`);
  }
  const flat = open(file).flatten({ background: '#fff' }).toColourspace('srgb').raw({ depth: 'uchar' });
  const { data, info } = await flat.toBuffer({ resolveWithObject: true }).catch(undecodable);
  // The bands that a TIFF has beside its grey or its colours are passed through.
  if (info.channels !== 3) throw new InvalidImage(`its ${channels} channels are not those of a grey or colour picture`);
  return { width: info.width, height: info.height, data };
}
