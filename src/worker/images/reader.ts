/** Checks images, and prepares their pixels for the tower when the engine asks. */

import { createHash } from 'node:crypto';
import { closeSync, openSync } from 'node:fs';
import { devNull } from 'node:os';
import { LRUCache } from 'lru-cache';
import type { ImageLayout, Size, View, Vision } from '../../../models/vision/spec.js';
import type { Image, ImageReference } from '../../../proto/generated/worker.js';
import { InvalidImage } from '../errors.js';
import { crop, type Pixels, resize } from './resize.js';

export interface ImageLimits {
  maxImageBytes: number;
  maxImagePixels: number;
}

export interface KnownImage {
  /** Absent if the prompt only referred to it. */
  file?: Buffer;
  reference: ImageReference;
  layout: ImageLayout;
}

/** Asks the caller for the image with this digest. */
export type ImageSource = (digest: string) => Promise<Image>;

const REMEMBERED_SIZES = 4096;

export class ImageReader {
  /** A caller that sends its history's files again then pays for a hash and no more. */
  private readonly sizes = new LRUCache<string, Size>({ max: REMEMBERED_SIZES });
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
  async check(image: Image, signal?: AbortSignal): Promise<KnownImage> {
    const { reference } = image;
    if (reference) {
      if (reference.width * reference.height === 0) throw new InvalidImage('its reference has no size');
      await this.loadDecoder();
      return { reference, layout: this.layOut(reference) };
    }
    const { file, digest } = this.fileOf(image);
    const { width, height } = this.sizes.get(digest) ?? (await this.decode(file, signal));
    this.sizes.set(digest, { width, height });
    return { file, reference: { digest, width, height }, layout: this.layOut({ width, height }) };
  }

  async pixelsOf(image: KnownImage, view: View, source?: ImageSource, signal?: AbortSignal): Promise<Uint8Array> {
    const { layout } = image;
    const { digest } = image.reference;
    let pixels = this.latest?.digest === digest ? this.latest.pixels : undefined;
    if (!pixels) {
      pixels = await this.decode(image.file ?? (await this.fetch(digest, source)), signal);
      for (const size of layout.resizes) pixels = await resize(pixels, size, layout.filter, signal);
      this.latest = { digest, pixels };
    }
    const { corner } = view;
    return (corner ? crop(pixels, corner.left, corner.top, view) : await resize(pixels, view, layout.filter, signal))
      .data;
  }

  private fileOf({ encoding, data }: Image): { file: Buffer; digest: string } {
    if (encoding !== 'base64') throw new InvalidImage('its encoding is not "base64"');
    const { maxImageBytes } = this.limits;
    const file = Buffer.from(data, 'base64');
    if (file.length === 0) throw new InvalidImage('it is empty');
    if (file.length > maxImageBytes) throw new InvalidImage(`it is over the ${maxImageBytes}-byte limit`);
    return { file, digest: createHash('sha256').update(file).digest('hex') };
  }

  /** KV is cached under the digest, so another file must not pass for it. */
  private async fetch(digest: string, source: ImageSource | undefined): Promise<Buffer> {
    const given = source && this.fileOf(await source(digest));
    if (given?.digest !== digest) throw new InvalidImage('its file is not the one that the prompt refers to');
    return given.file;
  }

  /** The library loads on first use. */
  private async loadDecoder(): Promise<typeof import('./decode.js')> {
    // If descriptors have run out, Node would take sharp's package.json for missing, and remember that for good.
    closeSync(openSync(devNull, 'r'));
    const library = await import('./decode.js');
    this.decoder = library.DECODER;
    return library;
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

  /** One at a time, since each can take hundreds of megabytes. */
  private decode(file: Buffer, signal?: AbortSignal): Promise<Pixels> {
    const decoding = this.lastDecoding.then(async () => {
      signal?.throwIfAborted();
      const { decodeImage } = await this.loadDecoder();
      return decodeImage(file, this.limits.maxImagePixels);
    });
    const forget = (): void => {};
    this.lastDecoding = decoding.then(forget, forget);
    return decoding;
  }
}
