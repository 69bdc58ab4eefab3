import fc from 'fast-check';
import sharp from 'sharp';
import { describe, expect, test } from 'vitest';
import { RefusedImage, readDataUrl } from '../../src/turn/images/data-url.js';
import { decodeImage } from '../../src/worker/images/decode.js';
import { asImage, dataUrl, noisy, png, storedAs } from './pictures.js';

const decode = (file: Buffer) => decodeImage(file, 64e6);
const filled = (background: object | string, channels: 3 | 4 = 3) =>
  sharp({ create: { width: 16, height: 8, channels, background } });

describe('the tower sees an image', () => {
  const drawing = noisy(13, 7);

  test.each([1, 2, 3, 4, 5, 6, 7, 8])('upright, in orientation %i', async (orientation) => {
    for (const stored of [
      storedAs(drawing, orientation).png(),
      storedAs(drawing, orientation).webp({ lossless: true }),
    ]) {
      expect(await decode(await stored.toBuffer())).toEqual(drawing);
    }
  });

  const orange = { r: 200, g: 100, b: 30 };
  test.each([
    ['transparent', filled({ ...orange, alpha: 0 }, 4).png(), [255, 255, 255]],
    ['half transparent', filled({ ...orange, alpha: 0.5 }, 4).png(), [227, 177, 142]],
    ['transparent in a GIF', filled({ ...orange, alpha: 0 }, 4).gif(), [255, 255, 255]],
    [
      'transparent in 16 bits',
      filled({ ...orange, alpha: 0 }, 4)
        .toColourspace('rgb16')
        .png(),
      [255, 255, 255],
    ],
    ['grey', filled('#505050').toColourspace('b-w').png(), [80, 80, 80]],
    ['grey and transparent', filled('#50505000', 4).toColourspace('b-w').png(), [255, 255, 255]],
    ['in 16 bits', filled(orange).toColourspace('rgb16').png(), [200, 100, 30]],
    ['in Display P3', filled(orange).withIccProfile('p3').png(), [200, 100, 30]],
    ['in CMYK', filled('#b48c78').withIccProfile('cmyk').toColourspace('cmyk').jpeg(), [180, 140, 120]],
    ['in a TIFF', filled(orange).tiff(), [200, 100, 30]],
    ['in an AVIF', filled(orange).avif({ quality: 90, effort: 0 }), [200, 100, 30]],
  ])('in sRGB and on white where it is %s', async (_, image, colour) => {
    const { data, width, height } = await decode(await image.toBuffer());
    expect([width, height, data.length]).toEqual([16, 8, 384]);
    // The way through CMYK and back costs 7 levels.
    expect(Math.max(...data.map((value, at) => Math.abs(value - colour[at % 3])))).toBeLessThan(9);
  });

  test('as its first frame', async () => {
    const frames = await Promise.all(['#f00', '#00f'].map((colour) => filled(colour).png().toBuffer()));
    const { data, height } = await decode(
      await sharp(frames, { join: { animated: true } })
        .gif()
        .toBuffer(),
    );
    expect([height, ...data.subarray(-3)]).toEqual([8, 255, 0, 0]);
  });
});

test('a file that is cut short is refused, and so is SVG', async () => {
  for (const format of ['png', 'jpeg', 'webp', 'gif'] as const) {
    const file = await asImage(noisy(99, 99)).toFormat(format).toBuffer();
    await expect(decode(file.subarray(0, file.length >> 1)), format).rejects.toThrow('it cannot be decoded');
  }
  const drawing = Buffer.from('<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>');
  await expect(decode(drawing)).rejects.toThrow('it cannot be decoded');
});

test('a TIFF of four bands that are not colours is refused, as a satellite would take it', async () => {
  const pixels = Buffer.alloc(28 * 28 * 4, 200);
  const header = Buffer.alloc(128);
  // By their numbers: width, height, bits, a grey scale, where the pixels are, bands, and the pixels' bytes.
  const tags = Object.entries({ 256: 28, 257: 28, 258: 8, 262: 1, 273: header.length, 277: 4, 279: pixels.length });
  header.write('II*\0\x08');
  header.writeUInt16LE(tags.length, 8);
  for (const [index, [tag, value]] of tags.entries()) {
    Buffer.from(Uint16Array.of(Number(tag), 3, 1, 0, value).buffer).copy(header, 10 + 12 * index);
  }
  await expect(decode(Buffer.concat([header, pixels]))).rejects.toThrow('its 4 channels are not those of');
});

test('base64 in the forms that clients send gives the same bytes, or under strict a refusal', async () => {
  const start = (await png(noisy(2, 2))).subarray(0, 12);
  const forms: Array<(url: string) => string> = [
    (url) => url.replace('image/png', 'image/jpg'),
    (url) => url.replace('data:image/png;base64', ' DATA:application/octet-stream;name=a.png;BASE64'),
    (url) => url.replace('image/png', ''),
    (url) => `${url.replace(/.{40}/g, '$&\r\n')}\n`,
    (url) => url.replace(/,.*/, (data) => data.replaceAll('+', '-').replaceAll('/', '_').replaceAll('=', '')),
    (url) => url.replace(/,(.*)/, (_, data) => `,${encodeURIComponent(data)}`),
  ];
  const property = fc.property(fc.uint8Array({ maxLength: 60 }), fc.constantFrom(...forms), (rest, form) => {
    const file = Buffer.concat([start, rest]);
    const [plain, sent] = [dataUrl(file), form(dataUrl(file))];
    const image = { encoding: 'base64', mimeType: 'image/png', data: file.toString('base64') };
    expect([readDataUrl(plain, 'strict', file.length), readDataUrl(sent, 'openai', file.length)]).toEqual([
      image,
      image,
    ]);
    expect(() => readDataUrl(sent, 'openai', file.length - 1)).toThrow(`${file.length - 1}-byte limit`);
    if (sent !== plain) expect(() => readDataUrl(sent, 'strict', 999)).toThrow(RefusedImage);
  });
  fc.assert(property, { seed: 7, numRuns: 200 });
});
