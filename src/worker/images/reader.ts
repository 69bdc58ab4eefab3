/** Checks images, and prepares their pixels for the tower when the engine asks. */
import { createHash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import type { ImageLayout, Size, View, Vision } from '../../../models/vision/spec.js';
import type { Image } from '../../../proto/generated/worker.js';
import { InvalidImage } from '../errors.js';
import { crop, type Pixels, resize } from './resize.js';

export interface ImageLimits {
  maxImageBytes: number;
  maxImagePixels: number;
}

export interface KnownImage {
  file: Buffer;
  digest: string;
  layout: ImageLayout;
}

const REMEMBERED_LAYOUTS = 4096;

export class ImageReader {
  /** Clients resend their history, whose images then cost a hash and no more. */
  private readonly layouts = new LRUCache<string, ImageLayout>({ max: REMEMBERED_LAYOUTS });
  private lastDecoding: Promise<unknown> = Promise.resolve();
  /** The tiles of one image are asked for one after another. */
  private latest?: { digest: string; pixels: Pixels };

  /** Known once an image has been checked. Saved KV outlives an update of the library, whose pixels can differ. */
  decoder = '';

  constructor(
    private readonly vision: Vision,
    private readonly limits: ImageLimits,
    readonly placeholderId: number,
  ) {}

  rowsOf({ width, height }: Size): number {
    const { patchSize, merge } = this.vision.tower;
    return (width * height) / (patchSize * merge) ** 2;
  }

  /** Throws `InvalidImage` unless the whole file decodes and the tower can take it. */
  async check({ encoding, data }: Image, signal?: AbortSignal): Promise<KnownImage> {
    if (encoding !== 'base64') throw new InvalidImage('its encoding is not "base64"');
    const { maxImageBytes } = this.limits;
    const file = Buffer.from(data, 'base64');
    if (file.length === 0) throw new InvalidImage('it is empty');
    if (file.length > maxImageBytes) throw new InvalidImage(`it is over the ${maxImageBytes}-byte limit`);
    const digest = createHash('sha256').update(file).digest('hex');
    const layout = this.layouts.get(digest) ?? this.layOut(await this.decode(file, signal));
    this.layouts.set(digest, layout);
    return { file, digest, layout };
  }

  async pixelsOf({ file, digest, layout }: KnownImage, view: View, signal?: AbortSignal): Promise<Uint8Array> {
    let pixels = this.latest?.digest === digest ? this.latest.pixels : undefined;
    if (!pixels) {
      pixels = await this.decode(file, signal);
      for (const size of layout.resizes) pixels = await resize(pixels, size, layout.filter, signal);
      this.latest = { digest, pixels };
    }
    const { corner } = view;
    return (corner ? crop(pixels, corner.left, corner.top, view) : await resize(pixels, view, layout.filter, signal))
      .data;
  }

  private layOut({ width, height }: Size): ImageLayout {
    const { tower, recipe } = this.vision;
    if (recipe.mostRatio && Math.max(width / height, height / width) > recipe.mostRatio) {
      throw new InvalidImage(`at ${width} by ${height} pixels, one side is over ${recipe.mostRatio} times the other`);
    }
    const layout = recipe.layOut({ width, height });
    if (layout.pieces.every((piece) => typeof piece === 'string' || this.rowsOf(piece) <= tower.mostRows))
      return layout;
    throw new InvalidImage(`at ${width} by ${height} pixels it is too thin to fit in ${tower.mostRows} tokens`);
  }

  /** One at a time, since each can take hundreds of megabytes. The library loads on first use. */
  private decode(file: Buffer, signal?: AbortSignal): Promise<Pixels> {
    const decoding = this.lastDecoding.then(async () => {
      signal?.throwIfAborted();
      const { decodeImage, DECODER } = await import('./decode.js');
      this.decoder = DECODER;
      return decodeImage(file, this.limits.maxImagePixels);
    });
    const forget = (): void => {};
    this.lastDecoding = decoding.then(forget, forget);
    return decoding;
  }
}
