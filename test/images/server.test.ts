/** A tiny Muse Glimmer with its projector and its DFlash draft, behind the real server. */
import { once } from 'node:events';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { crc32 } from 'node:zlib';
import Anthropic from '@anthropic-ai/sdk';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { scratchFolders } from '../checkpoint/scratch.js';
import { type Server, serve, user } from '../support/server/serve.js';
import { tinyDraftFiles } from '../support/tiny-draft.js';
import { tinyVisionGgufs } from '../support/tiny-vision.js';
import { asImage, dataUrl, imagePart, noisy, png, textPart } from './pictures.js';

const scratch = scratchFolders();
const model = scratch({ ...tinyVisionGgufs('muse'), ...tinyDraftFiles({ layout: 'gguf' }) });
const start = (...flags: string[]) => serve([model, '--threads', '1', '--kv-memory', '32MiB', ...flags]);

/** Each is 3 by 5 cells, between two markers. */
const IMAGE_TOKENS = 17;
const [file, other] = await Promise.all([png(noisy(140, 84)), png(noisy(140, 84, 'other'))]);
const url = dataUrl(file);
const ask = (...parts: object[]) => [user([textPart('Is '), ...parts, textPart(' ripe?')])];
const call = { id: 'c1', type: 'function', function: { name: 'look', arguments: '{}' } };
const withResult = (content: unknown) => [
  user('Look'),
  { role: 'assistant', tool_calls: [call] },
  { role: 'tool', tool_call_id: 'c1', content },
];

let server: Server;
/** It reuses nothing, guesses nothing, and takes only the strict forms. */
let plain: Server;
beforeAll(async () => {
  [server, plain] = await Promise.all([
    start('--draft-length', '4', '--max-images', '3', '--max-image-bytes', '60000'),
    start('--no-warm-resume', '--no-speculate', '--image-policy', 'strict', '--max-image-pixels', '20000'),
  ]);
});
afterAll(() => Promise.all([server?.stop(), plain?.stop()]));

const tokensOf = async (messages: object[], on = server) =>
  (await on.chat({ messages, max_tokens: 1 })).usage.prompt_tokens;

test('one name starts the model, its projector and its draft', () => {
  expect(server.stdout.join('\n')).toMatch(
    /DFlash draft dflash-tiny-F32[\s\S]*Vision +mmproj-tiny-F32; up to 4096 tokens/,
  );
});

test('the oldest images of a history give way to the limit, and the conversation goes on', async () => {
  const turn = [...ask(imagePart(dataUrl(other))), { role: 'assistant', content: 'Yes.' }];
  const [three, four] = [2, 3].map((turns) => [...Array(turns).fill(turn).flat(), ...ask(imagePart(dataUrl(other)))]);
  const note = textPart('[An older image was left out here, because the conversation has too many.]');
  const small = await start('--max-images', '3');
  try {
    expect(await tokensOf(four, small)).toBe(await tokensOf([...ask(note), turn[1], ...three], small));
  } finally {
    await small.stop();
  }
});

test('a session with an image has the same bits cold and warm, and the image is read once', async () => {
  const converse = async (on: Server) => {
    const messages = ask(imagePart(url));
    const replies = [];
    for (const question of ['Why?', 'And then?', '']) {
      const settings = {
        session_id: 'fruit',
        max_tokens: 12,
        temperature: 0.7,
        seed: 3,
        logprobs: true,
        top_logprobs: 5,
      };
      replies.push(await on.chat({ messages, ...settings }));
      messages.push(replies.at(-1).choices[0].message, user(question));
    }
    return replies;
  };
  const [warm, cold] = [await converse(server), await converse(plain)];
  expect(warm.map(({ choices }) => choices)).toEqual(cold.map(({ choices }) => choices));
  expect(warm.every(({ choices }) => choices[0].logprobs.content.length > 0)).toBe(true);
  const cached = (replies: typeof warm) => replies.map(({ usage }) => usage.prompt_tokens_details.cached_tokens);
  expect(cached(cold)).toEqual([0, 0, 0]);
  expect(cached(warm)).toEqual([0, ...warm.slice(0, 2).map(({ usage }) => usage.total_tokens - 1)]);
  expect(JSON.stringify(warm[1].timings)).toMatch(/"draft\w*":[1-9]/);
  expect((await server.workerStats()).encodedPictures).toBe(1);
});

test('another image of the same size is another prompt from its first row on', async () => {
  const read = (image: Buffer) =>
    server.chat({ messages: ask(imagePart(dataUrl(image))), max_tokens: 1, temperature: 0, logprobs: true });
  const [seen, swapped] = [await read(file), await read(other)];
  expect(swapped.usage.prompt_tokens).toBe(seen.usage.prompt_tokens);
  expect(swapped.choices[0].logprobs).not.toEqual(seen.choices[0].logprobs);
  // The rows, the closing marker, " ripe?" letter by letter, and five tokens of the template.
  expect(swapped.usage.prompt_tokens - swapped.usage.prompt_tokens_details.cached_tokens).toBe(15 + 1 + 6 + 5);
});

test('all three APIs give the same prompt for an image in a message, and in a tool result', async () => {
  const anthropic = new Anthropic({ baseURL: server.url, apiKey: 'unused', maxRetries: 0 });
  const block = { type: 'image', source: { type: 'base64', media_type: 'image/png', data: file.toString('base64') } };
  const inputs = [
    { type: 'input_text', text: 'Is ' },
    { type: 'input_image', image_url: url, detail: 'high' },
    { type: 'input_text', text: ' ripe?' },
  ];
  const blocks = [textPart('Is '), block, textPart(' ripe?')];
  const forms = [
    { chat: (content: unknown) => [user(content)], responses: [user(inputs)], messages: [user(blocks)] },
    {
      chat: withResult,
      responses: [
        user('Look'),
        { type: 'function_call', call_id: 'c1', name: 'look', arguments: '{}' },
        { type: 'function_call_output', call_id: 'c1', output: inputs },
      ],
      messages: [
        user('Look'),
        { role: 'assistant', content: [{ type: 'tool_use', id: 'c1', name: 'look', input: {} }] },
        user([{ type: 'tool_result', tool_use_id: 'c1', content: blocks }]),
      ],
    },
  ];
  for (const { chat, responses, messages } of forms) {
    const tokens = await tokensOf(chat(ask(imagePart(url))[0].content));
    expect(tokens).toBe((await tokensOf(chat('Is  ripe?'))) + IMAGE_TOKENS);
    const response = await server.client.responses.create({ input: responses, max_output_tokens: 16 });
    expect(response.usage).toMatchObject({ input_tokens: tokens, input_tokens_details: { cached_tokens: tokens - 1 } });
    const message = await anthropic.messages.create({ model: 'any', messages, max_tokens: 1 });
    expect(message.usage).toMatchObject({ input_tokens: 1, cache_read_input_tokens: tokens - 1 });
    expect(await anthropic.messages.countTokens({ model: 'any', messages })).toEqual({ input_tokens: tokens });
  }
});

test("the placeholder's spelling stays text beside an image", async () => {
  const spelled = await tokensOf([user([textPart('<|patch|>'), imagePart(url), textPart('<|patch|>')])]);
  expect(spelled).toBe((await tokensOf([user([imagePart(url)])])) + 2 * '<|patch|>'.length);
});

/** Only its header claims the size, so a decoder that went on would fail in another way. */
function claiming(width: number, height: number) {
  const bytes = Buffer.from(file);
  bytes.writeUInt32BE(width, 16);
  bytes.writeUInt32BE(height, 20);
  bytes.writeUInt32BE(crc32(bytes.subarray(12, 29)), 29);
  return bytes;
}

const refusalOf = (param: string, cause: string) => ({
  status: 400,
  code: 'invalid_image',
  param,
  message: expect.stringMatching(new RegExp(`${param.replace(/[[\].]/g, '\\$&')}.*${cause}`)),
});

describe('an image is refused', () => {
  test.each([
    [imagePart('data:image/png;base64,'), 'is empty'],
    [imagePart('data:image/png;base64,iVBOR*w0K'), 'not base64'],
    [imagePart('data:image/png,abcd'), 'no ";base64"'],
    [imagePart(dataUrl(Buffer.from('<svg xmlns="http://www.w3.org/2000/svg"/>'))), 'not a PNG, JPEG'],
    [imagePart(dataUrl(file.subarray(0, 9000))), 'cannot be decoded'],
    [imagePart(dataUrl(claiming(50_000, 50_000))), '50000 by 50000 pixels are over the limit'],
    [{ type: 'image_url' }, 'no image_url.url'],
    [{ type: 'image_url', image_url: {} }, 'no image_url.url'],
    [{ ...textPart('a'), image_url: { url } }, 'the type "text"'],
  ])('under both policies, but for history under openai (%#)', async (part, cause) => {
    for (const on of [server, plain]) {
      expect(await on.refusal({ messages: ask(part) })).toMatchObject(refusalOf('messages[0].content[1]', cause));
    }
    const history = [...ask(part), { role: 'assistant', content: 'Hm.' }, user('Go on')];
    expect(await plain.refusal({ messages: history })).toMatchObject(refusalOf('messages[0].content[1]', cause));
    const noted = `Is ${part.text ?? ''}[An image was left out here, because it could not be read.] ripe?`;
    expect(await tokensOf(history)).toBe(await tokensOf(history.with(0, user(noted))));
  });

  test('if it is a URL or a path, which nothing opens', async () => {
    let requests = 0;
    const host = createServer((_, response) => response.end(file, () => requests++)).listen(0, '127.0.0.1');
    await once(host, 'listening');
    const path = join(scratch({ 'a.png': file }), 'a.png');
    for (const address of [`http://127.0.0.1:${host.address().port}/a.png`, `file://${path}`, path]) {
      const cause = 'nothing is ever fetched';
      expect(await server.refusal({ messages: ask(imagePart(address)) })).toMatchObject(
        refusalOf('messages[0].content[1]', cause),
      );
      const input = [user([{ type: 'input_image', image_url: address }])];
      expect(await server.refusal({ input }, {}, '/v1/responses')).toMatchObject(
        refusalOf('input[0].content[0]', cause),
      );
    }
    host.close();
    expect(requests).toBe(0);
  });

  test('past a limit', async () => {
    const thin = await asImage({ width: 65_000, height: 1, data: Buffer.alloc(195_000) })
      .png()
      .toBuffer();
    const small = await start('--max-image-tokens', '64');
    const refusals = [
      [server, ask(imagePart(dataUrl(Buffer.concat([file], 60_001)))), 1, '60000-byte limit'],
      [server, ask(...Array(4).fill(imagePart(url))), 4, 'limit of 3 \\(--max-images'],
      [server, ask(imagePart(dataUrl(claiming(1, 70_000)))), 1, 'limit for a side'],
      [plain, ask(imagePart(dataUrl(await png(noisy(150, 150))))), 1, 'limit of 20000 \\(--max-image-pixels'],
      [small, ask(imagePart(dataUrl(thin))), 1, 'too thin to fit in 64 tokens'],
    ] as const;
    try {
      for (const [on, messages, at, cause] of refusals) {
        expect(await on.refusal({ messages })).toMatchObject(refusalOf(`messages[0].content[${at}]`, cause));
      }
    } finally {
      await small.stop();
    }
  });

  test('under strict alone', async () => {
    const webp = dataUrl(await asImage(noisy(30, 30)).webp().toBuffer(), 'image/webp');
    const refusals = [
      [ask(imagePart(url), imagePart(url)), 'messages[0].content[2]', 'Only one'],
      [withResult([imagePart(url)]), 'messages[2].content[0]', 'Only one'],
      [ask({ type: 'image_url', image_url: { url, detail: 'low' } }), 'messages[0].content[1]', '"detail"'],
      [ask({ ...imagePart(url), cache_control: {} }), 'messages[0].content[1]', '"cache_control"'],
      [ask({ type: 'image_url', image_url: url }), 'messages[0].content[1]', 'bare string'],
      [ask(imagePart(webp)), 'messages[0].content[1]', 'only a PNG'],
      [ask(imagePart(dataUrl(file, 'image/jpeg'))), 'messages[0].content[1]', 'only a PNG'],
    ] as const;
    for (const [messages, param, cause] of refusals) {
      expect(await plain.refusal({ messages })).toMatchObject(refusalOf(param, cause));
      expect((await server.post('/v1/chat/completions', { messages, max_tokens: 1 })).status).toBe(200);
    }
  });
});
