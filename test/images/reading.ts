/** Takes an image from the template to the logits inside the test's process, and compares with transformers. */
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { packageRoot } from '../../src/paths.js';
import type { WorkerSettings } from '../../src/settings/types.js';
import { PromptBuilder } from '../../src/turn/prompt/builder.js';
import type { EngineRequest, EngineToken, FinishEvent } from '../../src/worker/addon.js';
import { encodeWithImages, type IllustratedPrompt } from '../../src/worker/images/prompt.js';
import { loadModel } from '../../src/worker/model.js';
import { noisy, png } from './pictures.js';

/** A user's message: text, and the files of images. */
export type Content = Array<string | Buffer>;

export interface Reading {
  ids: number[];
  /** A hash for each run of the tower. */
  pixels: string[];
  /** Every `STRIDE`th value of all image rows, and of the logits after the prompt. */
  rows: number[];
  logits: number[];
}

export const STRIDE = 13;
export const expectedPath = join(packageRoot, 'test/fixtures/images/expected.json');
export const expected = () => JSON.parse(readFileSync(expectedPath, 'utf8'));

export const cases = {
  'smolvlm, enlarged into tiles': {
    kind: 'smolvlm',
    content: async () => [await png(noisy(75, 41)), 'What is it?'],
  },
  'smolvlm, two shrunk images': {
    kind: 'smolvlm',
    content: async () => ['Is ', await png(noisy(53, 230)), await png(noisy(400, 9)), ' ripe?'],
  },
  'muse, windows with ragged edges': {
    kind: 'muse',
    content: async () => ['Is ', await png(noisy(150, 80)), ' ripe?'],
  },
  'muse, more patches than a step takes': {
    kind: 'muse',
    content: async () => [await png(noisy(230, 280)), 'and', await png(noisy(24, 60))],
  },
  'qwen, a wide image and a tall one that is enlarged': {
    kind: 'qwen',
    content: async () => ['Is ', await png(noisy(430, 176)), ' or ', await png(noisy(41, 97)), ' ripe?'],
  },
} as const;

/** Square ones have ties between grids. */
export const gridSizes = [
  ...[1, 14, 42, 100, 225, 300, 512, 777, 1000, 1440, 1800, 6000].map((side) => [side, side]),
  ...Array.from({ length: 40 }, (_, at) => [1 + ((at * 7919) % 5003), 1 + ((at * at * 104_729) % 3001)]),
  ...[640, 1920, 4032].map((width) => [width, 0.75 * width]),
  [1, 10_000],
  [3, 70],
];

export async function openModel(modelPath: string, settings: Partial<WorkerSettings> = {}) {
  const runs: Array<{ prompt: IllustratedPrompt; tokens: EngineToken[]; end(event: FinishEvent): void }> = [];
  const hooks = { onPixelsSent: (_id: number) => {} };
  const model = await loadModel(
    {
      modelPath,
      socket: '',
      device: 'cpu',
      threads: 1,
      kvMemory: 32 << 20,
      kvType: 'f16',
      bosId: -1,
      eosId: -1,
      maxContext: 1024,
      maxSessions: 4,
      maxWaiting: 8,
      warmResume: true,
      cudaGraph: true,
      speculate: false,
      maxImageBytes: 20 << 20,
      maxImagePixels: 64e6,
      ...settings,
    },
    async (events) => {
      for (const event of events) {
        if (event.kind === 'tokens') runs[event.id].tokens.push(...event.tokens);
        if (event.kind === 'finish') runs[event.id].end(event);
      }
      for (const { id, picture } of events.filter((event) => event.kind === 'pixels')) {
        model.engine.providePixels(id, picture, await runs[id].prompt.pictures[picture].pixels());
        hooks.onPixelsSent(id);
      }
    },
  );
  const { chatTemplate = '', vision } = model.facts;
  const setup = { ...model.facts, template: chatTemplate, think: true, imagePlaceholder: vision?.placeholder };

  const encode = (content: Content) => {
    let text = '';
    const places: Array<{ message: number; offset: number }> = [];
    for (const part of content) {
      if (typeof part === 'string') text += part;
      else places.push({ message: 0, offset: text.length });
    }
    const files = content.filter((part) => typeof part !== 'string');
    const messages = [{ role: 'user', content: text }];
    const conversation = { messages, tools: [], toolChoice: { mode: 'auto' }, templateVariables: new Map() };
    const { parts } = new PromptBuilder(setup).build({ conversation, date: 0, splices: new Map(), images: places });
    const segments = parts.map((part) => ({
      content:
        part.kind === 'image'
          ? { $case: 'image', value: { encoding: 'base64', data: files[part.number].toString('base64') } }
          : { $case: `${part.kind}Text`, value: part.text },
    }));
    return encodeWithImages(model, { segments, addBos: true }, {});
  };
  const generate = (prompt: IllustratedPrompt, request: Partial<EngineRequest> = {}) =>
    new Promise<FinishEvent & { tokens: EngineToken[] }>((resolve) => {
      const tokens: EngineToken[] = [];
      const id = runs.push({ prompt, tokens, end: (event) => resolve({ ...event, tokens }) }) - 1;
      const { ids, pictures } = prompt;
      model.engine.submit({ id, prompt: ids, pictures, maxTokens: 1, returnLogits: true, ...request });
    });
  return { ...model, hooks, encode, generate };
}

export type OpenModel = Awaited<ReturnType<typeof openModel>>;

export async function withModel<T>(path: string, settings: Partial<WorkerSettings>, use: (model: OpenModel) => T) {
  const model = await openModel(path, settings);
  try {
    return await use(model);
  } finally {
    model.engine.close();
  }
}

export async function inputsOf({ ids, pictures }: IllustratedPrompt): Promise<Pick<Reading, 'ids' | 'pixels'>> {
  const pixels = [];
  for (const picture of pictures)
    pixels.push(
      createHash('sha256')
        .update(await picture.pixels())
        .digest('hex'),
    );
  return { ids: [...ids], pixels };
}

export async function read({ encode, generate }: OpenModel, content: Content): Promise<Reading> {
  const prompt = await encode(content);
  const { tokens, pictureRows } = await generate(prompt);
  const thinned = (values: number[]) => values.filter((_, at) => at % STRIDE === 0);
  const rows = thinned(pictureRows.flatMap((values) => [...values]));
  return { ...(await inputsOf(prompt)), rows, logits: thinned([...tokens[0].logits]) };
}

function relativeError(actual: number[], wanted: number[]) {
  expect(actual).toHaveLength(wanted.length);
  const squares = (values: number[]) => values.reduce((sum, value) => sum + value * value, 0);
  const mean = wanted.reduce((a, b) => a + b) / wanted.length;
  return Math.sqrt(
    squares(wanted.map((value, at) => value - actual[at])) / squares(wanted.map((value) => value - mean)),
  );
}

/** Keys and values are kept in 16 bits. A GPU also rounds the inputs of float products to 16. */
export const FLOAT_TOLERANCE = 0.003;

export function expectAgreement(actual: Reading, wanted: Reading, tolerance = FLOAT_TOLERANCE) {
  expect(actual.ids).toEqual(wanted.ids);
  expect(actual.pixels).toEqual(wanted.pixels);
  const errors = [relativeError(actual.rows, wanted.rows), relativeError(actual.logits, wanted.logits)];
  if (process.env.REKINDLE_SHOW_ERRORS) console.log(expect.getState().currentTestName, errors);
  expect(Math.max(...errors)).toBeLessThan(tolerance);
}

export const bitsOf = ({ tokens }: { tokens: EngineToken[] }) =>
  tokens.map(({ logits }) => createHash('sha256').update(logits).digest('hex'));
