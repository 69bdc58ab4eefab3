/** Requests just past each default limit, and some far past it. The benchmark times them, and a test checks them. */
import { setMaxListeners } from 'node:events';
import sharp from 'sharp';
import { DEFAULT_LIMITS as limits } from '../../src/turn/limits.js';

export interface LimitCase {
  name: string;
  /** The refusal must name it. */
  flag: string;
  /** Chat Completions, if absent. */
  path?: string;
  body(): Promise<object | string> | object | string;
  /** Sent without a Content-Length. */
  isChunked?: true;
}

/** It does not end when the first message is "spin". */
export const SPINNING_TEMPLATE =
  "{% if messages[0].content == 'spin' %}{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}" +
  '{% endif %}{% for message in messages %}{{ message.content }}{% endfor %}';

const user = (content: unknown): object => ({ role: 'user', content });
const asking = (...parts: object[]): object => ({ messages: [user(parts)] });
const image = (file: Buffer): object => ({
  type: 'image_url',
  image_url: { url: `data:image/png;base64,${file.toString('base64')}` },
});
const blank = (side: number): Promise<Buffer> =>
  sharp(Buffer.alloc(side * side), { raw: { width: side, height: side, channels: 1 } })
    .toColourspace('b-w')
    .png({ compressionLevel: 1 })
    .toBuffer();

const hello = [user('Hello')];
const messages = (text: string): object[] => Array(limits.messages + 1).fill(user(text));
const tools = (shape: (name: string) => object): object[] =>
  Array.from({ length: limits.tools + 1 }, (_, at) => shape(`tool_${at}`));
const functions = tools((name) => ({ type: 'function', name }));
const tooLong = (): object => ({ messages: [user('a'.repeat(limits.bodyBytes))] });

/** The writer refuses a much larger one at once, so no known schema reaches the default time. This takes about 1 s. */
const slowSchema = {
  type: 'object',
  properties: Object.fromEntries(Array.from({ length: 1500 }, (_, at) => [`f${at}`, { type: 'string' }])),
};
export const GRAMMAR_SECONDS = '0.2';

export const SPINNING: LimitCase = {
  name: 'a template that loops',
  flag: '--template-timeout',
  body: () => ({ messages: [user('spin')] }),
};

export const LIMIT_CASES: LimitCase[] = [
  { name: 'a body', flag: '--max-body-bytes', body: tooLong },
  { name: 'a body in chunks', flag: '--max-body-bytes', body: tooLong, isChunked: true },
  { name: 'a body full of numbers', flag: '--max-body-bytes', body: () => `{"a":[${'0,'.repeat(30e6)}0]}` },
  { name: '129 levels', flag: '--max-json-depth', body: () => `{"a":${'['.repeat(128)}${']'.repeat(128)}}` },
  { name: 'a body full of brackets', flag: '--max-json-depth', body: () => '['.repeat(limits.bodyBytes) },
  { name: 'messages', flag: '--max-messages', body: () => ({ messages: messages('Hi') }) },
  { name: 'messages of 60 MB', flag: '--max-messages', body: () => ({ messages: messages('Hi.\n'.repeat(600)) }) },
  { name: 'items', flag: '--max-messages', path: '/v1/responses', body: () => ({ input: messages('Hi') }) },
  { name: 'messages', flag: '--max-messages', path: '/v1/messages', body: () => ({ messages: messages('Hi') }) },
  {
    name: 'tools',
    flag: '--max-tools',
    body: () => ({ messages: hello, tools: tools((name) => ({ function: { name } })) }),
  },
  { name: 'tools', flag: '--max-tools', path: '/v1/messages', body: () => ({ messages: hello, tools: functions }) },
  { name: 'tools', flag: '--max-tools', path: '/v1/responses', body: () => ({ input: 'Hi', tools: functions }) },
  {
    name: 'tools in a namespace',
    flag: '--max-tools',
    path: '/v1/responses',
    body: () => ({ input: 'Hi', tools: [{ type: 'namespace', name: 'all', tools: functions }] }),
  },
  { name: 'a file', flag: '--max-image-bytes', body: () => asking(image(Buffer.alloc(limits.imageBytes + 1))) },
  {
    name: 'images',
    flag: '--max-images',
    body: async () => asking(...Array(limits.images + 1).fill(image(await blank(32)))),
  },
  { name: '8001 by 8001', flag: '--max-image-pixels', body: async () => asking(image(await blank(8001))) },
  SPINNING,
  {
    name: '1500 optional members',
    flag: '--grammar-timeout',
    body: () => ({ messages: hello, response_format: { type: 'json_schema', json_schema: { schema: slowSchema } } }),
  },
];

export interface Answer {
  status: number;
  message: string;
  ms: number;
}

/** The time runs from the request's first byte to the refusal's last. */
export async function send(url: string, { path, body, isChunked }: LimitCase, signal?: AbortSignal): Promise<Answer> {
  const given = await body();
  const bytes = Buffer.from(typeof given === 'string' ? given : JSON.stringify(given));
  const init = isChunked ? { body: new Blob([bytes]).stream(), duplex: 'half' as const } : { body: bytes };
  const start = performance.now();
  const response = await fetch(url + (path ?? '/v1/chat/completions'), { method: 'POST', signal, ...init });
  const { error } = (await response.json()) as { error?: { message: string } };
  return { status: response.status, message: error?.message ?? '', ms: performance.now() - start };
}

/** Fills the line for the template, and gives the answer to the request that is one too many. */
export async function overfillQueue(url: string): Promise<Answer> {
  const leave = new AbortController();
  setMaxListeners(0, leave.signal);
  const answers = Array.from({ length: limits.maxWaiting + 1 }, () => send(url, SPINNING, leave.signal));
  return Promise.race(answers).finally(() => leave.abort());
}
