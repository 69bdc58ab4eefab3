/** The real SmolVLM-256M, on one tile for each picture. */
import sharp, { type Sharp } from 'sharp';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { realModel } from '../support/real-model.js';
import { type Server, serve, user } from '../support/server/serve.js';
import { asImage, type Drawing, dataUrl, imagePart, storedAs, textPart } from './pictures.js';

const path = await realModel('HuggingFaceTB/SmolVLM-256M-Instruct');

const VISIBLE_TOKEN = 1000;

/** Strokes in a box of 6 by 10, so that no font is needed. */
const LETTERS: Record<string, string> = {
  A: 'M0 10 3 0 6 10M1.2 7H4.8',
  E: 'M6 0H0V10H6M0 5H5',
  H: 'M0 0V10M6 0V10M0 5H6',
  L: 'M0 0V10H6',
  K: 'M0 0V10M6 0 0 6M2 4 6 10',
  P: 'M0 10V0H3.3A2.7 2.7 0 0 1 3.3 5.4H0',
};

async function sign(word: string, colour: string): Promise<Drawing> {
  const letters = [...word].map(
    (letter, at) => `<path transform="translate(${7.5 + 9.6 * at} 14)" d="${LETTERS[letter]}"/>`,
  );
  const drawing =
    '<svg xmlns="http://www.w3.org/2000/svg" width="500" height="380" viewBox="0 0 50 38">' +
    `<rect width="50" height="38" fill="${colour}"/>` +
    `<g fill="none" stroke="white" stroke-width="1.5" stroke-linecap="round" stroke-linejoin="round">${letters.join('')}</g></svg>`;
  return { width: 500, height: 380, data: await sharp(Buffer.from(drawing)).removeAlpha().raw().toBuffer() };
}

describe.skipIf(!path)('SmolVLM-256M', () => {
  let server: Server;
  beforeAll(async () => {
    server = await serve([path, '--max-image-tokens', '64', '--kv-memory', '256MiB']);
  });
  afterAll(() => server?.stop());

  const answer = async (image: Sharp, question: string) => {
    const { data, info } = await image.clone().toBuffer({ resolveWithObject: true });
    const messages = [user([imagePart(dataUrl(data, `image/${info.format}`)), textPart(question)])];
    const { content } = (await server.chat({ messages, temperature: 0, max_tokens: 24 })).choices[0].message;
    expect(content).toMatch(/^\S/);
    return content.toLowerCase();
  };
  const expectSign = async (image: Sharp, word: string, colour: string) => {
    expect(await answer(image, 'What word is written in the image?')).toContain(word);
    expect(await answer(image, 'What color is the background?')).toContain(colour);
  };

  test.each(['png', 'jpeg', 'webp', 'gif'] as const)('reads a sign sent as %s', async (format) => {
    await expectSign(asImage(await sign('HELP', '#d00000')).toFormat(format), 'help', 'red');
  });

  test.each([1, 2, 3, 4, 5, 6, 7, 8])('reads a JPEG in EXIF orientation %i', async (orientation) => {
    await expectSign(storedAs(await sign('HELP', '#00a000'), orientation).jpeg(), 'help', 'green');
  });

  test('answers otherwise for another picture of the same size', async () => {
    await expectSign(asImage(await sign('HELP', '#d00000')).png(), 'help', 'red');
    await expectSign(asImage(await sign('LAKE', '#0030d0')).png(), 'lake', 'blue');
  });

  test('keeps another stream flowing while it encodes', async () => {
    const stream = await server.chat({
      messages: [user('Count.')],
      max_tokens: 4000,
      // A model that is past its end writes only control tokens, which make no chunks.
      logit_bias: { [VISIBLE_TOKEN]: 100 },
      stream: true,
      logprobs: true,
      speculate: false,
    });
    const chunks = stream[Symbol.asyncIterator]();
    await chunks.next();
    const before = (await server.workerStats()).encodedPictures;
    const answered = answer(asImage(await sign('LEAP', '#806000')).png(), 'What word is written in the image?');
    // Only tokens that come once the request is in the engine, and before its picture is done, are counted.
    let [tokens, isEncoding] = [0, false];
    for (let stats = await server.workerStats(); stats.encodedPictures === before; stats = await server.workerStats()) {
      const { value } = await chunks.next();
      if (isEncoding) tokens += value.choices[0].logprobs?.content.length ?? 0;
      isEncoding = stats.running === 2;
    }
    stream.controller.abort();
    expect(await answered).toContain('leap');
    // At least one for each layer.
    expect(tokens).toBeGreaterThan(12);
  });
});
